//! An open relation, which holds AccessShareLock until the value is dropped.

use common::error::{Error, Result};
use common::ids::{BlockNumber, Oid, Xid};
use common::sqlstate::SqlState;
use page::horizon::CurrentHorizon;
use pgrx::pg_sys;

use super::{caches, syscache};
use crate::pg::compat;
use crate::pg::fmgr::datum;
use crate::pg::ipc::interrupt;
use crate::pg::utils::list;
use crate::pg::xact::lock_waiters::LockWaiterGuard;
use crate::pg::xact::{MvccSnapshot, Transaction};

const ACCESS_SHARE_LOCK: i32 = pg_sys::AccessShareLock as i32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelationKind {
    /// A table, materialized view or TOAST relation that stores heap pages.
    Heap,
    Sequence,
    BTree,
    OtherIndex,
    OtherTable,
    Partitioned,
    /// With a description for messages, such as "a view".
    NoStorage(&'static str),
}

pub enum RelationOpenError {
    Locked,
    Dropped,
}

pub fn undefined_relation_error(oid: Oid) -> Error {
    Error::new(SqlState::UNDEFINED_TABLE, format!("relation with OID {oid} does not exist"))
}

pub struct Relation<'tx>(pub(in crate::pg) pg_sys::Relation, LockScope, &'tx MvccSnapshot);

/// The subtransaction that opened a relation, and the waiter guard for its lock.
struct LockScope {
    subtransaction: pg_sys::SubTransactionId,
    _waiter_guard: Option<LockWaiterGuard>,
}

impl LockScope {
    fn enter(oid: Oid) -> Self {
        caches::record_relation_access();
        Self {
            // SAFETY: a read of backend-local state.
            subtransaction: unsafe { pg_sys::GetCurrentSubTransactionId() },
            _waiter_guard: LockWaiterGuard::for_new_lock(oid),
        }
    }

    /// If false, a (sub)transaction abort has already closed the relation.
    fn is_active(&self) -> bool {
        // SAFETY: reads of backend-local state.
        unsafe { pg_sys::IsTransactionState() && pg_sys::SubTransactionIsActive(self.subtransaction) }
    }
}

impl<'tx> Relation<'tx> {
    /// Waits for the lock.
    pub fn open_if_exists(snapshot: &'tx MvccSnapshot, oid: Oid) -> Option<Self> {
        let scope = LockScope::enter(oid);
        // SAFETY: the token proves a transaction.
        let raw = unsafe { pg_sys::try_relation_open(oid.0.into(), ACCESS_SHARE_LOCK) };
        (!raw.is_null()).then(|| Self(raw, scope, snapshot))
    }

    pub fn open(snapshot: &'tx MvccSnapshot, oid: Oid) -> Result<Self> {
        Self::open_if_exists(snapshot, oid).ok_or_else(|| undefined_relation_error(oid))
    }

    pub fn open_without_waiting(snapshot: &'tx MvccSnapshot, oid: Oid) -> Result<Self, RelationOpenError> {
        let scope = LockScope::enter(oid);
        // SAFETY: the token proves a transaction. `drop` releases the lock taken here.
        unsafe {
            if !pg_sys::ConditionalLockRelationOid(oid.0.into(), ACCESS_SHARE_LOCK) {
                return Err(RelationOpenError::Locked);
            }
            let raw = pg_sys::try_relation_open(oid.0.into(), pg_sys::NoLock as i32);
            if raw.is_null() {
                pg_sys::UnlockRelationOid(oid.0.into(), ACCESS_SHARE_LOCK);
                return Err(RelationOpenError::Dropped);
            }
            Ok(Self(raw, scope, snapshot))
        }
    }

