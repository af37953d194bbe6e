//! Simulates how a rewrite re-forms a tuple and applies TOAST to it. It computes sizes only.

use common::error::{Error, Result};
use common::ids::Oid;
use page::columns::{
    AttrLength, ColumnDescriptor, StorageStrategy, TOAST_POINTER_SIZE, VARLENA_HEADER_SIZE, Varlena, VarlenaKind,
};
use page::heap::{HeapTuple, TUPLE_HEADER_SIZE};
use page::max_align;

use super::chunks::compute_toast_bytes;
use crate::heap_descriptor::HeapDescriptor;

/// TOAST processes a tuple above this size (heaptoast.h). It is also the default toast_tuple_target.
pub const TOAST_TUPLE_THRESHOLD: usize = 2032;
/// A value with MAIN storage is moved out of line only if the tuple would not fit on a page.
const TOAST_TUPLE_TARGET_MAIN: usize = 8160;
const MAX_SHORT_SIZE: usize = 127;

pub trait Compressor {
    /// The compressed size of the uncompressed `datum`, with its header, or `None` if compression saves too little,
    /// as in `toast_compress_datum` (toast_internals.c). `is_live` guarantees that an external value still exists.
    fn get_compressed_size(&mut self, column_index: usize, datum: &[u8], is_live: bool) -> Result<Option<usize>>;
}

#[derive(Clone, Copy, PartialEq)]
enum DatumForm {
    Null,
    /// Fixed-length, or a C string.
    NonVarlena,
    Short,
    Long,
    Compressed,
    ToastPointer,
}

/// The server's `ToastAttrInfo` (toast_helper.h).
#[derive(Clone, Copy)]
struct ToastAttrInfo {
    form: DatumForm,
    size: usize,
    is_compression_attempted: bool,
    value_id: Option<Oid>,
}

const NULL_ATTR: ToastAttrInfo =
    ToastAttrInfo { form: DatumForm::Null, size: 0, is_compression_attempted: false, value_id: None };

/// A value that the rewrite stores in the TOAST relation.
#[derive(Clone, Copy)]
pub struct ExternalValue {
    column_index: usize,
    pub stored_bytes: usize,
    /// A value that was already external keeps its TOAST OID.
    pub value_id: Option<Oid>,
}

/// Holds the state of the last tuple loaded: `ToastTupleContext` (toast_helper.h).
pub struct ToastSimulator<'a> {
    table: &'a HeapDescriptor,
    attrs: Vec<ToastAttrInfo>,
    pub external_values: Vec<ExternalValue>,
    /// Whether any value was larger than a TOAST pointer. Otherwise TOAST cannot shorten the tuple.
    pub had_large_value: bool,
    pub dropped_bytes: u64,
    /// The size of the existing TOAST tuples of the tuple's columns, and of its dropped columns.
    pub toast_bytes: u64,
    pub dropped_toast_bytes: u64,
}

#[cold]
#[inline(never)]
fn add_attribute_number(error: Error, attribute_number: usize) -> Error {
    error.with_prefix(format_args!("attribute {attribute_number}"))
}

impl<'a> ToastSimulator<'a> {
    pub fn new(table: &'a HeapDescriptor) -> Self {
        Self {
            table,
            attrs: Vec::new(),
            external_values: Vec::new(),
            had_large_value: false,
            dropped_bytes: 0,
            toast_bytes: 0,
            dropped_toast_bytes: 0,
        }
    }

    /// Deforms `tuple`, with dropped columns as NULL and missing values filled in,
    /// as `reform_and_rewrite_tuple` (heapam_handler.c) does.
    pub fn load_tuple(&mut self, tuple: HeapTuple<'_>) -> Result<()> {
        self.attrs.clear();
        self.external_values.clear();
        self.had_large_value = false;
        (self.dropped_bytes, self.toast_bytes, self.dropped_toast_bytes) = (0, 0, 0);
        for (column, datum) in self.table.columns.iter().zip(tuple.iter_values(&self.table.columns)) {
            let attr = match datum? {
                None => NULL_ATTR,
                Some(datum) if column.layout.length == AttrLength::Variable => self
                    .load_varlena(column, datum)
                    .map_err(|error| add_attribute_number(error, self.attrs.len() + 1))?,
                Some(datum) => ToastAttrInfo { form: DatumForm::NonVarlena, size: datum.len(), ..NULL_ATTR },
            };
            if column.is_dropped {
                self.dropped_bytes += if attr.value_id.is_some() { TOAST_POINTER_SIZE } else { attr.size } as u64;
            }
            self.attrs.push(if column.is_dropped { NULL_ATTR } else { attr });
        }
        Ok(())
    }

