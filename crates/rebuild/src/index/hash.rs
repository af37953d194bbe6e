//! Estimates a hash index: buckets sized for the table's row count, plus overflow pages for full buckets.

use common::error::Result;
use page::{PAGE_SIZE, Page, Tid, read_u16, read_u32};
use stats::sampling::Estimate;

use super::model::{IndexModel, IndexModelInput, iter_normal_items};

const INDEX_ITEM_BYTES: usize = 20;
const ENTRIES_PER_PAGE: f64 = 407.0;
const OVERFLOW_OR_BUCKET: u16 = 3;
/// Bounds memory use. With more buckets, only the first ones are tracked.
const MAX_TRACKED_BUCKETS: usize = 1 << 16;

pub(super) fn create_model(input: IndexModelInput<'_>) -> Box<dyn IndexModel + '_> {
    Box::new(HashModel::new(input))
}

/// Estimates the output of `hashbuild` (hash.c).
struct HashModel<'a> {
    input: IndexModelInput<'a>,
    bucket_count: usize,
    bucket_entry_counts: Vec<f32>,
    entry_count: f64,
    overflow_entry_count: f64,
}

impl<'a> HashModel<'a> {
    /// Chooses the bucket count as `_hash_init_metabuffer` (hashpage.c) does.
    fn new(input: IndexModelInput<'a>) -> Self {
        let entries_per_bucket = (PAGE_SIZE * input.storage_parameter.unwrap_or(75) / 100 / INDEX_ITEM_BYTES).max(10);
        let min_bucket_count = (input.row_count as usize / entries_per_bucket).max(2);
        // The bucket count doubles up to 512, and then grows in four splitpoint phases per doubling.
        let next_power_of_two = min_bucket_count.next_power_of_two();
        let bucket_count = if next_power_of_two <= 512 {
            next_power_of_two
        } else {
            min_bucket_count.next_multiple_of(next_power_of_two / 8)
        };
        Self {
            input,
            bucket_count,
            bucket_entry_counts: vec![0.0; bucket_count.min(MAX_TRACKED_BUCKETS)],
            entry_count: 0.0,
            overflow_entry_count: 0.0,
        }
    }
}

impl IndexModel for HashModel<'_> {
    fn add_page(&mut self, page: Page<'_>) -> Result<()> {
        let page_type = read_u16(page.special(), 12) & OVERFLOW_OR_BUCKET;
        let high_mask = self.bucket_count.next_power_of_two() - 1;
        for item in iter_normal_items(page).filter(|_| page_type != 0) {
            let item = item?;
            let (retained_count, hash_code) =
                (self.input.retention.count_for_tid(Tid::read_from(item, 0)), read_u32(item, 8) as usize);
            // _hash_hashkey2bucket (hashutil.c)
            let bucket = if hash_code & high_mask < self.bucket_count {
                hash_code & high_mask
            } else {
                hash_code & high_mask >> 1
            };
            if let Some(count) = self.bucket_entry_counts.get_mut(bucket) {
                *count += retained_count as f32;
            }
            self.entry_count += retained_count;
            self.overflow_entry_count += if page_type == 1 { retained_count } else { 0.0 };
        }
        Ok(())
    }

    fn estimate_pages(&self) -> Estimate {
        let (bucket_count, full_page_count) =
            (self.bucket_count as f64, self.entry_count * self.input.scale_factor / ENTRIES_PER_PAGE);
        let overflow_page_count = if self.input.scale_factor == 1.0 {
            let tracked_overflow_pages: f64 = self
                .bucket_entry_counts
                .iter()
                .map(|&count| ((f64::from(count) / ENTRIES_PER_PAGE).ceil() - 1.0).max(0.0))
                .sum();
            tracked_overflow_pages * bucket_count / self.bucket_entry_counts.len() as f64
        } else {
            self.overflow_entry_count * self.input.scale_factor / ENTRIES_PER_PAGE
        };
        // A build sizes its buckets from the planner's row estimate, which may be off by one splitpoint.
        Estimate {
            value: bucket_count + overflow_page_count,
            low: (bucket_count / 2.0).max(2.0),
            high: 2.0 * bucket_count + full_page_count,
        }
        .add_constant(2.0)
    }
}
