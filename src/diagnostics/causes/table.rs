//! Divides one table's bloat among its causes.

use common::error::Result;
use rebuild::toast::simulator::TOAST_TUPLE_THRESHOLD;

use super::autovacuum::VacuumTarget;
use super::churn::{self, StatementCalls};
use super::discarded_data;
use super::finding::{Finding, Remedy, RootCause};
use super::profile::{
    MIN_CAUSE_FRACTION, TableProfile, format_size, get_reclaimable_bytes, get_size_bytes, is_significant,
};
use super::updates::{self, UpdateKinds};
use crate::diagnostics::bloat::{BloatRow, RelationPart};
use crate::diagnostics::horizon::{self, HorizonHolder};

const MAX_HOLDERS: usize = 5;
/// A younger statement is a cause only if it already retained `MIN_STATEMENT_HELD_BYTES` before the observation.
const MIN_STATEMENT_SECONDS: i64 = 60;
const MIN_STATEMENT_HELD_BYTES: i64 = 1 << 20;
/// With this many observed updates and deletes that are no cause, earlier bloat is not growing.
const MIN_OBSERVED_WRITES: f64 = 10.0;

/// What was read at the start of the observation, besides the tables' statistics.
#[derive(Default)]
pub struct Baseline {
    pub holder_labels: Vec<String>,
    pub statement_calls: Option<Vec<StatementCalls>>,
}

/// A holder counts if it has lasted through the observation.
fn find_horizon_holders(profile: &TableProfile<'_>, kinds: &UpdateKinds, baseline: &Baseline) -> Result<Vec<Finding>> {
    let counts = &profile.counts;
    let get_held_bytes = |row: &BloatRow| {
        row.held_bytes.unwrap_or(0) as f64
            + match row.part {
                RelationPart::Heap => counts.observed_updates.bytes + counts.observed_deletes.bytes,
                RelationPart::Toast => kinds.toast.observed_toast_bytes,
                _ => 0.0,
            }
    };
    if baseline.holder_labels.is_empty() || !profile.rows.iter().any(|row| is_significant(get_held_bytes(row), row)) {
        return Ok(Vec::new());
    }
    let held_bytes: f64 = profile.rows.iter().map(get_held_bytes).sum();
    let held_xid = profile.rows.iter().find_map(|row| row.held_xid);
    let mut holders = horizon::list_table_holders(profile.table)?;
    holders.retain(|holder| {
        baseline.holder_labels.contains(&holder.format_label()) && !profile.observation.includes(holder.xid)
    });
    let has_held_earlier =
        profile.rows.iter().filter_map(|row| row.held_bytes).sum::<i64>() >= MIN_STATEMENT_HELD_BYTES;
    holders.retain(|holder| {
        has_held_earlier || !holder.may_be_executing() || holder.get_age_seconds() >= Some(MIN_STATEMENT_SECONDS)
    });
    let retains_most = |&(index, holder): &(usize, &HorizonHolder)| {
        index == 0 || held_xid.is_some_and(|xid| !xid.precedes(holder.xid))
    };
    let to_finding = |(_, holder): (usize, &HorizonHolder)| {
        let mut evidence = format!(
            "{} are dead but not yet removable, because {} holds back the xmin horizon by {} transactions",
            format_size(held_bytes),
            holder.format_label(),
            holder.xid_age
        );
        if let Some(seconds) = holder.get_age_seconds() {
            evidence += &format!(", for {seconds} s");
        }
        for (label, column) in
            [("role", "role_name"), ("application", "application_name"), ("state", "state"), ("query", "query")]
        {
            if let Some(text) = holder.get_text(column) {
                evidence += &format!("; {label}: {text}");
            }
        }
        if !holder.can_be_ended() {
            evidence += &format!(" {}", holder.remedy);
        }
        let remedy = holder.can_be_ended().then(|| Remedy::from_statement(holder.remedy.clone()));
        Finding::new(RootCause::XminHorizon, holder.format_label(), held_bytes, evidence).with_remedy(remedy)
    };
    Ok(holders.iter().enumerate().filter(retains_most).take(MAX_HOLDERS).map(to_finding).collect())
}

fn build_toast_target<'a>(
    profile: &'a TableProfile<'a>,
    kinds: &UpdateKinds,
    bloat_bytes: f64,
) -> Option<VacuumTarget<'a>> {
    let (toast, statistics, chunk_bytes) =
        (profile.get_toast()?, profile.toast_statistics?, TOAST_TUPLE_THRESHOLD as f64);
    let live_bytes = get_size_bytes(toast) - toast.get_bloat_bytes()? as f64;
    Some(VacuumTarget {
        profile,
        statistics,
        is_toast: true,
        live_count: statistics.estimated_rows.max(live_bytes / chunk_bytes),
        dead_count: statistics.dead_count.max(toast.details.dead_bytes as f64 / chunk_bytes),
        observed_dead_count: kinds.toast.observed_toast_bytes / chunk_bytes,
        tuple_bytes: chunk_bytes,
        unvacuumed_bytes: get_size_bytes(toast),
        index_bytes: profile.rows.iter().filter(|row| row.part == RelationPart::ToastIndex).map(get_size_bytes).sum(),
        bloat_bytes,
    })
}

