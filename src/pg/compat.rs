//! Differences between major versions, and server functions that pgrx does not bind.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

use common::ids::{Oid, Xid};
use pgrx::pg_sys::{self, ffi::pg_guard_ffi_boundary};

/// Compiles the first block from the version of a `sinceNN` feature on, and the second before it.
macro_rules! by_version {
    ($feature:literal => $then:block else $otherwise:block) => {{
        #[cfg(feature = $feature)]
        $then
        #[cfg(not(feature = $feature))]
        $otherwise
    }};
}

/// The value of STATEMENT_TIMEOUT in the TimeoutId enum, the same on 13 to 19.
const STATEMENT_TIMEOUT: c_int = 3;

/// SHM_QUEUE up to 15, and dlist_node since 16.
#[repr(C)]
pub(super) struct ListNode {
    previous: *mut ListNode,
    pub next: *mut ListNode,
}

#[cfg(feature = "since19")]
pub(super) type SignalHandler = unsafe extern "C-unwind" fn(c_int, *const pg_sys::pg_signal_info);
#[cfg(not(feature = "since19"))]
pub(super) type SignalHandler = unsafe extern "C-unwind" fn(c_int);

// pgrx wraps its bindings in guards, so it cannot give the address of a signal handler.
macro_rules! declare_signal_handlers {
    ($($name:ident),+) => {
        unsafe extern "C-unwind" {$(
            pub(super) fn $name(signal: c_int, #[cfg(feature = "since19")] info: *const pg_sys::pg_signal_info);
        )+}
    };
}
declare_signal_handlers!(die, SignalHandlerForConfigReload, StatementCancelHandler);

unsafe extern "C-unwind" {
    fn enable_timeout_after(id: c_int, delay_ms: c_int);
    fn disable_timeout(id: c_int, keep_indicator: bool);
    fn disable_all_timeouts(keep_indicators: bool);
}

/// Calls the server's own SIGINT handler, so it is async-signal-safe.
pub(super) fn set_query_cancel_pending() {
    // SAFETY: the handler only sets flags and the latch, and reads neither argument.
    unsafe {
        by_version!("since19" => { StatementCancelHandler(libc::SIGINT, std::ptr::null()) } else { StatementCancelHandler(libc::SIGINT) })
    }
}

pub(super) fn start_statement_timeout(timeout_ms: i32) {
    // SAFETY: every process with a database connection has registered this timeout.
    unsafe { pg_guard_ffi_boundary(|| enable_timeout_after(STATEMENT_TIMEOUT, timeout_ms)) }
}

pub(super) fn stop_statement_timeout() {
    // SAFETY: as above.
    unsafe { pg_guard_ffi_boundary(|| disable_timeout(STATEMENT_TIMEOUT, false)) }
}

pub(super) fn disable_timeouts() {
    // SAFETY: callable at any time, and raises no error.
    unsafe { disable_all_timeouts(false) }
}

pub(super) fn set_signal_handler(signal: u32, handler: SignalHandler) {
    // SAFETY: the handlers are the server's own.
    unsafe {
        by_version!("since18" => { pg_sys::pqsignal_be(signal as c_int, Some(handler)); }
            else { pg_sys::pqsignal(signal as c_int, Some(handler)); })
    }
}

pub(super) fn has_execute_privilege(function: pg_sys::Oid) -> bool {
    // SAFETY: catalog lookups in a transaction.
    let result = unsafe {
        let (user, mode) = (pg_sys::GetUserId(), pg_sys::ACL_EXECUTE as pg_sys::AclMode);
        by_version!("since16" => { pg_sys::object_aclcheck(pg_sys::ProcedureRelationId, function, user, mode) }
            else { pg_sys::pg_proc_aclcheck(function, user, mode) })
    };
    result == pg_sys::AclResult::ACLCHECK_OK
}

pub(super) fn clear_query_id() {
    by_version!("since14" => {
        // SAFETY: writes this backend's own status entry.
        unsafe { pg_sys::pgstat_report_query_id(0, true) }
    } else {})
}

/// # Safety
/// `descriptor` is valid for `'a`.
pub(super) unsafe fn get_attributes<'a>(descriptor: pg_sys::TupleDesc) -> &'a [pg_sys::FormData_pg_attribute] {
    // SAFETY: the attribute array ends the descriptor; on 18 it follows `compact_attrs`.
    unsafe {
        let count = (*descriptor).natts as usize;
        let first = by_version!("since18" => { (*descriptor).compact_attrs.as_ptr().add(count).cast() }
            else { (*descriptor).attrs.as_ptr() });
        std::slice::from_raw_parts(first, count)
    }
}

/// Since 18, a NOT NULL constraint may be NOT VALID.
///
/// # Safety
/// `descriptor` is a relation's.
pub(super) unsafe fn is_last_column_never_null(descriptor: pg_sys::TupleDesc) -> bool {
    // SAFETY: guaranteed by the caller.
    unsafe {
        by_version!("since18" => {
            let get_attributes = (*descriptor).compact_attrs.as_slice((*descriptor).natts as usize);
            get_attributes.last().is_some_and(|last| last.attnullability as u8 == b'v')
        } else { get_attributes(descriptor).last().is_some_and(|last| last.attnotnull) })
    }
}

/// Whether process `pid` itself can hold back the xmin horizon. False for a lazy VACUUM (`ComputeXidHorizons` skips
/// it), a logical decoding process (its slot counts instead) and a parallel worker (its leader counts instead).
pub fn is_horizon_participant(pid: i32) -> bool {
    const IN_VACUUM_OR_LOGICAL_DECODING: u8 = 0x02 | 0x10;
    // SAFETY: PGPROC entries are never freed. If the process has just exited, the result is only stale.
    unsafe {
        let process = pg_sys::BackendPidGetProc(pid);
        if process.is_null() {
            return false;
        }
        let flags = by_version!("since14" => { (*process).statusFlags } else {
            (*(*pg_sys::ProcGlobal).allPgXact.add((*process).pgprocno as usize)).vacuumFlags
        });
        let leader = (*process).lockGroupLeader;
        flags & IN_VACUUM_OR_LOGICAL_DECODING == 0 && (leader.is_null() || leader == process)
    }
}

/// # Safety
/// `relation` is an open table.
pub(super) unsafe fn get_oldest_xmin(relation: pg_sys::Relation) -> pg_sys::TransactionId {
    // SAFETY: guaranteed by the caller.
    unsafe {
        by_version!("since14" => { pg_sys::GetOldestNonRemovableTransactionId(relation) }
            else { pg_sys::GetOldestXmin(relation, pg_sys::PROCARRAY_FLAGS_VACUUM as c_int) })
    }
}

pub(super) fn build_relation_lock_tag(relation: pg_sys::Oid) -> pg_sys::LOCKTAG {
    pg_sys::LOCKTAG {
        // SAFETY: reads of backend-local state.
        locktag_field1: unsafe { if pg_sys::IsSharedRelation(relation) { 0 } else { pg_sys::MyDatabaseId.to_u32() } },
        locktag_field2: relation.to_u32(),
        locktag_type: pg_sys::LockTagType::LOCKTAG_RELATION as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        ..Default::default()
    }
}

pub(super) fn holds_lock(tag: &pg_sys::LOCKTAG, mode: pg_sys::LOCKMODE) -> bool {
    // SAFETY: a read of backend-local state.
    unsafe {
        by_version!("since17" => { pg_sys::LockHeldByMe(tag, mode, false) } else { pg_sys::LockHeldByMe(tag, mode) })
    }
}

/// Checks every lock mode. CheckRelationOidLockedByMe is missing from older minor releases.
pub(super) fn holds_relation_lock(relation: pg_sys::Oid) -> bool {
    let (tag, weakest) = (build_relation_lock_tag(relation), pg_sys::AccessShareLock as c_int);
    by_version!("since17" => {
        // SAFETY: a read of backend-local state.
        unsafe { pg_sys::LockHeldByMe(&tag, weakest, true) }
    } else { (weakest..=pg_sys::AccessExclusiveLock as c_int).any(|mode| holds_lock(&tag, mode)) })
}

/// Begins an index scan with one scan key.
///
/// # Safety
/// `index` is an open index of the open `table`.
pub(super) unsafe fn begin_index_scan(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
) -> pg_sys::IndexScanDesc {
    // SAFETY: guaranteed by the caller.
    unsafe {
        by_version!("since19" => { pg_sys::index_beginscan(table, index, snapshot, null_mut(), 1, 0, 0) } else {
            by_version!("since18" => { pg_sys::index_beginscan(table, index, snapshot, null_mut(), 1, 0) }
                else { pg_sys::index_beginscan(table, index, snapshot, 1, 0) })
        })
    }
}

/// # Safety
/// `queue` is attached as a sender.
pub(super) unsafe fn send_to_queue(queue: *mut pg_sys::shm_mq_handle, bytes: &[u8]) {
    let (length, data) = (bytes.len(), bytes.as_ptr().cast::<c_void>());
    // SAFETY: guaranteed by the caller.
    unsafe {
        by_version!("since15" => { pg_sys::shm_mq_send(queue, length, data, false, true); }
            else { pg_sys::shm_mq_send(queue, length, data, false); })
    }
}

/// # Safety
/// `statement` was parsed from `text`.
pub(super) unsafe fn analyze_and_rewrite(statement: *mut pg_sys::RawStmt, text: *const c_char) -> *mut pg_sys::List {
    // SAFETY: guaranteed by the caller.
    unsafe {
        by_version!("since15" => { pg_sys::pg_analyze_and_rewrite_fixedparams(statement, text, null_mut(), 0, null_mut()) }
            else { pg_sys::pg_analyze_and_rewrite(statement, text, null_mut(), 0, null_mut()) })
    }
}

/// Like `analyze_and_rewrite`, and infers the types of the parameters.
///
/// # Safety
/// `statement` was parsed from `text`.
pub(super) unsafe fn analyze_and_rewrite_varparams(
    statement: *mut pg_sys::RawStmt,
    text: *const c_char,
    types: &mut *mut pg_sys::Oid,
    count: &mut c_int,
) -> *mut pg_sys::List {
    // SAFETY: guaranteed by the caller.
    unsafe {
        by_version!("since15" => {
            pg_sys::pg_analyze_and_rewrite_varparams(statement, text, types, count, null_mut())
        } else {
            pg_sys::QueryRewrite(pg_sys::parse_analyze_varparams(statement, text, types, count))
        })
    }
}

#[cfg(not(feature = "since14"))]
const NO_OWNER: bool = false;
#[cfg(feature = "since14")]
const NO_OWNER: pg_sys::ResourceOwner = null_mut();

/// No resource owner tracks the returned reference: move it into a `PlannedQuery` immediately.
///
/// # Safety
/// `source` is complete, and `parameters` match its parameter types.
pub(super) unsafe fn get_cached_plan(
    source: *mut pg_sys::CachedPlanSource,
    parameters: pg_sys::ParamListInfo,
) -> *mut pg_sys::CachedPlan {
    // SAFETY: guaranteed by the caller.
    unsafe { pg_sys::GetCachedPlan(source, parameters, NO_OWNER, null_mut()) }
}

/// # Safety
/// `plan` came from `get_cached_plan`, and is released once.
pub(super) unsafe fn release_cached_plan(plan: *mut pg_sys::CachedPlan) {
    // SAFETY: guaranteed by the caller.
    unsafe { pg_sys::ReleaseCachedPlan(plan, NO_OWNER) }
}

#[cfg(not(feature = "since17"))]
use pg_sys::ShmemVariableCache as TRANSAM_VARIABLES;
#[cfg(feature = "since17")]
use pg_sys::TransamVariables as TRANSAM_VARIABLES;

/// oldestClogXid: the commit log has no status for an earlier XID.
pub(super) fn get_oldest_clog_xid() -> Xid {
    // SAFETY: one aligned read. The value only advances, and never past an unfrozen XID on a page that we have locked.
    unsafe { Xid((&raw const (*TRANSAM_VARIABLES).oldestClogXid).read_volatile().into_inner()) }
}

pub fn get_next_oid() -> Oid {
    // SAFETY: one aligned read, which may be stale.
    unsafe { Oid((&raw const (*TRANSAM_VARIABLES).nextOid).read_volatile().to_u32()) }
}

/// Pins `buffer` if it contains `block`. Always false on 13, which lacks ReadRecentBuffer, and since 19, where that
/// function raises the usage count, so that a scan would keep its pages in shared buffers.
///
/// # Safety
/// `relation` is open and not temporary, and `buffer` is a shared buffer's number.
#[cfg_attr(not(feature = "since14"), allow(unused_variables, unused_unsafe))]
#[inline]
pub(super) unsafe fn try_pin_recent_buffer(
    relation: &pg_sys::RelationData,
    block: u32,
    buffer: pg_sys::Buffer,
) -> bool {
    let fork = pg_sys::ForkNumber::MAIN_FORKNUM;
    // SAFETY: guaranteed by the caller.
    unsafe {
        by_version!("since14" => {
            let file = by_version!("since16" => { relation.rd_locator } else { relation.rd_node });
            !cfg!(feature = "since19") && pg_sys::ReadRecentBuffer(file, fork, block, buffer)
        } else { false })
    }
}

pub(super) fn get_compression_code(attribute: &pg_sys::FormData_pg_attribute) -> u8 {
    by_version!("since14" => { attribute.attcompression as u8 } else { let _ = attribute; b'p' })
}

/// Returns null if `value` is incompressible. `method` is an attcompression code, or 0 for the default method.
///
/// # Safety
/// `value` is a varlena that is neither compressed nor external.
pub(super) unsafe fn compress_datum(value: *const pg_sys::varlena, method: u8) -> *mut pg_sys::varlena {
    unsafe extern "C-unwind" {
        #[cfg(not(feature = "since14"))]
        fn toast_compress_datum(value: *const pg_sys::varlena) -> *mut pg_sys::varlena;
        #[cfg(feature = "since14")]
        fn toast_compress_datum(value: *const pg_sys::varlena, method: c_char) -> *mut pg_sys::varlena;
    }
    // SAFETY: guaranteed by the caller.
    unsafe {
        pg_guard_ffi_boundary(
            || by_version!("since14" => { toast_compress_datum(value, method as c_char) } else { let _ = method; toast_compress_datum(value) }),
        )
    }
}

/// Whether equal keys of this B-tree are always bitwise equal, as deduplication requires.
///
/// # Safety
/// `index` is an open B-tree.
pub(super) unsafe fn is_all_equal_image(index: pg_sys::Relation) -> bool {
    unsafe extern "C-unwind" {
        fn _bt_allequalimage(index: pg_sys::Relation, debug: bool) -> bool;
    }
    // SAFETY: guaranteed by the caller.
    unsafe { pg_guard_ffi_boundary(|| _bt_allequalimage(index, false)) }
}

/// Evicts the pages of `filenode` in the current database from shared buffers. A no-op before 17, which has no
/// eviction function; scans leave few pages there.
pub fn evict_buffers(filenode: Oid) {
    // SAFETY: a tag read without the header lock may be stale. Then another page is evicted, and flushed if dirty.
    by_version!("since17" => { unsafe {
        for id in 0..pg_sys::NBuffers {
            let tag = (&raw const (*pg_sys::BufferDescriptors.add(id as usize)).bufferdesc.tag).read_volatile();
            if tag.dbOid == pg_sys::MyDatabaseId && tag.relNumber.to_u32() == filenode.0 {
                by_version!("since18" => { pg_sys::EvictUnpinnedBuffer(id + 1, &mut false); } else { pg_sys::EvictUnpinnedBuffer(id + 1); })
            }
        }
    } } else { _ = filenode; })
}

/// # Safety
/// `buffer` is pinned and not locked.
#[inline]
pub(super) unsafe fn lock_buffer_shared(buffer: pg_sys::Buffer) {
    // SAFETY: guaranteed by the caller.
    unsafe {
        by_version!("since19" => { pg_sys::LockBufferInternal(buffer, pg_sys::BufferLockMode::BUFFER_LOCK_SHARE) }
            else { pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as c_int) })
    }
}

