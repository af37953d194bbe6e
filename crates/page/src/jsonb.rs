//! Decodes a jsonb value from its bytes without the varlena header. The format is in jsonb.h. The server's reader
//! (jsonb_util.c) does not validate offsets, so one corrupted byte can crash it.

use common::error::Result;

use crate::columns::get_inline_bytes;
use crate::numeric::Numeric;
use crate::{corruption, read_u32};

const LENGTH_MASK: u32 = 0x0fff_ffff;
const IS_SCALAR: u32 = 0x1000_0000;
const IS_OBJECT: u32 = 0x2000_0000;
const HAS_OFFSET: u32 = 0x8000_0000;
const ENTRY_SIZE: usize = 4;

#[derive(Clone)]
pub enum JsonbNode<'a> {
    Null,
    Boolean(bool),
    Number(Numeric<'a>),
    /// In the database's encoding.
    String(&'a [u8]),
    Array(JsonbChildren<'a>),
    /// All keys, followed by all values.
    Object(JsonbChildren<'a>),
}

#[derive(Clone)]
pub struct JsonbChildren<'a> {
    entries: std::slice::Iter<'a, [u8; ENTRY_SIZE]>,
    data: &'a [u8],
    offset: usize,
}

impl<'a> JsonbNode<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        match Self::read_container(bytes)? {
            Self::Array(mut children) if read_u32(bytes, 0) & IS_SCALAR != 0 => {
                children.next().unwrap_or(Ok(Self::Null))
            }
            container => Ok(container),
        }
    }

    /// Mirrors `iteratorFromContainer` (jsonb_util.c).
    fn read_container(bytes: &'a [u8]) -> Result<Self> {
        let header = read_u32(bytes, 0);
        let is_object = header & IS_OBJECT != 0;
        let entry_count = (header & LENGTH_MASK) as usize * if is_object { 2 } else { 1 };
        let (entries, data) = (bytes.get(size_of::<u32>()..))
            .and_then(|rest| rest.split_at_checked(entry_count * ENTRY_SIZE))
            .ok_or_else(|| corruption::jsonb_container_error(bytes.len(), entry_count))?;
        let children = JsonbChildren { entries: entries.as_chunks().0.iter(), data, offset: 0 };
        Ok(if is_object { Self::Object(children) } else { Self::Array(children) })
    }

    /// Mirrors `JsonbTypeName` (jsonb.c).
    fn get_type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean(_) => "boolean",
            Self::Number(_) => "number",
            Self::String(_) => "string",
            Self::Array(_) => "array",
            Self::Object(_) => "object",
        }
    }

    /// Calls `visit` with each key and each scalar value, at any depth.
    pub fn for_each_scalar(self, mut visit: impl FnMut(Self)) -> Result<()> {
        let (mut open_containers, mut node) = (Vec::new(), self);
        loop {
            match node {
                Self::Array(children) | Self::Object(children) => open_containers.push(children),
                scalar => visit(scalar),
            }
            node = loop {
                let Some(children) = open_containers.last_mut() else { return Ok(()) };
                match children.next() {
                    Some(child) => break child?,
                    None => _ = open_containers.pop(),
                }
            };
        }
    }
}

impl<'a> JsonbChildren<'a> {
    /// The keys and values of an object.
    pub fn into_members(self) -> impl Iterator<Item = Result<(&'a [u8], JsonbNode<'a>)>> {
        let member_count = self.entries.len() / 2;
        self.clone().zip(self.skip(member_count)).map(|(key, value)| match key? {
            JsonbNode::String(key) => Ok((key, value?)),
            key => Err(corruption::jsonb_key_error(key.get_type_name())),
        })
    }

    /// Decodes the value of one `JEntry`. Mirrors `fillJsonbValue` (jsonb_util.c).
    fn read_entry(&mut self, entry: u32) -> Result<JsonbNode<'a>> {
        let start = self.offset;
        self.offset = (entry & LENGTH_MASK) as usize + if entry & HAS_OFFSET == 0 { start } else { 0 };
        let invalid_entry_error = || corruption::jsonb_entry_error(entry, start);
        let bytes = self.data.get(start..self.offset).ok_or_else(invalid_entry_error)?;
        let aligned_bytes = bytes.get(start.next_multiple_of(4) - start..).unwrap_or_default();
        Ok(match entry >> 28 & 7 {
            0 => JsonbNode::String(bytes),
            1 => JsonbNode::Number(
                get_inline_bytes(aligned_bytes)?.and_then(Numeric::new).ok_or_else(invalid_entry_error)?,
            ),
            2 => JsonbNode::Boolean(false),
            3 => JsonbNode::Boolean(true),
            4 => JsonbNode::Null,
            5 => JsonbNode::read_container(aligned_bytes)?,
            _ => return Err(invalid_entry_error()),
        })
    }
}

impl<'a> Iterator for JsonbChildren<'a> {
    type Item = Result<JsonbNode<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        let entry = u32::from_le_bytes(*self.entries.next()?);
        Some(self.read_entry(entry))
    }
}
