//! Chooses the cheapest steps that reclaim one table's space.

use common::error::Result;
use common::units::format_size_rounded_down;
use page::PAGE_SIZE;

use super::in_place::{self, open_part};
use super::step::{Omission, PlannedStep};
use super::survey::sum_hint_image_bytes;
use super::work::{STEP_OVERHEAD, Work};
use crate::diagnostics::action::{self, ActionKind, MaintenanceAction, MaintenanceCost};
use crate::diagnostics::bloat::{self, Advice, BloatRow, EstimationMethod, RelationPart};
use crate::diagnostics::horizon::HorizonHolder;
use crate::diagnostics::scan::targets::ScanStatus;
use crate::diagnostics::{horizon, logical_decoding};
use crate::maintenance::step::reindex::list_leftover_indexes;
use crate::maintenance::table_bloat::estimate_table;
use crate::maintenance::tables;
use crate::pg::buffer::throttle::ScanDeadline;
use crate::pg::catalog::relation::Relation;
use crate::pg::executor::spi;
use crate::pg::utils::elog;

/// With autovacuum's defaults, an updated table reuses about this much of its size.
const MIN_BLOAT_PERCENT: u64 = 20;
/// A cheaper action is chosen if it reclaims this much of what a rewrite would.
const MIN_GAIN_PERCENT: u64 = 90;
/// A holder of the xmin horizon is expected to stay once it is this old: if it is idle, and if it may be executing.
const LASTING_IDLE_SECONDS: i64 = 3;
const LASTING_ACTIVE_SECONDS: i64 = 60;

#[derive(Clone, Copy)]
pub struct PlanOptions {
    pub min_gain_bytes: u64,
    pub max_disk_bytes: Option<u64>,
    pub allow_exclusive_lock: bool,
}

#[derive(Default)]
pub struct TablePlan {
    pub steps: Vec<PlannedStep>,
    pub omissions: Vec<Omission>,
    /// A holder of the xmin horizon prevents a step for now.
    pub is_postponed: bool,
}

struct TablePlanner<'a> {
    table: &'a Relation<'a>,
    rows: &'a [BloatRow],
    options: PlanOptions,
    omissions: Vec<Omission>,
    is_postponed: bool,
}

/// A sample decides whether a large table is worth reading in full.
fn estimate_bloat(table: &Relation, min_gain_bytes: u64, deadline: &ScanDeadline) -> Result<Vec<BloatRow>> {
    let rows = estimate_table(table, None, deadline)?;
    let may_be_bloated = |row: &BloatRow| {
        let bloat_bytes = row.get_bloat_bytes().unwrap_or(0).max(0) as u64;
        row.advice.is_some()
            || 2 * bloat_bytes >= min_gain_bytes && 200 * bloat_bytes >= row.size_bytes.unwrap_or(0) * MIN_BLOAT_PERCENT
    };
    if rows.iter().any(|row| row.method == Some(EstimationMethod::Sampled)) && rows.iter().any(may_be_bloated) {
        return estimate_table(table, Some(1.0), deadline);
    }
    Ok(rows)
}

pub fn plan_table(table: &Relation, options: PlanOptions, deadline: &ScanDeadline) -> Result<TablePlan> {
    let leftover_indexes = list_leftover_indexes(table)?;
    if leftover_indexes.is_empty() && tables::get_total_size(table.snapshot(), table.oid())? < options.min_gain_bytes {
        return Ok(TablePlan::default());
    }
    let mut rows = estimate_bloat(table, options.min_gain_bytes, deadline)?;
    let row_count = rows.iter().find_map(|row| row.row_count);
    for row in rows.iter_mut().filter(|row| row.part == RelationPart::Index) {
        if row_count
            .is_some_and(|row_count| in_place::builds_without_sort_files(table, table.block_count(), row, row_count))
        {
            row.details.sort_bytes = 0;
        }
    }
    let mut planner = TablePlanner { table, rows: &rows, options, omissions: Vec::new(), is_postponed: false };
    let mut steps = planner.plan_steps()?;
    // A rewrite would rebuild an invalid index, and compaction would add entries to it.
    let has_table_step =
        steps.iter().any(|step| step.relation == table.oid() && step.action.kind != ActionKind::Truncate);
    for row in &rows {
        if let Some(Advice::Run(action)) = &row.advice
            && action.kind == ActionKind::DropIndex
            && (has_table_step
                || action.reclaimed_bytes >= options.min_gain_bytes
                || leftover_indexes.contains(&row.relation))
        {
            steps.push(PlannedStep::new(table.oid(), row.relation, action.clone(), Work::default()));
        }
    }
    Ok(TablePlan { steps, omissions: planner.omissions, is_postponed: planner.is_postponed })
}