/// # Safety
/// `buffer` is pinned and locked.
pub(super) unsafe fn unlock_buffer(buffer: pg_sys::Buffer) {
    // SAFETY: guaranteed by the caller.
    unsafe {
        by_version!("since19" => { pg_sys::UnlockBuffer(buffer) }
            else { pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_UNLOCK as c_int) })
    }
}

/// The indexes that require an entry for a new row version: `TU_UpdateIndexes` (tableam.h).
#[derive(Clone, Copy, PartialEq)]
pub(super) enum UpdatedIndexes {
    None,
    #[cfg_attr(not(feature = "since16"), allow(dead_code))]
    Summarizing,
    All,
}

/// Sets the TID of `tuple` to that of the new version. `None` if the row was not updated.
///
/// # Safety
/// `tuple` is a private copy that matches the open `table`, and this transaction has locked the row at its TID.
pub(super) unsafe fn update_tuple(table: pg_sys::Relation, tuple: pg_sys::HeapTuple) -> Option<UpdatedIndexes> {
    // SAFETY: guaranteed by the caller.
    unsafe {
        let (old_tid, command) = (&mut { (*tuple).t_self }, pg_sys::GetCurrentCommandId(true));
        let (failure, mode) = (&mut pg_sys::TM_FailureData::default(), &mut 0);
        let (result, indexes) = by_version!("since16" => {
            let mut indexes = pg_sys::TU_UpdateIndexes::TU_None;
            let result = by_version!("since19" => {
                pg_sys::heap_update(table, old_tid, tuple, command, 0, null_mut(), true, failure, mode, &mut indexes)
            } else { pg_sys::heap_update(table, old_tid, tuple, command, null_mut(), true, failure, mode, &mut indexes) });
            (result, match indexes {
                pg_sys::TU_UpdateIndexes::TU_None => UpdatedIndexes::None,
                pg_sys::TU_UpdateIndexes::TU_Summarizing => UpdatedIndexes::Summarizing,
                _ => UpdatedIndexes::All,
            })
        } else {
            let result = pg_sys::heap_update(table, old_tid, tuple, command, null_mut(), true, failure, mode);
            let is_heap_only = u32::from((*(*tuple).t_data).t_infomask2) & pg_sys::HEAP_ONLY_TUPLE != 0;
            (result, if is_heap_only { UpdatedIndexes::None } else { UpdatedIndexes::All })
        });
        (result == pg_sys::TM_Result::TM_Ok).then_some(indexes)
    }
}

