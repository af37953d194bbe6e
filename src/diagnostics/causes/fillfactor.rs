//! The fillfactor at which a table's updates find room on their own page.

use page::heap::USABLE_BYTES;
use page::{LINE_POINTER_SIZE, max_align};

use super::finding::Remedy;
use super::profile::TableProfile;
use super::update_sample::SampledUpdate;

/// A page must hold the versions written within this time, before they can be pruned.
const PRUNE_DELAY_SECONDS: f64 = 1.0;
const FILLFACTOR_STEP: f64 = 5.0;
const MIN_FILLFACTOR: f64 = 10.0;

pub struct FillfactorPlan {
    pub tuple_bytes: usize,
    /// The 90th percentile of the fraction of a page's rows that one transaction updates.
    pub batch_fraction: f64,
    pub current_fillfactor: usize,
    /// `None` if no page can hold two versions.
    pub fillfactor: Option<usize>,
}

impl FillfactorPlan {
    /// `updates` are those that found no room. `None` if there is none.
    pub fn new(profile: &TableProfile<'_>, updates: &[&SampledUpdate]) -> Option<Self> {
        let tuple_bytes = updates.iter().map(|update| update.tuple_bytes).sum::<usize>().checked_div(updates.len())?;
        let mut page_fractions: Vec<f64> = updates.iter().map(|update| update.page_fraction).collect();
        page_fractions.sort_by(f64::total_cmp);
        let batch_fraction = page_fractions[page_fractions.len() * 9 / 10];
        let update_rate = profile.observation.compute_rate(profile.counts.observed_updates.count).unwrap_or(0.0);
        let rate_fraction = update_rate * PRUNE_DELAY_SECONDS / profile.get_row_count().max(1.0);
        Some(Self {
            tuple_bytes,
            batch_fraction,
            current_fillfactor: profile.table.get_heap_descriptor()?.fillfactor,
            fillfactor: compute_fillfactor(tuple_bytes, batch_fraction.max(rate_fraction)),
        })
    }

    /// `None` unless a lower fillfactor helps.
    pub fn build_remedy(&self, profile: &TableProfile<'_>) -> Option<Remedy> {
        let fillfactor = self.fillfactor.filter(|&fillfactor| fillfactor < self.current_fillfactor)?;
        let comment = "takes SHARE UPDATE EXCLUSIVE; it reserves the rest of each page for HOT updates, which enlarges the heap: \
                       in pages that are filled from now on, and in all after a rebuild";
        Some(Remedy::set_options(&profile.table.get_qualified_name(), &format!("fillfactor = {fillfactor}"), comment))
    }
}

/// The highest fillfactor at which a page has room for a new version of `updated_fraction` of its rows, and of one at least.
fn compute_fillfactor(tuple_bytes: usize, updated_fraction: f64) -> Option<usize> {
    let versions_per_page = (USABLE_BYTES / (max_align(tuple_bytes) + LINE_POINTER_SIZE)) as f64;
    // A pruned HOT chain keeps its first line pointer, for which one more version's space is reserved.
    let row_count = ((versions_per_page - 1.0) / (1.0 + updated_fraction.min(1.0))).floor().max(1.0);
    let fillfactor = (100.0 * row_count / versions_per_page / FILLFACTOR_STEP).floor() * FILLFACTOR_STEP;
    (versions_per_page >= 2.0).then_some(fillfactor.max(MIN_FILLFACTOR) as usize)
}
