//! The causes in the application's updates: indexed columns, full pages and rewritten TOAST values.

use std::collections::BTreeMap;

use super::fillfactor::FillfactorPlan;
use super::finding::{Finding, RootCause};
use super::profile::{MIN_CAUSE_FRACTION, TableProfile, format_count, format_percent, format_size, get_size_bytes};
use super::update_sample::SampledUpdate;
use crate::pg::catalog::syscache;
use crate::pg::quote_identifier;

/// With fewer observed updates, a kind of update counts only if its dead tuples are `MIN_DEAD_FRACTION` of the rows.
const MIN_OBSERVED_UPDATES: f64 = 10.0;
const MIN_DEAD_FRACTION: f64 = 0.05;

/// Numbers of updates, scaled to the table.
#[derive(Clone, Copy, Default)]
pub struct UpdateTotal {
    pub count: f64,
    pub observed_count: f64,
    /// Of the TOAST values that they replaced.
    pub toast_bytes: f64,
    pub observed_toast_bytes: f64,
}

impl UpdateTotal {
    fn add_update(&mut self, update: &SampledUpdate, weight: f64, toast_bytes: u32) {
        let observed_weight = if update.is_observed { weight } else { 0.0 };
        self.count += weight;
        self.observed_count += observed_weight;
        self.toast_bytes += weight * f64::from(toast_bytes);
        self.observed_toast_bytes += observed_weight * f64::from(toast_bytes);
    }
}

/// The sampled updates by kind.
#[derive(Default)]
pub struct UpdateKinds {
    all: UpdateTotal,
    /// Those that change an indexed column.
    pub indexed: UpdateTotal,
    by_indexed_column: BTreeMap<usize, UpdateTotal>,
    /// The others, on pages whose free space this call has not affected.
    unindexed: UpdateTotal,
    /// Those of `unindexed` that are not HOT.
    pub full_page: UpdateTotal,
    pub toast: UpdateTotal,
    by_toasted_column: BTreeMap<usize, UpdateTotal>,
}

impl UpdateKinds {
    pub fn new(profile: &TableProfile<'_>) -> Self {
        let (mut kinds, weight) = (Self::default(), profile.counts.scale * profile.updates.stride);
        for update in &profile.updates.updates {
            kinds.all.add_update(update, weight, 0);
            for &(column_index, toast_bytes) in &update.changes {
                if !update.is_hot && !profile.column_indexes[column_index].is_empty() {
                    kinds.by_indexed_column.entry(column_index).or_default().add_update(update, weight, 0);
                }
                if toast_bytes > 0 {
                    kinds.by_toasted_column.entry(column_index).or_default().add_update(update, weight, toast_bytes);
                    kinds.toast.add_update(update, weight, toast_bytes);
                }
            }
            if changes_indexed_column(profile, update) {
                kinds.indexed.add_update(update, weight, 0);
            } else if update.had_normal_space {
                kinds.unindexed.add_update(update, weight, 0);
                if !update.is_hot {
                    kinds.full_page.add_update(update, weight, 0);
                }
            }
        }
        kinds
    }

    /// The fraction of the updates in `whole` that are in `part`, if they are enough to be a cause. Pruning has removed
    /// most earlier HOT updates, so the observed ones are preferred.
    fn get_fraction(profile: &TableProfile<'_>, part: UpdateTotal, whole: UpdateTotal) -> Option<f64> {
        let fraction = if part.observed_count >= MIN_OBSERVED_UPDATES {
            part.observed_count / whole.observed_count
        } else if part.count > 0.0 && part.count >= MIN_DEAD_FRACTION * profile.get_row_count() {
            part.count / whole.count
        } else {
            0.0
        };
        Some(fraction).filter(|&fraction| fraction >= MIN_CAUSE_FRACTION)
    }

