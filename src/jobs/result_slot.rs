//! Interprocess messages in shared memory.

use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};

use bytemuck::Zeroable;
use common::error::{Error, Result};
use common::sqlstate::SqlState;
use serde::Serialize;
use serde::de::DeserializeOwned;

const CAPACITY_BYTES: usize = 64 << 10;
const MAX_FIELD_CHARACTERS: usize = 1000;

/// An append-only log with one writer and any number of readers.
#[derive(Zeroable)]
pub struct MessageLog {
    length: AtomicUsize,
    bytes: [AtomicU8; CAPACITY_BYTES],
}

impl MessageLog {
    /// Returns false if `message` does not fit.
    pub fn append(&self, message: &impl Serialize) -> Result<bool> {
        let (encoded, start) = (postcard::to_stdvec(message)?, self.length.load(Ordering::Relaxed));
        let Some(free_space) = self.bytes.get(start..start + encoded.len()) else { return Ok(false) };
        free_space.iter().zip(&encoded).for_each(|(target, &byte)| target.store(byte, Ordering::Relaxed));
        self.length.store(start + encoded.len(), Ordering::Release);
        Ok(true)
    }

    pub fn read_all<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let length = self.length.load(Ordering::Acquire);
        let encoded: Vec<u8> = self.bytes.iter().take(length).map(|byte| byte.load(Ordering::Relaxed)).collect();
        let (mut messages, mut remaining) = (Vec::new(), encoded.as_slice());
        while !remaining.is_empty() {
            let message;
            (message, remaining) = postcard::take_from_bytes(remaining)?;
            messages.push(message);
        }
        Ok(messages)
    }
}

/// A write-once slot for a `Result`.
#[derive(Zeroable)]
pub struct ResultSlot(MessageLog);

impl ResultSlot {
    /// Must be called at most once. Error fields are truncated to `MAX_FIELD_CHARACTERS`.
    pub fn write<T: Serialize>(&self, result: Result<T>) -> Result<()> {
        if self.0.append(&result.map_err(|error| error.truncate_texts(MAX_FIELD_CHARACTERS)))? {
            return Ok(());
        }
        self.write::<()>(Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "result exceeds the maximum size of 64 kB")))
    }

    pub fn is_empty(&self) -> bool {
        self.0.length.load(Ordering::Relaxed) == 0
    }

    pub fn read<T: DeserializeOwned>(&self) -> Option<Result<T>> {
        self.0.read_all().map_or_else(|error| Some(Err(error)), |messages| messages.into_iter().next())
    }
}

/// A short text with one writer. A torn read is possible, which is acceptable for progress reporting.
#[derive(Zeroable)]
pub struct SharedStatusText([AtomicU8; 96]);

impl SharedStatusText {
    pub fn set(&self, text: &str) {
        let bytes = text[..text.floor_char_boundary(self.0.len())].bytes().chain(std::iter::repeat(0));
        self.0.iter().zip(bytes).for_each(|(target, byte)| target.store(byte, Ordering::Relaxed));
    }

    pub fn get(&self) -> String {
        let bytes: Vec<u8> =
            self.0.iter().map(|byte| byte.load(Ordering::Relaxed)).take_while(|&byte| byte != 0).collect();
        bytes.utf8_chunks().map(|chunk| chunk.valid()).collect()
    }
}