impl TablePlanner<'_> {
    fn is_worthwhile(&self, gain_bytes: u64) -> bool {
        gain_bytes >= self.options.min_gain_bytes.max(1)
    }

    /// Sums over the heap and the TOAST relation.
    fn sum_data(&self, get_bytes: impl Fn(&BloatRow) -> Option<i64>) -> u64 {
        let rows = self.rows.iter().filter(|row| matches!(row.part, RelationPart::Heap | RelationPart::Toast));
        rows.filter_map(get_bytes).sum::<i64>().max(0) as u64
    }

    fn get_row_count(&self) -> f64 {
        self.rows.iter().find_map(|row| row.row_count).unwrap_or(0) as f64
    }

    fn count_heap_pages(&self) -> f64 {
        self.table.block_count().into()
    }

    fn build_table_step(&self, action: MaintenanceAction, work: Work) -> PlannedStep {
        PlannedStep::new(self.table.oid(), self.table.oid(), action, work)
    }

    /// For the first action that reads the whole heap.
    fn add_hint_images(&self, action: &mut MaintenanceAction) -> Result<()> {
        if !self.table.is_unlogged() {
            action.cost.wal_bytes += sum_hint_image_bytes(self.table)?;
        }
        Ok(())
    }

    fn plan_steps(&mut self) -> Result<Vec<PlannedStep>> {
        let data_bytes = self.sum_data(|row| row.size_bytes.map(|bytes| bytes as i64));
        let (bloat_bytes, held_bytes) =
            (self.sum_data(|row| row.reclaimable_bytes), self.sum_data(|row| row.held_bytes));
        let trailing_bytes = self.sum_data(|row| Some(row.get_trailing_empty_bytes() as i64));
        let is_measured = self.rows.iter().all(|row| matches!(row.status, ScanStatus::Ok | ScanStatus::Invalid));
        let exceeds_truncation = |gain_bytes: u64| {
            100 * trailing_bytes < MIN_GAIN_PERCENT * gain_bytes
                && 100 * (gain_bytes - trailing_bytes) >= MIN_BLOAT_PERCENT * data_bytes.saturating_sub(trailing_bytes)
        };
        let mut table_step = None;
        if 10 * held_bytes > bloat_bytes
            && self.is_worthwhile(bloat_bytes + held_bytes)
            && exceeds_truncation(bloat_bytes + held_bytes)
        {
            let holder = horizon::find_main_holder(self.table.snapshot())?
                .map_or("a transaction".to_owned(), |holder| holder.format_label());
            let (name, held_size) = (self.table.get_qualified_name(), format_size_rounded_down(held_bytes));
            elog::report_notice(format!(
                "{name} is not compacted or rewritten, because {holder} holds back the xmin horizon, and {held_size} are dead but not yet removable"
            ));
            self.is_postponed = true;
        } else if is_measured && exceeds_truncation(bloat_bytes) {
            table_step = self.plan_table_step(bloat_bytes, exceeds_truncation)?;
            if table_step.as_ref().is_some_and(|step| step.action.kind == ActionKind::Compact)
                && let Some(holder) = self.find_lasting_holder()?
            {
                let name = self.table.get_qualified_name();
                elog::report_notice(format!("{name} is not compacted, because {holder} holds back the xmin horizon"));
                (table_step, self.is_postponed) = (None, true);
            }
        }
        // A table step rebuilds the indexes too.
        let omission_count = self.omissions.len();
        let mut cheap_steps = self.plan_index_steps()?;
        if self.is_worthwhile(trailing_bytes) && bloat::can_vacuum_truncate() {
            let work = in_place::predict_truncation(self.table, self.rows)?;
            let peak_disk_bytes =
                in_place::sum_missing_map_bytes(self.table, self.rows, &[RelationPart::Heap, RelationPart::Toast])?;
            let cost = MaintenanceCost { peak_disk_bytes, wal_bytes: (work + STEP_OVERHEAD).wal_bytes as u64 };
            cheap_steps
                .push(self.build_table_step(MaintenanceAction::new_truncate(self.table, trailing_bytes, cost), work));
        } else if let Some(first_step) = cheap_steps.iter_mut().min_by_key(|step| step.action.cost.peak_disk_bytes) {
            self.add_hint_images(&mut first_step.action)?;
        }
        let Some(table_step) = table_step else { return Ok(cheap_steps) };
        if table_step.action.kind != ActionKind::Compact {
            self.omissions.truncate(omission_count);
        }
        Ok(vec![PlannedStep { fallback_steps: cheap_steps, ..table_step }])
    }

    /// The label of a transaction that would keep the old versions of moved rows.
    fn find_lasting_holder(&self) -> Result<Option<String>> {
        let is_lasting = |holder: &&HorizonHolder| {
            holder.get_age_seconds()
                >= Some(if holder.may_be_executing() { LASTING_ACTIVE_SECONDS } else { LASTING_IDLE_SECONDS })
        };
        Ok(horizon::list_table_holders(self.table)?.iter().find(is_lasting).map(HorizonHolder::format_label))
    }

    fn plan_table_step(
        &mut self,
        bloat_bytes: u64,
        exceeds_truncation: impl Fn(u64) -> bool,
    ) -> Result<Option<PlannedStep>> {
        let rewrite = bloat::build_locking_rewrite(self.table, self.rows);
        if !self.is_worthwhile(rewrite.reclaimed_bytes) {
            return Ok(None);
        }
        let (mut compaction, mut remaining_bytes) = (None, rewrite.reclaimed_bytes);
        let mut obstacle = "it is in dropped columns, or in gaps that no row fits in".to_owned();
        if let Some(consumer) = logical_decoding::find_consumer(self.table.snapshot(), self.table.oid())? {
            obstacle = format!(
                "compaction would send each moved row to {consumer}; if that is acceptable, call compact_table with allow_logical_decoding => true"
            );
        } else if !bloat::can_vacuum_truncate() {
            obstacle = "old_snapshot_threshold prevents truncation".to_owned();
        } else if let Some(schema) = action::find_extension_schema(self.table.snapshot())? {
            let prediction = in_place::predict_compaction(self.table, self.rows)?;
            if self.is_worthwhile(prediction.gain_bytes)
                && exceeds_truncation(prediction.data_gain_bytes + prediction.data_gain_bytes / 10)
            {
                let cost = MaintenanceCost {
                    peak_disk_bytes: prediction.peak_disk_bytes,
                    wal_bytes: prediction.work.wal_bytes as u64,
                };
                let action = MaintenanceAction::new_compact(self.table, &schema, prediction.gain_bytes, cost);
                compaction = Some(self.build_table_step(action, prediction.work));
                remaining_bytes = bloat_bytes.saturating_sub(prediction.data_gain_bytes);
            }
            if 100 * prediction.data_gain_bytes >= MIN_GAIN_PERCENT * bloat_bytes {
                return Ok(compaction);
            }
        }
        let locking_rewrite = self.options.allow_exclusive_lock.then_some(rewrite);
        if let Some(mut action) = bloat::build_concurrent_repack(self.table, self.rows).or(locking_rewrite) {
            self.add_hint_images(&mut action)?;
            let new_bytes = self.sum_data(|row| Some(row.size_bytes? as i64 - row.reclaimable_bytes?));
            let new_page_count = (new_bytes / PAGE_SIZE as u64) as f64;
            let index_sizes = self
                .rows
                .iter()
                .filter(|row| row.part == RelationPart::Index)
                .filter_map(BloatRow::get_reindexed_bytes);
            let work = Work::for_table_copy(self.count_heap_pages(), self.get_row_count(), new_bytes)
                + index_sizes
                    .map(|bytes| Work::for_index_build(new_page_count / 2.0, self.get_row_count() / 2.0, bytes))
                    .sum();
            return Ok(Some(self.build_table_step(action, work)));
        }
        if self.is_worthwhile(remaining_bytes) {
            let size = format_size_rounded_down(remaining_bytes);
            let caveat = format!(
                "{size} are not reclaimed online: {obstacle}; for a rewrite, specify allow_exclusive_lock => true{}",
                self.describe_pg_repack()?
            );
            self.omissions.push(Omission { relation: self.table.oid(), caveat });
        }
        Ok(compaction)
    }

    /// The command of pg_repack, if it is installed and accepts the table.
    fn describe_pg_repack(&self) -> Result<String> {
        let sql = "SELECT current_database() FROM pg_extension, pg_class c WHERE extname = 'pg_repack' AND c.oid = $1::oid AND relkind = 'r' AND EXISTS (
                       SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
                          AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (indkey) AND NOT attnotnull))";
        let quote_for_shell = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        let database = spi::query_value::<String>(self.table.snapshot(), sql, &[self.table.oid().into()])?;
        Ok(database.map_or(String::new(), |database| {
            let (database, name) = (quote_for_shell(&database), quote_for_shell(&self.table.get_qualified_name()));
            format!(", or run: pg_repack --no-kill-backend --dbname={database} --table={name}")
        }))
    }

    fn plan_index_steps(&mut self) -> Result<Vec<PlannedStep>> {
        let mut steps = Vec::new();
        // An index has advice, its own or its table's, only if a rebuild would last.
        for row in self
            .rows
            .iter()
            .filter(|row| row.part == RelationPart::Index && row.status == ScanStatus::Ok && row.advice.is_some())
        {
            let mut action = bloat::build_reindex_action(self.table, &open_part(self.table, row)?, row);
            action.reclaimed_bytes = row.get_reindex_savings().unwrap_or(0).max(0) as u64;
            if !self.is_worthwhile(action.reclaimed_bytes) {
                continue;
            }
            if action.kind == ActionKind::Reindex && !self.options.allow_exclusive_lock {
                let size = format_size_rounded_down(action.reclaimed_bytes);
                let caveat = format!(
                    "only a locking REINDEX reclaims {size}: the index belongs to an exclusion constraint; specify allow_exclusive_lock => true"
                );
                self.omissions.push(Omission { relation: row.relation, caveat });
            } else {
                let work = Work::for_index_build(
                    self.count_heap_pages(),
                    self.get_row_count(),
                    row.get_reindexed_bytes().unwrap_or(0),
                );
                steps.push(PlannedStep::new(self.table.oid(), row.relation, action, work));
            }
        }
        Ok(steps)
    }
}
