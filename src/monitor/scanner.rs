//! Selects the tables that a bloat snapshot scans, and scans them: the changed ones, least recently scanned first.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use common::error::Result;
use common::ids::{BlockNumber, Oid};
use page::pages_to_bytes;
use stats::sampling::BlockSample;

use super::ProbeRunner;
use super::scan_result::{RelationMeasurement, RelationMetrics, SnapshotScanResult};
use crate::diagnostics::action;
use crate::diagnostics::bloat::{self, Advice, BloatRow, RelationEntry, RelationPart, SamplingOptions};
use crate::diagnostics::scan::targets::{self, ScanStatus};
use crate::diagnostics::toast::oids;
use crate::pg::buffer::reader::PageReader;
use crate::pg::buffer::throttle::ScanDeadline;
use crate::pg::catalog::relation::{Relation, RelationKind};
use crate::pg::catalog::{caches, syscache};
use crate::pg::executor::spi;
use crate::pg::server;
use crate::pg::xact::MvccSnapshot;
use crate::store::coverage::build_monitored_condition;
use crate::store::history::{self, ScanState};
use crate::store::storage::LIBRARY_VERSION;

/// A relation is scanned in full if that fits in the budget at 64 MB/s, and is sampled otherwise.
const PAGES_PER_SECOND: f64 = 8192.0;
/// A table's page limit is divided by this after its scan exceeds the budget, and multiplied by it after a short scan.
const PAGE_LIMIT_FACTOR: u32 = 4;
/// Storing the results takes about this multiple of the time to list the tables, which calibrates it to the host.
const STORE_COST_FACTOR: f64 = 2.5;
/// Each stored relation adds this multiple of the listing time per table.
const RELATION_STORE_COST_FACTOR: f64 = 1.5;

struct MonitoredTable {
    oid: Oid,
    signature: i64,
    last_scan: Option<ScanState>,
}

struct SnapshotScanner<'a> {
    probe_runner: &'a mut ProbeRunner,
    scan_deadline: ScanDeadline,
    budget: Duration,
    relation_store_time: Duration,
    scan_result: SnapshotScanResult,
}

/// Returns `None` if the query that lists the tables failed.
pub fn scan_database(
    snapshot: &MvccSnapshot,
    probe_runner: &mut ProbeRunner,
    last_scans: Vec<ScanState>,
    budget: Duration,
    deadline: Instant,
) -> Result<Option<SnapshotScanResult>> {
    let is_covered = build_monitored_condition(action::is_extension_database());
    let (tables_sql, parameters) = (
        format!(include_str!("tables.sql"), is_covered = is_covered),
        [server::get_database_oid().into(), LIBRARY_VERSION.into()],
    );
    let list_tables = || history::with_hash_joins(|| spi::query_tuples(snapshot, &tables_sql, &parameters));
    let start_time = Instant::now();
    let Some(signatures): Option<Vec<(Oid, i64)>> = probe_runner.run_probe(snapshot, "tables", list_tables)? else {
        return Ok(None);
    };
    let mut last_scans: HashMap<Oid, ScanState> =
        last_scans.into_iter().map(|state| (state.table_oid, state)).collect();
    let to_table = |(oid, signature)| MonitoredTable { oid, signature, last_scan: last_scans.remove(&oid) };
    let mut tables: Vec<MonitoredTable> = signatures.into_iter().map(to_table).collect();
    tables.sort_by_key(|table| table.last_scan.as_ref().map(|state| state.visited_in));
    caches::set_expected_relation_count(tables.len() * targets::RELATIONS_PER_TABLE);
    let scan_result =
        SnapshotScanResult { dropped_tables: last_scans.into_keys().collect(), ..SnapshotScanResult::default() };
    let scan_deadline = ScanDeadline::start(Some(deadline.saturating_duration_since(Instant::now())));
    let listing_time = start_time.elapsed();
    scan_deadline.reserve_time(listing_time.mul_f64(STORE_COST_FACTOR));
    let relation_store_time = listing_time.mul_f64(RELATION_STORE_COST_FACTOR / tables.len().max(1) as f64);
    // The listing has cached each table's statistics for the rest of this transaction.
    spi::execute(snapshot, "SELECT pg_stat_clear_snapshot()", &[])?;
    let mut scanner = SnapshotScanner { probe_runner, scan_deadline, budget, relation_store_time, scan_result };

    let (same_signature_tables, new_signature_tables): (Vec<_>, Vec<_>) = tables
        .iter()
        .partition(|table| table.last_scan.as_ref().and_then(|state| state.signature) == Some(table.signature));
    scanner.scan_tables(snapshot, &new_signature_tables)?;
    // Other backends flush their statistics up to a minute late, so use the remaining budget to compare page fingerprints.
    let mut changed_tables = Vec::new();
    for table in &same_signature_tables {
        let page_fingerprint =
            if scanner.scan_deadline.is_expired() { None } else { scanner.try_compute_fingerprint(snapshot, table)? };
        changed_tables.extend(
            page_fingerprint
                .filter(|&page_fingerprint| {
                    Some(page_fingerprint) != table.last_scan.as_ref().and_then(|state| state.page_fingerprint)
                })
                .map(|_| *table),
        );
    }
    scanner.scan_tables(snapshot, &changed_tables)?;
    Ok(Some(SnapshotScanResult {
        unchanged_count: same_signature_tables.len() - changed_tables.len(),
        ..scanner.scan_result
    }))
}