    pub fn snapshot(&self) -> &'tx MvccSnapshot {
        self.2
    }

    pub(in crate::pg) fn data(&self) -> &pg_sys::RelationData {
        // SAFETY: the relcache entry is valid while the relation is open.
        unsafe { &*self.0 }
    }

    pub(in crate::pg) fn class_form(&self) -> &pg_sys::FormData_pg_class {
        // SAFETY: every open relation has its pg_class row.
        unsafe { &*self.data().rd_rel }
    }

    pub(in crate::pg) fn index_form(&self) -> Option<&pg_sys::FormData_pg_index> {
        // SAFETY: null, or the pg_index row.
        unsafe { self.data().rd_index.as_ref() }
    }

    pub fn oid(&self) -> Oid {
        Oid(self.data().rd_id.to_u32())
    }

    pub fn name(&self) -> String {
        datum::decode_name(&self.class_form().relname)
    }

    /// The quoted, schema-qualified name, for use in SQL.
    pub fn get_qualified_name(&self) -> String {
        syscache::get_qualified_name(self.snapshot(), self.oid())
    }

    pub fn kind(&self) -> RelationKind {
        match self.class_form().relkind as u8 {
            // SAFETY: returns the address of a constant.
            b'r' | b'm' | b't' if self.data().rd_tableam == unsafe { pg_sys::GetHeapamTableAmRoutine() } => {
                RelationKind::Heap
            }
            b'r' | b'm' | b't' => RelationKind::OtherTable,
            b'S' => RelationKind::Sequence,
            b'i' if self.class_form().relam == pg_sys::BTREE_AM_OID => RelationKind::BTree,
            b'i' => RelationKind::OtherIndex,
            b'p' | b'I' => RelationKind::Partitioned,
            b'v' => RelationKind::NoStorage("a view"),
            b'f' => RelationKind::NoStorage("a foreign table"),
            _ => RelationKind::NoStorage("a composite type"),
        }
    }

    /// It may still be true after the last partition or inheritance child has been dropped.
    pub fn has_children(&self) -> bool {
        self.class_form().relhassubclass
    }

    pub fn is_temporary(&self) -> bool {
        self.class_form().relpersistence as u8 == b't'
    }

    pub fn is_other_session_temp(&self) -> bool {
        self.is_temporary() && !self.data().rd_islocaltemp
    }

    /// Whether this is a shared catalog.
    pub fn is_shared(&self) -> bool {
        self.class_form().relisshared
    }

    pub fn is_catalog(&self) -> bool {
        // SAFETY: the relation is open.
        unsafe { pg_sys::IsCatalogRelation(self.0) }
    }

    fn get_heap_options(&self) -> Option<&pg_sys::StdRdOptions> {
        let options = self.data().rd_options.cast::<pg_sys::StdRdOptions>();
        // SAFETY: a heap's options are null or StdRdOptions.
        if self.kind() == RelationKind::Heap { unsafe { options.as_ref() } } else { None }
    }

    /// The storage parameter user_catalog_table.
    pub fn is_user_catalog(&self) -> bool {
        self.get_heap_options().is_some_and(|options| options.user_catalog_table)
    }

    /// The storage parameter parallel_workers.
    pub fn requests_parallel_workers(&self) -> bool {
        self.get_heap_options().is_some_and(|options| options.parallel_workers > 0)
    }

    pub fn is_unlogged(&self) -> bool {
        self.class_form().relpersistence as u8 == b'u'
    }

    pub fn is_invalid_index(&self) -> bool {
        self.index_form().is_some_and(|index| !index.indisvalid)
    }

    /// The number of blocks in the main fork, or 0 for a relation without storage.
    pub fn block_count(&self) -> u32 {
        if matches!(self.kind(), RelationKind::Partitioned | RelationKind::NoStorage(_)) {
            return 0;
        }
        // SAFETY: the relation is open and has storage.
        unsafe { pg_sys::RelationGetNumberOfBlocksInFork(self.0, pg_sys::ForkNumber::MAIN_FORKNUM) }
    }

    pub fn iter_blocks(&self) -> impl DoubleEndedIterator<Item = BlockNumber> + use<> {
        (0..self.block_count()).map(BlockNumber)
    }

    /// It changes with TRUNCATE and with every rewrite. 0 for a mapped catalog.
    pub fn get_filenode(&self) -> Oid {
        Oid(self.class_form().relfilenode.to_u32())
    }

    /// The ranges of heap blocks that are not marked all-visible in the visibility map.
    pub fn find_not_all_visible_ranges(&self) -> Vec<std::ops::Range<u32>> {
        let (mut ranges, mut buffer) = (Vec::<std::ops::Range<u32>>::new(), 0);
        for block in 0..self.block_count() {
            interrupt::check_for_interrupts();
            // SAFETY: an open table. The server keeps the visibility map page pinned in `buffer`.
            let status = unsafe { pg_sys::visibilitymap_get_status(self.0, block, &mut buffer) };
            match ranges.last_mut() {
                _ if u32::from(status) & pg_sys::VISIBILITYMAP_ALL_VISIBLE != 0 => {}
                Some(last) if last.end == block => last.end += 1,
                _ => ranges.push(block..block + 1),
            }
        }
        if buffer != 0 {
            // SAFETY: pinned above.
            unsafe { pg_sys::ReleaseBuffer(buffer) }
        }
        ranges
    }

    pub fn toast_relation_oid(&self) -> Option<Oid> {
        Some(Oid(self.class_form().reltoastrelid.to_u32())).filter(|&oid| oid != Oid::INVALID)
    }

    pub fn is_partial_index(&self) -> bool {
        // SAFETY: an index's relcache entry holds its whole pg_index tuple.
        self.index_form().is_some()
            && unsafe {
                !pg_sys::heap_attisnull(
                    self.data().rd_indextuple,
                    pg_sys::Anum_pg_index_indpred as i32,
                    std::ptr::null_mut(),
                )
            }
    }

    pub fn is_ready_index(&self) -> bool {
        self.index_form().is_some_and(|index| index.indisready)
    }

    pub fn is_unique_index(&self) -> bool {
        self.index_form().is_some_and(|index| index.indisunique)
    }

    pub fn is_exclusion_index(&self) -> bool {
        self.index_form().is_some_and(|index| index.indisexclusion)
    }

    /// The column count of the widest index that stores the values of column `column_index`, and so limits their size.
    /// `None` if there is no such index. An index that cannot be locked counts as having INDEX_MAX_KEYS columns.
    pub fn get_widest_index_column_count(&self, column_index: usize) -> Option<usize> {
        let count_columns = |oid| {
            let Ok(index) = Self::open_without_waiting(self.snapshot(), oid) else {
                return Some(pg_sys::INDEX_MAX_KEYS as usize);
            };
            let form = index.index_form()?;
            // SAFETY: indkey has indnatts entries.
            let keys = unsafe { form.indkey.values.as_slice(form.indnatts as usize) };
            let has_short_gin_keys = [pg_sys::JSONBOID, pg_sys::TSVECTOROID]
                .contains(&self.get_column_type(column_index).0.into())
                || index.attributes().iter().all(|attribute| attribute.attlen > 0);
            let stores_values = match index.class_form().relam {
                pg_sys::HASH_AM_OID => false,
                pg_sys::GIN_AM_OID => !has_short_gin_keys,
                _ => true,
            };
            (stores_values && keys.contains(&(column_index as i16 + 1))).then_some(keys.len())
        };
        self.get_index_oids().into_iter().filter_map(count_columns).max()
    }

    pub fn get_index_oids(&self) -> Vec<Oid> {
        // SAFETY: the server returns a copy of its list of OIDs.
        unsafe { list::list_to_oids(pg_sys::RelationGetIndexList(self.0)) }
    }

    /// The xmin horizon of a table rewrite: tuples deleted before it are removed. It includes this backend's snapshot.
    pub fn get_current_horizon(&self) -> CurrentHorizon {
        let table = if self.kind() == RelationKind::Heap { self.0 } else { std::ptr::null_mut() };
        // SAFETY: an open table, or null for the horizon of all tables.
        CurrentHorizon(Xid(unsafe { compat::get_oldest_xmin(table).into_inner() }))
    }
}

