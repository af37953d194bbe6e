//! Detoasts and compresses values read from a page, with the server's routines.

use std::cell::{Cell, OnceCell};

use common::error::Result;
use common::ids::Oid;
use page::columns::{CompressionMethod, VARLENA_HEADER_SIZE, Varlena, VarlenaKind};
use page::corruption_error;
use pgrx::pg_sys;

use super::toast_fetch::ToastReader;
use crate::pg::catalog::relation::Relation;
use crate::pg::compat;
use crate::pg::fmgr::call::{FunctionCall, FunctionResult};
use crate::pg::ipc::interrupt;
use crate::pg::utils::guc;
use crate::pg::utils::memory_context::TempMemoryContext;
use crate::pg::xact::MvccSnapshot;
use crate::pg::xact::lock_waiters;

/// Returns the argument detoasted, so that the server compresses it again when it is stored.
pub fn uncompressed(call: &FunctionCall) -> Result<FunctionResult> {
    let value = call.raw_arguments()[0].value;
    // SAFETY: the function is strict, and only a value of a varlena type is detoasted.
    unsafe {
        let is_varlena = pg_sys::get_typlen(pg_sys::get_fn_expr_argtype((*call.0).flinfo, 0)) == -1;
        Ok(FunctionResult(Some(if is_varlena { pg_sys::detoast_attr(value.cast_mut_ptr()).into() } else { value })))
    }
}

/// Returns default_toast_compression, and whether this server supports lz4.
pub fn get_compression_support() -> (CompressionMethod, bool) {
    const NAME: &std::ffi::CStr = c"default_toast_compression";
    let has_lz4 = guc::is_valid_setting(NAME, c"lz4");
    (if has_lz4 && guc::get_setting(NAME) == "lz4" { CompressionMethod::Lz4 } else { CompressionMethod::Pglz }, has_lz4)
}

/// Detoasts the values of one table. Use it with no buffer lock held, and only for tuples that are not removable.
pub struct Detoaster<'tx> {
    snapshot: &'tx MvccSnapshot,
    toast_relation: Option<Oid>,
    /// Opened on first use.
    reader: OnceCell<ToastReader<'tx>>,
    memory_context: TempMemoryContext,
    is_context_in_use: Cell<bool>,
}

/// A value in palloc'd memory: uncompressed, with a 4-byte varlena header.
pub struct DetoastedValue<'a>(&'a pg_sys::varlena);

impl<'tx> Detoaster<'tx> {
    pub fn new(table: &Relation<'tx>) -> Self {
        let mut detoaster = Self::for_inline_values(table.snapshot());
        detoaster.toast_relation = table.toast_relation_oid();
        detoaster
    }

    pub fn for_inline_values(snapshot: &'tx MvccSnapshot) -> Self {
        Self {
            snapshot,
            toast_relation: None,
            reader: OnceCell::new(),
            memory_context: TempMemoryContext::new(),
            is_context_in_use: Cell::new(false),
        }
    }

    /// Calls `visit` with the value, or with its first `max_bytes` bytes. `visit` may call this method recursively.
    pub fn with_value<T>(
        &self,
        field: &[u8],
        max_bytes: usize,
        visit: impl FnOnce(DetoastedValue<'_>) -> T,
    ) -> Result<T> {
        interrupt::check_for_interrupts();
        lock_waiters::check_lock_waiters(self.snapshot)?;
        let value = Varlena::new(field)?;
        let nested_context = self.is_context_in_use.replace(true).then(TempMemoryContext::new);
        let result = nested_context.as_ref().unwrap_or(&self.memory_context).run_and_reset(|| {
            let stored = self.load_stored_value(field, value, max_bytes)?;
            // SAFETY: an aligned inline value whose header matches its length. Decompression validates its input.
            Ok(visit(DetoastedValue(unsafe {
                &*if value.raw_bytes > max_bytes {
                    pg_sys::detoast_attr_slice(stored, 0, max_bytes as i32)
                } else {
                    pg_sys::detoast_attr(stored)
                }
            })))
        });
        self.is_context_in_use.set(nested_context.is_some());
        result
    }

    /// Copies enough of the stored value to decode its first `max_bytes` bytes into the current memory context.
    fn load_stored_value(&self, field: &[u8], value: Varlena, max_bytes: usize) -> Result<*mut pg_sys::varlena> {
        // SAFETY: the allocation has `length` zeroed bytes, and lives until the caller resets the context.
        let allocate = |length| unsafe { std::slice::from_raw_parts_mut(pg_sys::palloc0(length).cast::<u8>(), length) };
        let VarlenaKind::External { value_id, toast_relation } = value.kind else {
            let copy = allocate(field.len());
            copy.copy_from_slice(field);
            return Ok(copy.as_mut_ptr().cast());
        };
        // A compressed value starts with its raw size.
        let min_stored_bytes = if value.compression.is_some() { size_of::<u32>() } else { 0 };
        if Some(toast_relation) != self.toast_relation || value.stored_bytes < min_stored_bytes {
            let length = value.stored_bytes;
            return Err(corruption_error(&format!(
                "invalid TOAST pointer to {length} bytes in relation {toast_relation}"
            )));
        }
        let reader = match self.reader.get() {
            Some(reader) => reader,
            None => {
                let reader = ToastReader::open(self.snapshot, toast_relation)?;
                self.reader.get_or_init(|| reader)
            }
        };
        let needed_bytes = match value.compression {
            None => max_bytes,
            // pglz_maximum_compressed_size: a control bit for each byte, and a tag that may follow.
            Some(CompressionMethod::Pglz) => max_bytes.saturating_add(max_bytes / 8 + 16),
            Some(CompressionMethod::Lz4) => usize::MAX,
        };
        let copy = allocate(VARLENA_HEADER_SIZE + value.stored_bytes.min(needed_bytes));
        let header = (copy.len() as u32) << 2 | if value.compression.is_some() { 2 } else { 0 };
        copy[..VARLENA_HEADER_SIZE].copy_from_slice(&header.to_le_bytes());
        reader.read_value(value_id, &mut copy[VARLENA_HEADER_SIZE..])?;
        Ok(copy.as_mut_ptr().cast())
    }
}

impl DetoastedValue<'_> {
    /// The data without the varlena header.
    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: a detoasted value.
        unsafe { pgrx::varlena_to_byte_slice(self.0) }
    }

    /// `None` if the server would keep the value uncompressed. `method` of `None` is the default one.
    pub fn compress(&self, method: Option<CompressionMethod>) -> Option<CompressedValue<'_>> {
        let method_code = method.map_or(0, |method| if method == CompressionMethod::Pglz { b'p' } else { b'l' });
        // SAFETY: a detoasted value; the result lives in the same temporary memory context.
        unsafe { compat::compress_datum(self.0, method_code).as_ref().map(CompressedValue) }
    }
}

pub struct CompressedValue<'a>(&'a pg_sys::varlena);

impl CompressedValue<'_> {
    /// Includes the varlena header.
    pub fn size_bytes(&self) -> usize {
        // SAFETY: a varlena that the server built.
        unsafe { pgrx::varsize_any(self.0) }
    }

    /// For timing only. The result is freed with the temporary memory context.
    pub fn decompress(&self) {
        // SAFETY: as above; the server only reads it.
        unsafe { pg_sys::detoast_attr(std::ptr::from_ref(self.0).cast_mut()) };
    }
}
