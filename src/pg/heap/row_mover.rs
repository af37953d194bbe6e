//! Updates rows without changing their values. It bypasses the executor, so no trigger, rule or policy applies.

use std::cmp::Reverse;
use std::ptr::null_mut;

use common::error::{Error, Result};
use common::ids::{BlockNumber, Oid};
use common::sqlstate::SqlState;
use page::columns::{AttrLength, StorageStrategy, Varlena, VarlenaKind};
use page::max_align;
use pgrx::pg_sys::{self, LockTupleMode};

use super::pinned_page::{LiveRow, to_item_pointer};
use crate::pg::catalog::acl;
use crate::pg::catalog::relation::Relation;
use crate::pg::compat::{self, UpdatedIndexes};
use crate::pg::ipc::interrupt;
use crate::pg::utils::memory_context::TempMemoryContext;
use crate::pg::utils::{elog, guc};
use crate::pg::version;
use crate::pg::xact::transaction;

pub struct RowMover<'a> {
    table: &'a Relation<'a>,
    target: *mut pg_sys::ResultRelInfo,
    state: *mut pg_sys::EState,
    slot: *mut pg_sys::TupleTableSlot,
    row_context: TempMemoryContext,
}

/// Runs `operation` as the table's owner and restricted, as VACUUM does, because index expressions are the owner's code.
pub fn with_row_mover<T>(table: &Relation, operation: impl FnOnce(&RowMover) -> Result<T>) -> Result<T> {
    let search_path = match version::RESTRICTS_MAINTENANCE_SEARCH_PATH {
        true => "pg_catalog, pg_temp".to_owned(),
        false => guc::get_setting(c"search_path"),
    };
    // SAFETY: the executor state that `CatalogOpenIndexes` and COPY set up. After an error, the abort releases it.
    let run = || unsafe {
        pg_sys::LockRelationOid(table.oid().0.into(), pg_sys::RowExclusiveLock as pg_sys::LOCKMODE);
        // An update that is published without a replica identity would stop the subscriber.
        pg_sys::CheckCmdReplicaIdentity(table.0, pg_sys::CmdType::CMD_UPDATE);
        let target = pg_sys::palloc0(size_of::<pg_sys::ResultRelInfo>()).cast::<pg_sys::ResultRelInfo>();
        pg_sys::InitResultRelInfo(target, table.0, 0, null_mut(), 0);
        pg_sys::ExecOpenIndices(target, false);
        let state = pg_sys::CreateExecutorState();
        let slot = pg_sys::MakeSingleTupleTableSlot(table.data().rd_att, &raw const pg_sys::TTSOpsHeapTuple);
        let result = operation(&RowMover { table, target, state, slot, row_context: TempMemoryContext::new() })?;
        pg_sys::ExecDropSingleTupleTableSlot(slot);
        pg_sys::ExecCloseIndices(target);
        pg_sys::FreeExecutorState(state);
        Ok(result)
    };
    let owner = Oid(table.class_form().relowner.to_u32());
    acl::run_restricted(table.snapshot(), owner, || guc::with_rolled_back_settings(c"search_path", &search_path, run))
}

/// # Safety
/// `tuple` is valid.
unsafe fn get_block(tuple: pg_sys::HeapTuple) -> u32 {
    // SAFETY: guaranteed by the caller.
    let block = unsafe { (*tuple).t_self.ip_blkid };
    u32::from(block.bi_hi) << 16 | u32::from(block.bi_lo)
}