/// Hashes the block count, the number of dropped columns, and the headers of the first, middle and last pages.
fn compute_page_fingerprint(table: &Relation) -> Result<i64> {
    let (mut hasher, block_count) = (DefaultHasher::new(), table.block_count());
    (block_count, table.get_columns().iter().filter(|column| column.is_dropped).count()).hash(&mut hasher);
    if table.kind() == RelationKind::Heap && block_count > 0 {
        let reader = PageReader::new(table);
        for block_number in [0, block_count / 2, block_count - 1] {
            reader.read_page(BlockNumber(block_number), |page| Ok(page.header().to_vec()))?.hash(&mut hasher);
        }
    }
    Ok(hasher.finish() as i64)
}

impl SnapshotScanner<'_> {
    fn try_compute_fingerprint(&mut self, snapshot: &MvccSnapshot, table: &MonitoredTable) -> Result<Option<i64>> {
        Ok(self
            .probe_runner
            .run_probe(snapshot, format_args!("table {}", table.oid), || {
                targets::try_scan_relation(snapshot, table.oid, compute_page_fingerprint)
            })?
            .and_then(Result::ok))
    }

    fn scan_tables(&mut self, snapshot: &MvccSnapshot, tables: &[&MonitoredTable]) -> Result<()> {
        let oids: Vec<Oid> = tables.iter().map(|table| table.oid).collect();
        let list_relations =
            || if oids.is_empty() { Ok(Vec::new()) } else { bloat::list_table_relations(snapshot, &oids) };
        let Some(relations) = self.probe_runner.run_probe(snapshot, "relations", list_relations)? else {
            self.scan_result.pending_count += tables.len();
            return Ok(());
        };
        let table_relations: HashMap<Oid, &[RelationEntry]> = relations
            .chunk_by(|left, right| left.table == right.table)
            .map(|table_relations| (table_relations[0].table, table_relations))
            .collect();
        let get_relations = |table: &MonitoredTable| table_relations.get(&table.oid).copied().unwrap_or_default();
        // Marking a table as over_budget costs as much as storing it, and is limited to a quarter of the budget.
        let stored_count: usize =
            tables.iter().filter(|table| table.last_scan.is_some()).map(|table| get_relations(table).len()).sum();
        let marking_time = self.relation_store_time * stored_count as u32;
        let marks_unreached = marking_time <= self.budget / 4;
        if marks_unreached {
            self.scan_deadline.reserve_time(marking_time);
        }
        for table in tables {
            let table_relations = get_relations(table);
            if self.scan_deadline.is_expired() {
                self.scan_result.pending_count += 1;
                if marks_unreached {
                    self.scan_result.unreached_tables.push(table.oid);
                }
            } else {
                self.scan_table(snapshot, table, table_relations)?;
                if !(table.last_scan.is_some() && marks_unreached) {
                    self.scan_deadline.reserve_time(self.relation_store_time * table_relations.len() as u32);
                }
            }
        }
        Ok(())
    }

    fn scan_table(
        &mut self,
        snapshot: &MvccSnapshot,
        table: &MonitoredTable,
        relations: &[RelationEntry],
    ) -> Result<()> {
        let default_page_limit = (self.budget.as_secs_f64() * PAGES_PER_SECOND) as u32;
        let current_page_limit = (table.last_scan.as_ref().and_then(|state| state.page_limit))
            .map_or(default_page_limit, |current_page_limit| current_page_limit.min(default_page_limit))
            .max(BlockSample::MIN_PAGES);
        let (start_time, page_fingerprint) = (Instant::now(), self.try_compute_fingerprint(snapshot, table)?);
        let Some(measurements) = self.probe_runner.run_probe(snapshot, format_args!("table {}", table.oid), || {
            measure_relations(
                snapshot,
                relations,
                SamplingOptions::new(None, None)?.with_page_limit(current_page_limit),
                &self.scan_deadline,
            )
        })?
        else {
            self.scan_result.pending_count += 1;
            return Ok(());
        };
        let has_status = |status: ScanStatus| measurements.iter().any(|measurement| measurement.status == status);
        if has_status(ScanStatus::Error) {
            self.probe_runner
                .record_failure(&format!("{} could not be scanned", syscache::get_qualified_name(snapshot, table.oid)));
        }
        let is_complete = !has_status(ScanStatus::OverBudget) && !has_status(ScanStatus::Locked);
        // Recently dead tuples become removable without a write, and corruption may be repaired, so such a table is rescanned.
        let is_cacheable = is_complete
            && !has_status(ScanStatus::Damaged)
            && !has_status(ScanStatus::Error)
            && !measurements.iter().any(RelationMeasurement::has_recently_dead_tuples);
        let budget_fraction = start_time.elapsed().div_duration_f64(self.budget);
        let page_limit = if is_complete {
            let factor = if budget_fraction * f64::from(2 * PAGE_LIMIT_FACTOR) < 1.0 { PAGE_LIMIT_FACTOR } else { 1 };
            Some(current_page_limit.saturating_mul(factor))
                .filter(|&current_page_limit| current_page_limit < default_page_limit)
        } else {
            // A table that alone used most of the budget moves to the end of the queue, with a lower page limit. Others keep
            // their queue position.
            (has_status(ScanStatus::OverBudget) && budget_fraction > 0.5)
                .then_some(current_page_limit / PAGE_LIMIT_FACTOR)
        };
        if is_complete || page_limit.is_some() {
            let signature = is_cacheable.then_some(table.signature);
            self.scan_result.scan_states.push(ScanState {
                table_oid: table.oid,
                visited_in: 0,
                signature,
                page_fingerprint,
                page_limit,
            });
        }
        *if is_complete { &mut self.scan_result.scanned_count } else { &mut self.scan_result.pending_count } += 1;
        self.scan_result.measurements.extend(measurements);
        Ok(())
    }
}

