//! A round records its source pages as full. VACUUM skips a page that is unchanged, so without a restore the application
//! would never use those that the round fails to truncate.

use std::ops::Range;

use common::error::Result;
use common::ids::Oid;

use crate::pg::catalog::relation::Relation;
use crate::pg::heap::free_space::FSM_STEP_BYTES;
use crate::pg::xact::{lock_waiters, transaction};

pub struct SavedFreeSpace {
    relation: Oid,
    blocks: Range<u32>,
    /// For each block, in units of `FSM_STEP_BYTES`.
    step_counts: Vec<u8>,
}

impl SavedFreeSpace {
    pub fn read(relation: &Relation, blocks: Range<u32>) -> Result<Self> {
        let read_step_count = |block| {
            lock_waiters::check_lock_waiters(relation.snapshot())?;
            Ok((relation.get_recorded_free_space(block) / FSM_STEP_BYTES) as u8)
        };
        let step_counts = blocks.clone().map(read_step_count).collect::<Result<_>>()?;
        Ok(Self { relation: relation.oid(), blocks, step_counts })
    }

    /// It also runs after a cancel or max_duration, so it waits for no lock. The map is only a hint, so it ignores errors.
    pub fn restore(&self) {
        _ = transaction::run_in_transaction(|transaction| {
            transaction::with_snapshot(transaction, |snapshot| {
                Relation::open_without_waiting(snapshot, self.relation).map_or(Ok(()), |relation| self.write(&relation))
            })
        });
    }

    fn write(&self, relation: &Relation) -> Result<()> {
        let blocks = self.blocks.start..self.blocks.end.min(relation.block_count());
        let result = blocks.clone().zip(&self.step_counts).try_for_each(|(block, &step_count)| {
            if step_count > 0 && relation.get_recorded_free_space(block) == 0 {
                relation.record_free_space(block, usize::from(step_count) * FSM_STEP_BYTES);
            }
            lock_waiters::check_lock_waiters(relation.snapshot())
        });
        relation.propagate_free_space(blocks);
        result
    }
}