    /// `bytes_per_tuple` is the share of the bloat that one dead tuple explains.
    pub fn find_indexed_columns(&self, profile: &TableProfile<'_>, bytes_per_tuple: f64) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (&column_index, &total) in &self.by_indexed_column {
            let Some(fraction) = Self::get_fraction(profile, total, self.all) else { continue };
            let column = quote_identifier(&profile.table.get_column_name(column_index));
            let get_name = |&index| syscache::get_qualified_name(profile.table.snapshot(), index);
            let index_names: Vec<String> = profile.column_indexes[column_index].iter().map(get_name).collect();
            let evidence = format!(
                "{} of the updates{} change the column {column}, which is in the index {}, so they cannot be HOT: each leaves a dead \
                 tuple in the heap and in every index",
                format_percent(fraction),
                profile.format_rate(total.observed_count),
                index_names.join(" and ")
            );
            let finding =
                Finding::new(RootCause::IndexedColumnUpdates, column, total.count * bytes_per_tuple, evidence);
            let changes_column =
                |update: &SampledUpdate, column: usize| update.changes.iter().any(|&(changed, _)| changed == column);
            let updates: Vec<_> = profile
                .updates
                .updates
                .iter()
                .filter(|update| !update.is_hot && changes_column(update, column_index))
                .collect();
            // The indexes of every column that most of these updates change would have to be dropped.
            let is_mostly_changed = |&column: &usize| {
                2 * updates.iter().filter(|update| changes_column(update, column)).count() > updates.len()
            };
            let indexes = self
                .by_indexed_column
                .keys()
                .copied()
                .filter(is_mostly_changed)
                .flat_map(|column| profile.column_indexes[column].clone())
                .collect();
            let (moved, stayed): (Vec<_>, Vec<_>) = updates
                .iter()
                .copied()
                .filter(|update| update.had_normal_space)
                .partition(|update| update.has_left_page);
            let remedy = FillfactorPlan::new(profile, &moved)
                .filter(|_| moved.len() > stayed.len())
                .and_then(|plan| plan.build_remedy(profile));
            findings.push(Finding { indexes, remedy, ..finding });
        }
        findings
    }

    pub fn find_full_pages(&self, profile: &TableProfile<'_>, bytes_per_tuple: f64) -> Option<Finding> {
        let fraction = Self::get_fraction(profile, self.full_page, self.unindexed)?;
        let is_full_page = |update: &&SampledUpdate| {
            update.had_normal_space && !update.is_hot && !changes_indexed_column(profile, update)
        };
        let updates: Vec<&SampledUpdate> = profile.updates.updates.iter().filter(is_full_page).collect();
        let plan = FillfactorPlan::new(profile, &updates)?;
        let mut evidence = format!(
            "{} of the updates{} that change no indexed column are not HOT, because their page has no room for a new version of {}; \
             one transaction updates up to {} of a page's rows, and the fillfactor is {}",
            format_percent(fraction),
            profile.format_rate(profile.counts.observed_updates.count),
            format_size(plan.tuple_bytes as f64),
            format_percent(plan.batch_fraction),
            plan.current_fillfactor
        );
        let is_one_time = self.all.observed_count == 0.0
            && updates.iter().all(|update| update.updater == updates[0].updater)
            && profile.statistics.update_count < 1.5 * self.all.count;
        let remedy = plan.build_remedy(profile).filter(|_| !is_one_time);
        evidence += &match plan.fillfactor {
            _ if is_one_time => "; only one transaction has updated the table; if that repeats, the application should commit small batches, and vacuum between them".to_owned(),
            Some(fillfactor) if remedy.is_some() => format!(
                "; at {fillfactor}, the same rows take {} more heap space, permanently",
                format_percent(plan.current_fillfactor as f64 / fillfactor as f64 - 1.0)
            ),
            Some(_) => "; that suffices for pages filled since it was set: rebuild the table, or update fewer rows in each transaction".to_owned(),
            None => "; no page can hold two versions, so the application must move the updated columns to a narrower table".to_owned(),
        };
        let finding = Finding::new(
            RootCause::FullPageUpdates,
            "fillfactor".to_owned(),
            self.full_page.count * bytes_per_tuple,
            evidence,
        );
        Some(Finding { recurs: Some(!is_one_time), remedy, ..finding })
    }

    pub fn find_toast_rewrites(&self, profile: &TableProfile<'_>, bloat_bytes: f64) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (&column_index, total) in &self.by_toasted_column {
            let share = total.toast_bytes / self.toast.toast_bytes;
            if share >= MIN_CAUSE_FRACTION {
                let column = quote_identifier(&profile.table.get_column_name(column_index));
                let evidence = format!(
                    "{} of the updates{} write a new TOAST value for {column}, {} on average, and leave the whole old value dead in a TOAST \
                     relation of {}; the application must leave an unchanged value out of SET, and keep the parts that change often in \
                     columns of their own",
                    format_percent(total.count / self.all.count),
                    profile.format_rate(total.observed_count),
                    format_size(total.toast_bytes / total.count),
                    format_size(profile.get_toast().map_or(0.0, get_size_bytes))
                );
                findings.push(Finding::new(RootCause::ToastRewrites, column, share * bloat_bytes, evidence));
            }
        }
        findings
    }
}

fn changes_indexed_column(profile: &TableProfile<'_>, update: &SampledUpdate) -> bool {
    !update.is_hot && update.changes.iter().any(|&(column_index, _)| !profile.column_indexes[column_index].is_empty())
}

/// For a bloated table whose old versions are gone. Its counters tell only that updates were the source.
pub fn describe_unseen_updates(profile: &TableProfile<'_>, bloat_bytes: f64) -> Finding {
    let statistics = profile.statistics;
    let evidence = format!(
        "{} are reclaimable; since the statistics were reset, {} rows were updated, {} of them HOT, and {} deleted, but their old \
         versions are gone: call it on the primary, with an observe above 0, while the workload runs",
        format_size(bloat_bytes),
        format_count(statistics.update_count),
        format_count(statistics.hot_update_count),
        format_count(statistics.delete_count)
    );
    Finding { cause: None, recurs: None, ..Finding::new(RootCause::SteadyState, None, bloat_bytes, evidence) }
}