fn measure_relations(
    snapshot: &MvccSnapshot,
    relations: &[RelationEntry],
    sampling: SamplingOptions,
    scan_deadline: &ScanDeadline,
) -> Result<Vec<RelationMeasurement>> {
    let rows = bloat::estimate_bloat(snapshot, relations, sampling, 0, scan_deadline)?;
    let toast_index = rows.iter().find(|row| row.part == RelationPart::ToastIndex && row.status == ScanStatus::Ok);
    let estimate_toast_oid_count = |index: &Relation| oids::estimate_toast_oids(index, sampling.choose_sample(index));
    let toast_oid_count = toast_index
        .map(|row| targets::try_scan_table_part(snapshot, row.table_name, row.relation, estimate_toast_oid_count));
    let toast_oid_count = toast_oid_count.transpose()?.and_then(Result::ok);
    let to_measurement = |row: BloatRow| RelationMeasurement {
        relid: row.relation,
        status: row.status,
        metrics: row.size_bytes.map(|size_bytes| RelationMetrics {
            method: row.method,
            size_bytes,
            reclaimable_bytes: row.reclaimable_bytes,
            held_bytes: row.held_bytes,
            failed_insert_bytes: row.failed_insert_bytes,
            items: if row.part == RelationPart::Toast { toast_oid_count } else { row.row_count },
            truncatable_bytes: row.truncatable_pages.map(pages_to_bytes),
            cause: row.cause,
            advice: row.advice.as_ref().map(Advice::to_string),
            held_xid: row.held_xid,
            filenode: row.filenode,
        }),
    };
    Ok(rows.into_iter().map(to_measurement).collect())
}