/// Returns false if a unique or exclusion constraint may be violated. It neither waits for that row nor raises an error.
///
/// # Safety
/// `slot` holds a stored tuple of `target`, whose indexes are open.
#[cfg_attr(not(feature = "since16"), allow(unused_variables))]
pub(super) unsafe fn insert_index_tuples(
    target: *mut pg_sys::ResultRelInfo,
    state: *mut pg_sys::EState,
    slot: *mut pg_sys::TupleTableSlot,
    indexes: UpdatedIndexes,
) -> bool {
    let only_summarizing = indexes == UpdatedIndexes::Summarizing;
    // SAFETY: guaranteed by the caller.
    let indexes_to_recheck = unsafe {
        by_version!("since19" => {
            let flags = pg_sys::EIIT_NO_DUPE_ERROR | if only_summarizing { pg_sys::EIIT_ONLY_SUMMARIZING } else { 0 };
            pg_sys::ExecInsertIndexTuples(target, state, flags, slot, null_mut(), null_mut())
        } else { by_version!("since16" => {
            pg_sys::ExecInsertIndexTuples(target, slot, state, only_summarizing, true, null_mut(), null_mut(), only_summarizing)
        } else { by_version!("since14" => {
            pg_sys::ExecInsertIndexTuples(target, slot, state, false, true, null_mut(), null_mut())
        } else {
            (*state).es_result_relation_info = target;
            pg_sys::ExecInsertIndexTuples(slot, state, true, null_mut(), null_mut())
        }) }) })
    };
    indexes_to_recheck.is_null()
}

/// Sets relpages in place, as VACUUM does after a truncation. The planner scales reltuples by it.
///
/// # Safety
/// `relation` is an open heap, locked in SHARE UPDATE EXCLUSIVE mode.
pub(super) unsafe fn update_page_count(relation: pg_sys::Relation, page_count: u32) {
    // SAFETY: guaranteed by the caller. Invalid XIDs and in_outer_xact leave the other columns as they are.
    unsafe {
        let class = *(*relation).rd_rel;
        let (rows, visible) = (f64::from(class.reltuples), (class.relallvisible as u32).min(page_count));
        let none = pg_sys::TransactionId::INVALID;
        by_version!("since18" => {
            let frozen = (class.relallfrozen as u32).min(page_count);
            pg_sys::vac_update_relstats(relation, page_count, rows, visible, frozen, true, none, none, null_mut(), null_mut(), true)
        } else { by_version!("since15" => {
            pg_sys::vac_update_relstats(relation, page_count, rows, visible, true, none, none, null_mut(), null_mut(), true)
        } else { pg_sys::vac_update_relstats(relation, page_count, rows, visible, true, none, none, true) }) })
    }
}