impl Drop for Relation<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() && self.1.is_active() {
            // SAFETY: opened with this lock, and closed once.
            unsafe { pg_sys::relation_close(self.0, ACCESS_SHARE_LOCK) }
        }
    }
}

/// The tuples that this backend has written to a relation and not yet flushed to the statistics, aborted ones included.
/// Only the difference between two calls is meaningful, and only with track_counts on.
pub fn count_pending_writes(_: &Transaction, oid: Oid) -> i64 {
    let counters: [unsafe fn(pg_sys::FunctionCallInfo) -> pg_sys::Datum; 3] = [
        pg_sys::pg_stat_get_xact_tuples_inserted,
        pg_sys::pg_stat_get_xact_tuples_updated,
        pg_sys::pg_stat_get_xact_tuples_deleted,
    ];
    // SAFETY: each function takes an OID, and returns a bigint.
    let read_counter = |counter| unsafe { pgrx::direct_function_call::<i64>(counter, &[Some(oid.0.into())]) };
    counters.into_iter().filter_map(read_counter).sum()
}

/// Tries to take ShareUpdateExclusiveLock until the transaction ends. It blocks itself and DDL, but not DML.
pub fn try_lock_share_update_exclusive(_: &Transaction, oid: Oid) -> bool {
    // SAFETY: the token proves a transaction.
    unsafe { pg_sys::ConditionalLockRelationOid(oid.0.into(), pg_sys::ShareUpdateExclusiveLock as i32) }
}
