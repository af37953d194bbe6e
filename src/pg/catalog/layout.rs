//! A relation's attributes and reloptions, converted for the page decoders and rebuild models.

use common::ids::Oid;
use page::columns::{AttrLayout, AttrLength, ColumnDescriptor, CompressionMethod, StorageStrategy};
use pgrx::pg_sys;
use rebuild::HeapDescriptor;
use rebuild::index::btree::{BTreeDescriptor, DEFAULT_LEAF_FILLFACTOR};
use rebuild::toast::simulator::TOAST_TUPLE_THRESHOLD;

use super::relation::{Relation, RelationKind};
use crate::pg::fmgr::datum;
use crate::pg::{compat, version};

/// The server's BTOptions. The options of hash, GiST and SP-GiST start with the same two fields,
/// and BRIN's have pages_per_range as the second.
#[repr(C)]
struct BTreeOptions {
    length: i32,
    fillfactor: i32,
    unused: f64,
    deduplicate_items: bool,
}

fn get_attr_layout(attribute: &pg_sys::FormData_pg_attribute) -> AttrLayout {
    AttrLayout::from_type(attribute.attlen, char::from(attribute.attalign as u8))
}

impl Relation<'_> {
    pub(in crate::pg) fn attributes(&self) -> &[pg_sys::FormData_pg_attribute] {
        // SAFETY: the descriptor is valid while the relation is open and locked.
        unsafe { compat::get_attributes(self.data().rd_att) }
    }

    pub fn get_column_name(&self, column_index: usize) -> String {
        datum::decode_name(&self.attributes()[column_index].attname)
    }

    pub fn find_column_index(&self, name: &str) -> Option<usize> {
        (0..self.attributes().len()).find(|&column_index| self.get_column_name(column_index) == name)
    }

    /// Returns 0 if the column is dropped or `column_index` is out of range.
    pub fn get_column_type(&self, column_index: usize) -> Oid {
        Oid(self.attributes().get(column_index).map_or(0, |attribute| attribute.atttypid.to_u32()))
    }

    pub fn get_columns(&self) -> Vec<ColumnDescriptor> {
        let build_column = |(column_index, attribute): (usize, &pg_sys::FormData_pg_attribute)| ColumnDescriptor {
            layout: get_attr_layout(attribute),
            storage: match attribute.attstorage as u8 {
                b'x' => StorageStrategy::Extended,
                b'e' => StorageStrategy::External,
                b'm' => StorageStrategy::Main,
                _ => StorageStrategy::Plain,
            },
            compression: match compat::get_compression_code(attribute) {
                b'p' => Some(CompressionMethod::Pglz),
                b'l' => Some(CompressionMethod::Lz4),
                _ => None,
            },
            is_dropped: attribute.attisdropped,
            missing_value: if attribute.atthasmissing { self.get_missing_value(column_index, attribute) } else { None },
        };
        self.attributes().iter().enumerate().map(build_column).collect()
    }

    fn get_missing_value(&self, column_index: usize, attribute: &pg_sys::FormData_pg_attribute) -> Option<Vec<u8>> {
        let mut is_null = false;
        // SAFETY: the attribute number is within the descriptor, and a by-reference datum points to the whole value.
        unsafe {
            let value = pg_sys::getmissingattr(self.data().rd_att, column_index as i32 + 1, &mut is_null);
            let length = match get_attr_layout(attribute).length {
                _ if is_null => return None,
                AttrLength::Fixed(length) if attribute.attbyval => {
                    return Some(value.value().to_le_bytes()[..length.into()].to_vec());
                }
                AttrLength::Fixed(length) => length.into(),
                AttrLength::Variable => pgrx::varsize_any(value.cast_mut_ptr()),
                AttrLength::CString => std::ffi::CStr::from_ptr(value.cast_mut_ptr()).count_bytes() + 1,
            };
            Some(std::slice::from_raw_parts(value.cast_mut_ptr::<u8>(), length).to_vec())
        }
    }

    fn is_last_column_never_null(&self) -> bool {
        // SAFETY: the descriptor is valid while the relation is open and locked.
        unsafe { compat::is_last_column_never_null(self.data().rd_att) }
    }

    /// `None` unless it is a heap.
    pub fn get_heap_descriptor(&self) -> Option<HeapDescriptor> {
        if self.kind() != RelationKind::Heap {
            return None;
        }
        // SAFETY: a heap's options are null or StdRdOptions, and its access method has this callback.
        let (options, keeps_toast) = unsafe {
            let needs_toast = (*self.data().rd_tableam).relation_needs_toast_table?;
            let keeps_toast =
                self.toast_relation_oid().is_some() && pg_sys::ffi::pg_guard_ffi_boundary(|| needs_toast(self.0));
            (self.data().rd_options.cast::<pg_sys::StdRdOptions>().as_ref(), keeps_toast)
        };
        // Up to 8 columns, a null bitmap fits in the header's padding. No tuple can omit a trailing NOT NULL column.
        let attributes = self.attributes();
        let has_no_missing_attributes = attributes.iter().all(|attribute| !attribute.atthasmissing)
            && (attributes.len() <= 8 || self.is_last_column_never_null());
        let is_empty =
            |toast| Self::open_without_waiting(self.snapshot(), toast).is_ok_and(|toast| toast.block_count() == 0);
        Some(HeapDescriptor {
            has_only_complete_inline_tuples: has_no_missing_attributes
                && self.toast_relation_oid().is_none_or(is_empty),
            columns: self.get_columns(),
            fillfactor: options.map_or(100, |options| options.fillfactor as usize),
            toast_target: options.map_or(TOAST_TUPLE_THRESHOLD, |options| options.toast_tuple_target as usize),
            has_toast_relation: keeps_toast,
            copies_complete_tuples: version::REWRITE_COPIES_COMPLETE_TUPLES,
        })
    }

    /// `None` unless it is a B-tree.
    pub fn get_btree_descriptor(&self) -> Option<BTreeDescriptor> {
        let index = self.index_form().filter(|_| self.kind() == RelationKind::BTree)?;
        // SAFETY: a B-tree's options are null or BTOptions.
        let options = unsafe { self.data().rd_options.cast::<BTreeOptions>().as_ref() };
        Some(BTreeDescriptor {
            key_columns: self.attributes().iter().take(index.indnkeyatts as usize).map(get_attr_layout).collect(),
            fillfactor: options.map_or(DEFAULT_LEAF_FILLFACTOR, |options| options.fillfactor as usize),
            is_unique: index.indisunique,
            deduplicates: options.is_none_or(|options| options.deduplicate_items)
                // SAFETY: an open B-tree.
                && unsafe { compat::is_all_equal_image(self.0) },
        })
    }

    /// The fillfactor of a hash, GiST or SP-GiST index, or a BRIN index's pages_per_range. `None` without reloptions.
    pub fn get_density_option(&self) -> Option<usize> {
        let access_methods = [pg_sys::HASH_AM_OID, pg_sys::GIST_AM_OID, pg_sys::SPGIST_AM_OID, pg_sys::BRIN_AM_OID];
        let options = self.data().rd_options.cast::<i32>();
        // SAFETY: see BTreeOptions.
        (access_methods.contains(&self.class_form().relam) && !options.is_null())
            .then(|| unsafe { *options.add(1) } as usize)
    }
}