impl RowMover<'_> {
    /// Returns a copy of the row, or `None` if another transaction has locked or changed it. `heap_update` itself
    /// cannot skip a locked row.
    fn try_lock_row(&self, row: LiveRow, mode: LockTupleMode::Type) -> Option<pg_sys::HeapTuple> {
        elog::require_condition(row.page.belongs_to(self.table), "the row belongs to another relation");
        interrupt::check_for_interrupts();
        let mut tuple = pg_sys::HeapTupleData { t_self: to_item_pointer(row.tid), ..Default::default() };
        let (mut buffer, mut failure) = (0, pg_sys::TM_FailureData::default());
        // SAFETY: the row's page has been pinned since it was live, so the TID still names that tuple. An update sets
        // every header field that a concurrent locker may change during the copy.
        unsafe {
            let (command, policy) = (pg_sys::GetCurrentCommandId(true), pg_sys::LockWaitPolicy::LockWaitSkip);
            let result = pg_sys::heap_lock_tuple(
                self.table.0,
                &mut tuple,
                command,
                mode,
                policy,
                false,
                &mut buffer,
                &mut failure,
            );
            let copy = (result == pg_sys::TM_Result::TM_Ok).then(|| pg_sys::heap_copytuple(&mut tuple));
            pg_sys::ReleaseBuffer(buffer);
            copy
        }
    }

    /// # Safety
    /// `tuple` has the TID and the values of a row that `try_lock_row` has locked.
    unsafe fn update_row(&self, tuple: pg_sys::HeapTuple) -> Result<UpdatedIndexes> {
        // SAFETY: guaranteed by the caller.
        unsafe { compat::update_tuple(self.table.0, tuple) }
            .ok_or_else(|| Error::internal("could not update a locked row"))
    }

    /// # Safety
    /// As for `update_row`.
    unsafe fn update_row_and_indexes(&self, tuple: pg_sys::HeapTuple) -> Result<()> {
        // SAFETY: guaranteed by the caller. The slot is cleared before the tuple is freed.
        unsafe {
            let indexes = self.update_row(tuple)?;
            if indexes == UpdatedIndexes::None || (*self.target).ri_NumIndices == 0 {
                return Ok(());
            }
            pg_sys::ExecStoreHeapTuple(tuple, self.slot, false);
            let is_conflict_free = compat::insert_index_tuples(self.target, self.state, self.slot, indexes);
            pg_sys::ExecStoreAllNullTuple(self.slot);
            pg_sys::MemoryContextReset((*(*self.state).es_per_tuple_exprcontext).ecxt_per_tuple_memory);
            // The other writer may rely on this check, as on that of any update, so the move must not commit.
            match is_conflict_free {
                true => Ok(()),
                false => Err(Error::new(SqlState::UNIQUE_VIOLATION, "another row has a conflicting key")),
            }
        }
    }

    /// An update stays on its page if it fits. So this fills each of `pages` with new versions of its rows, until none
    /// fits. They are rolled back, which hides them from logical decoding, and keep their space while the page is pinned.
    pub fn fill_pages<'p>(&self, pages: impl Iterator<Item = &'p [LiveRow<'p>]>) -> Result<()> {
        transaction::run_in_subxact_and_rollback(self.table.snapshot(), || {
            for rows in pages {
                let mut rows = rows.to_vec();
                rows.sort_unstable_by_key(|row| Reverse(row.length));
                self.row_context.run_and_reset(|| self.fill_page(&rows))?;
            }
            Ok(())
        })
    }

    fn fill_page(&self, rows_by_length: &[LiveRow]) -> Result<()> {
        let Some(page) = rows_by_length.first().map(|row| row.page) else { return Ok(()) };
        let mut free_bytes = page.get_free_space()?;
        for &row in rows_by_length {
            let fits = |free_bytes| max_align(row.length) <= free_bytes;
            let tuple = fits(free_bytes).then(|| self.try_lock_row(row, LockTupleMode::LockTupleNoKeyExclusive));
            let Some(Some(tuple)) = tuple else { continue };
            // SAFETY: each update gives `tuple` the TID of this transaction's own version, which the next command sees.
            // The versions never commit, so they require no index entries.
            unsafe {
                while fits(free_bytes) && get_block(tuple) == page.block() {
                    self.update_row(tuple)?;
                    pg_sys::CommandCounterIncrement();
                    free_bytes = page.get_free_space()?;
                }
            }
        }
        Ok(())
    }

    /// Returns the block of the new version: `destination`, unless that is full or the row fits on its own page.
    /// `None` if another transaction has locked or changed the row. After an error, the transaction must abort.
    pub fn move_row(&self, row: LiveRow, destination: u32) -> Result<Option<BlockNumber>> {
        self.row_context.run_and_reset(|| {
            let Some(tuple) = self.try_lock_row(row, LockTupleMode::LockTupleNoKeyExclusive) else { return Ok(None) };
            self.table.set_target_block(destination);
            // SAFETY: an unchanged copy of the locked row.
            unsafe {
                self.update_row_and_indexes(tuple)?;
                Ok(Some(BlockNumber(get_block(tuple))))
            }
        })
    }

    /// Rewrites the row's external values with `value_ids`, still compressed. Returns false, and updates nothing, if
    /// the row has none of them, or another transaction has locked or changed it.
    pub fn move_external_values(&self, row: LiveRow, value_ids: &[Oid]) -> Result<bool> {
        self.row_context.run_and_reset(|| {
            // To `heap_update`, a key column with a new TOAST pointer has changed, which requires this lock mode.
            let Some(tuple) = self.try_lock_row(row, LockTupleMode::LockTupleExclusive) else { return Ok(false) };
            let (columns, descriptor) = (self.table.get_columns(), self.table.data().rd_att);
            let (mut values, mut nulls) = (vec![pg_sys::Datum::null(); columns.len()], vec![true; columns.len()]);
            let mut has_moved_value = false;
            // SAFETY: the arrays have an entry for each attribute. The row lock keeps its external values from deletion.
            unsafe {
                pg_sys::heap_deform_tuple(tuple, descriptor, values.as_mut_ptr(), nulls.as_mut_ptr());
                let bytes = std::slice::from_raw_parts((*tuple).t_data.cast::<u8>(), (*tuple).t_len as usize);
                for (index, value) in page::heap::HeapTuple::new(bytes)?.iter_values(&columns).enumerate() {
                    let column = &columns[index];
                    let Some(value) = value?.filter(|_| column.layout.length == AttrLength::Variable) else {
                        continue;
                    };
                    let VarlenaKind::External { value_id, .. } = Varlena::new(value)?.kind else { continue };
                    // A column that has since become PLAIN would store the value inline, where it may not fit.
                    if value_ids.contains(&value_id) && (column.is_dropped || column.storage != StorageStrategy::Plain)
                    {
                        has_moved_value = true;
                        nulls[index] = column.is_dropped;
                        if !column.is_dropped {
                            values[index] = pg_sys::detoast_external_attr(values[index].cast_mut_ptr()).into();
                        }
                    }
                }
                if has_moved_value {
                    let new_tuple = pg_sys::heap_form_tuple(descriptor, values.as_mut_ptr(), nulls.as_mut_ptr());
                    (*new_tuple).t_self = (*tuple).t_self;
                    self.update_row_and_indexes(new_tuple)?;
                }
            }
            Ok(has_moved_value)
        })
    }
}
