//! The catalog data that determines what a rewrite of a table writes.

use page::columns::ColumnDescriptor;

#[derive(Clone)]
pub struct HeapDescriptor {
    pub columns: Vec<ColumnDescriptor>,
    pub fillfactor: usize,
    pub toast_target: usize,
    /// Whether the table has a TOAST relation after the rewrite.
    pub has_toast_relation: bool,
    /// Whether no tuple has an external value, or lacks attributes in a way that changes its length.
    pub has_only_complete_inline_tuples: bool,
    /// Whether a rewrite copies a tuple that has all attributes and no dropped value, instead of re-forming it, as
    /// `reform_tuple` (heapam_handler.c) does since PostgreSQL 19. The copy keeps its four-byte varlena headers.
    pub copies_complete_tuples: bool,
}
