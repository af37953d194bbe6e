//! Chooses between a full scan and a block sample.

use common::error::Result;
use page::PAGE_SIZE;
use stats::sampling::BlockSample;

use crate::diagnostics::check_sample_fraction;
use crate::pg::catalog::relation::Relation;
use crate::pg::server;
use crate::pg::utils::guc;

/// Without a `sample` argument, a relation up to 1 GiB is read in full, and a larger one is sampled with `DEFAULT_SAMPLE_PAGES`.
const MAX_EXACT_PAGES: u32 = (1 << 30) / PAGE_SIZE as u32;
const DEFAULT_SAMPLE_PAGES: u32 = 8192;

/// How much of each relation to read.
#[derive(Clone, Copy)]
pub struct SamplingOptions {
    /// `None` samples only large relations.
    fraction: Option<f64>,
    max_exact_pages: u32,
    seed: u64,
    pub(super) memory_bytes: usize,
}

impl SamplingOptions {
    pub fn new(fraction: Option<f64>, seed: Option<i64>) -> Result<Self> {
        Ok(Self {
            fraction: fraction.map(check_sample_fraction).transpose()?,
            max_exact_pages: MAX_EXACT_PAGES,
            seed: seed.unwrap_or_else(server::get_current_timestamp) as u64,
            memory_bytes: guc::get_maintenance_memory(),
        })
    }

    /// Reads at most `max_pages` pages of any relation.
    pub fn with_page_limit(self, max_pages: u32) -> Self {
        Self { fraction: None, max_exact_pages: max_pages, ..self }
    }

    /// Reads `fraction` of every relation, unless a fraction is already set.
    pub(super) fn with_default_fraction(self, fraction: f64) -> Self {
        Self { fraction: self.fraction.or(Some(fraction)), ..self }
    }

    pub fn choose_sample(self, relation: &Relation) -> BlockSample {
        let page_count = relation.block_count();
        let sample_pages = f64::from(self.max_exact_pages.min(DEFAULT_SAMPLE_PAGES));
        let default_fraction =
            if page_count <= self.max_exact_pages { 1.0 } else { sample_pages / f64::from(page_count) };
        BlockSample::new(page_count, self.fraction.unwrap_or(default_fraction), self.seed)
    }
}