pub fn find_table_causes(profile: &TableProfile<'_>, baseline: &Baseline) -> Result<Vec<Finding>> {
    let (heap, counts, kinds) = (profile.get_heap(), &profile.counts, UpdateKinds::new(profile));
    let mut findings = find_horizon_holders(profile, &kinds, baseline)?;
    // What dies under a holder is attributed to the holder.
    let observed_weight = if findings.is_empty() { 1.0 } else { 0.0 };
    let observed_dead_count = counts.observed_deletes.count
        + counts.observed_aborts.count
        + kinds.indexed.observed_count
        + kinds.full_page.observed_count;
    let observed_bytes = observed_dead_count * profile.get_row_bytes();
    let get_own_bytes =
        |row: &BloatRow| (get_reclaimable_bytes(row) - row.details.dropped_column_bytes as f64).max(0.0);
    let heap_bytes = get_own_bytes(heap) + observed_weight * observed_bytes + profile.get_index_reclaimable_bytes();
    let toast_bytes =
        profile.get_toast().map_or(0.0, get_own_bytes) + observed_weight * kinds.toast.observed_toast_bytes;
    let get_held_bytes = |row: &BloatRow| row.held_bytes.unwrap_or(0) as f64;
    let is_heap_bloated = is_significant(get_own_bytes(heap) + get_held_bytes(heap) + observed_bytes, heap)
        || profile.get_index_reclaimable_bytes() > 0.0;
    let is_toast_bloated = profile.get_toast().is_some_and(|toast| {
        is_significant(get_own_bytes(toast) + get_held_bytes(toast) + kinds.toast.observed_toast_bytes, toast)
    });
    let mut heap_target = VacuumTarget {
        profile,
        statistics: profile.statistics,
        is_toast: false,
        live_count: profile.get_row_count(),
        dead_count: counts.dead_count,
        observed_dead_count,
        tuple_bytes: profile.get_row_bytes(),
        unvacuumed_bytes: page::pages_to_bytes(counts.unvacuumed_page_count) as f64,
        index_bytes: profile.iter_indexes().map(get_size_bytes).sum(),
        bloat_bytes: heap_bytes,
    };
    let normal_dead_count = heap_target.estimate_normal_dead_count();

    // The share of the bloat that is not attributed to autovacuum.
    let mut own_cause_fraction = 0.0;
    let total_bytes = heap_bytes + toast_bytes;
    if profile.table.is_catalog() {
        if is_heap_bloated || is_toast_bloated || observed_dead_count >= 100.0 {
            let bloat_bytes = total_bytes.max(get_held_bytes(heap));
            findings.extend(churn::find_churn(profile, baseline.statement_calls.as_deref(), bloat_bytes)?);
        }
    } else {
        findings.extend(discarded_data::find_dropped_columns(profile)?);
        if let Some(finding) = discarded_data::find_failed_inserts(profile)? {
            own_cause_fraction += finding.explained_bytes as f64 / total_bytes.max(1.0);
            findings.push(finding);
        }
        if (is_heap_bloated || is_toast_bloated)
            && let Some((finding, is_single)) =
                discarded_data::find_bulk_delete(profile, total_bytes, normal_dead_count)
        {
            own_cause_fraction += if is_single { finding.explained_bytes as f64 / total_bytes.max(1.0) } else { 0.0 };
            findings.push(finding);
        }
        if is_heap_bloated {
            let seen_dead_count =
                counts.deleted.count + counts.aborted_inserts.count + kinds.indexed.count + kinds.full_page.count;
            let bytes_per_tuple = heap_bytes / seen_dead_count.max(1.0);
            let update_findings = kinds
                .find_indexed_columns(profile, bytes_per_tuple)
                .into_iter()
                .chain(kinds.find_full_pages(profile, bytes_per_tuple));
            findings.extend(
                update_findings.filter(|finding| finding.explained_bytes as f64 >= MIN_CAUSE_FRACTION * heap_bytes),
            );
        }
        if is_toast_bloated {
            findings.extend(kinds.find_toast_rewrites(profile, toast_bytes));
        }
    }

    // A cause with no bytes of its own would be filtered out by `MIN_BLOAT_BYTES`, so autovacuum keeps a part.
    let vacuum_fraction = (1.0 - own_cause_fraction).max(MIN_CAUSE_FRACTION);
    heap_target.bloat_bytes *= vacuum_fraction;
    let blocker = profile.observation.blockers.get(&profile.table.oid());
    let mut vacuum_findings = if is_heap_bloated { heap_target.find_causes(blocker) } else { Vec::new() };
    if let Some(toast_target) =
        build_toast_target(profile, &kinds, toast_bytes * vacuum_fraction).filter(|_| is_toast_bloated)
    {
        for finding in toast_target.find_causes(None) {
            match vacuum_findings.iter_mut().find(|other| other.object == finding.object) {
                Some(other) => other.explained_bytes += finding.explained_bytes,
                None => vacuum_findings.push(finding),
            }
        }
    }
    findings.extend(vacuum_findings);

    let is_in_use = (observed_dead_count > 0.0
        || kinds.toast.observed_count > 0.0
        || profile.statistics.update_count + profile.statistics.delete_count > 0.0)
        && get_own_bytes(heap) <= 2.0 * normal_dead_count * profile.get_row_bytes()
        && !is_toast_bloated;
    let is_stable = counts.observed_updates.count + counts.observed_deletes.count >= MIN_OBSERVED_WRITES;
    if findings.is_empty() && (is_heap_bloated || is_toast_bloated) && !is_in_use && !is_stable {
        findings.push(updates::describe_unseen_updates(profile, total_bytes));
    }
    Ok(findings)
}