    /// An external value is fetched inline, still compressed unless its storage is PLAIN.
    /// Mirrors `toast_tuple_init` (toast_helper.c).
    fn load_varlena(&mut self, column: &ColumnDescriptor, datum: &[u8]) -> Result<ToastAttrInfo> {
        let value = Varlena::new(datum)?;
        self.had_large_value |= value.is_external() || datum.len() > max_align(TOAST_POINTER_SIZE);
        let form = if value.compression.is_some() { DatumForm::Compressed } else { DatumForm::Long };
        Ok(match value.kind {
            VarlenaKind::Short => ToastAttrInfo { form: DatumForm::Short, size: datum.len(), ..NULL_ATTR },
            VarlenaKind::Long => ToastAttrInfo { form, size: datum.len(), ..NULL_ATTR },
            VarlenaKind::External { value_id, .. } => {
                *if column.is_dropped { &mut self.dropped_toast_bytes } else { &mut self.toast_bytes } +=
                    compute_toast_bytes(value.stored_bytes);
                let (form, size) = if column.storage == StorageStrategy::Plain {
                    (DatumForm::Long, value.raw_bytes)
                } else {
                    (form, value.stored_bytes)
                };
                ToastAttrInfo {
                    form,
                    size: size + VARLENA_HEADER_SIZE,
                    is_compression_attempted: false,
                    value_id: Some(value_id),
                }
            }
        })
    }

    /// Returns the length of `tuple` after the rewrite.
    pub fn reform_tuple(
        &mut self,
        tuple: HeapTuple<'_>,
        is_live: bool,
        compressor: &mut impl Compressor,
    ) -> Result<usize> {
        self.load_tuple(tuple)?;
        let is_copied = self.table.copies_complete_tuples
            && tuple.column_count() >= self.table.columns.len()
            && self.dropped_bytes == 0;
        self.toast_tuple(tuple, is_live, is_copied, compressor)
    }

    /// Predicts pg_column_size of `column_index` once the live `tuple` is stored with `raw_bytes` uncompressed in it.
    /// An UPDATE (`is_update`) keeps the other TOAST pointers; a rewrite fetches those values inline.
    pub fn predict_stored_size(
        &mut self,
        tuple: HeapTuple<'_>,
        column_index: usize,
        raw_bytes: usize,
        is_update: bool,
        compressor: &mut impl Compressor,
    ) -> Result<usize> {
        self.load_tuple(tuple)?;
        for attr in self.attrs.iter_mut().filter(|attr| is_update && attr.value_id.is_some()) {
            (attr.form, attr.size) = (DatumForm::ToastPointer, TOAST_POINTER_SIZE);
        }
        let (form, header_size) =
            if raw_bytes < MAX_SHORT_SIZE { (DatumForm::Short, 1) } else { (DatumForm::Long, VARLENA_HEADER_SIZE) };
        self.attrs[column_index] = ToastAttrInfo { form, size: raw_bytes + header_size, ..NULL_ATTR };
        self.had_large_value = true;
        self.toast_tuple(tuple, true, false, compressor)?;
        Ok(self
            .external_values
            .iter()
            .find(|external_value| external_value.column_index == column_index)
            .map_or(self.attrs[column_index].size, |external_value| external_value.stored_bytes))
    }

    /// Returns the new tuple length. Mirrors the four passes of `heap_toast_insert_or_update` (heaptoast.c).
    /// If `is_copied`, `tuple` has not been re-formed, so it keeps its length unless a value changes.
    fn toast_tuple(
        &mut self,
        tuple: HeapTuple<'_>,
        is_live: bool,
        is_copied: bool,
        compressor: &mut impl Compressor,
    ) -> Result<usize> {
        let column_indexes = 0..self.attrs.len();
        let header_size = self.compute_header_size(column_indexes.clone());
        let get_length = |simulator: &Self| header_size + simulator.compute_data_size(column_indexes.clone());
        let untoasted_length = if is_copied { tuple.length() } else { get_length(self) };
        if untoasted_length <= TOAST_TUPLE_THRESHOLD && self.attrs.iter().all(|attr| attr.value_id.is_none())
            || !self.had_large_value
        {
            return Ok(untoasted_length);
        }

        let HeapDescriptor { columns, toast_target: target, has_toast_relation, .. } = self.table;
        let mut has_compressed = false;
        let mut compress = |attr: &mut ToastAttrInfo, column_index: usize| -> Result<()> {
            attr.is_compression_attempted = true;
            if columns[column_index].storage != StorageStrategy::External
                && let Some(datum) = tuple.iter_values(columns).nth(column_index).transpose()?.flatten()
                && let Some(size) = compressor.get_compressed_size(column_index, datum, is_live)?
            {
                (attr.form, attr.size) = (DatumForm::Compressed, size);
                has_compressed = true;
            }
            Ok(())
        };
        let (extended_or_external, main) =
            ([StorageStrategy::Extended, StorageStrategy::External], [StorageStrategy::Main]);
        while get_length(self) > *target
            && let Some(column_index) = self.find_biggest_attribute(&extended_or_external, true)
        {
            compress(&mut self.attrs[column_index], column_index)?;
            if header_size + self.attrs[column_index].size > *target && *has_toast_relation {
                self.externalize(column_index);
            }
        }
        while *has_toast_relation
            && get_length(self) > *target
            && let Some(column_index) = self.find_biggest_attribute(&extended_or_external, false)
        {
            self.externalize(column_index);
        }
        while get_length(self) > *target
            && let Some(column_index) = self.find_biggest_attribute(&main, true)
        {
            compress(&mut self.attrs[column_index], column_index)?;
        }
        while *has_toast_relation
            && get_length(self) > TOAST_TUPLE_TARGET_MAIN
            && let Some(column_index) = self.find_biggest_attribute(&main, false)
        {
            self.externalize(column_index);
        }
        // TOAST_NEEDS_CHANGE (toast_helper.h)
        let needs_change = has_compressed || tuple.has_external() || !self.external_values.is_empty();
        Ok(if is_copied && !needs_change { untoasted_length } else { get_length(self) })
    }

    /// The first of the largest values that exceed a TOAST pointer's size.
    /// Mirrors `toast_tuple_find_biggest_attribute` (toast_helper.c).
    fn find_biggest_attribute(&self, storages: &[StorageStrategy], for_compression: bool) -> Option<usize> {
        let is_candidate = |&column_index: &usize| {
            let attr = &self.attrs[column_index];
            let is_inline = match attr.form {
                DatumForm::Short | DatumForm::Long => !(for_compression && attr.is_compression_attempted),
                DatumForm::Compressed => !for_compression,
                _ => false,
            };
            is_inline
                && attr.size > max_align(TOAST_POINTER_SIZE)
                && storages.contains(&self.table.columns[column_index].storage)
        };
        (0..self.attrs.len())
            .filter(is_candidate)
            .min_by_key(|&column_index| std::cmp::Reverse(self.attrs[column_index].size))
    }

    /// Mirrors `toast_tuple_externalize` (toast_helper.c).
    fn externalize(&mut self, column_index: usize) {
        let attr = &mut self.attrs[column_index];
        let header_size = if attr.form == DatumForm::Short { 1 } else { VARLENA_HEADER_SIZE };
        self.external_values.push(ExternalValue {
            column_index,
            stored_bytes: attr.size - header_size,
            value_id: attr.value_id,
        });
        (attr.form, attr.size) = (DatumForm::ToastPointer, TOAST_POINTER_SIZE);
    }

    /// The length of the rewritten tuple if its table had only the columns in `order`, in that order.
    pub fn compute_length_in_order(&self, order: &[usize]) -> usize {
        self.compute_header_size(order.iter().copied()) + self.compute_data_size(order.iter().copied())
    }

    /// `t_hoff`, as `heap_form_tuple` (heaptuple.c) computes it.
    fn compute_header_size(&self, mut columns: impl ExactSizeIterator<Item = usize>) -> usize {
        let bitmap_size = columns.len().div_ceil(8);
        max_align(
            TUPLE_HEADER_SIZE
                + if columns.any(|column_index| self.attrs[column_index].form == DatumForm::Null) {
                    bitmap_size
                } else {
                    0
                },
        )
    }

    /// Mirrors `heap_compute_data_size` (heaptuple.c).
    fn compute_data_size(&self, columns: impl Iterator<Item = usize>) -> usize {
        columns.fold(0, |offset, column_index| {
            let (ToastAttrInfo { form, size, .. }, column) =
                (self.attrs[column_index], &self.table.columns[column_index]);
            let short_size = size.saturating_sub(VARLENA_HEADER_SIZE) + 1;
            match form {
                DatumForm::Null | DatumForm::Short | DatumForm::ToastPointer => offset + size,
                DatumForm::Long if column.storage != StorageStrategy::Plain && short_size <= MAX_SHORT_SIZE => {
                    offset + short_size
                }
                _ => column.layout.align(offset) + size,
            }
        })
    }
}
