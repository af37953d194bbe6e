//! Runs the server's compression on the values that a table rewrite would compress.

use common::error::Result;
use page::columns::{ColumnDescriptor, Varlena};
use rebuild::toast::simulator::Compressor;

use crate::pg::buffer::detoast::Detoaster;
use crate::pg::catalog::relation::Relation;

/// An uncompressed external value has nearly always failed to compress before, and detoasting it is slow. After n
/// consecutive incompressible values, the next n / 128 are assumed incompressible, which keeps the error below 1%.
const SKIP_RATIO: u64 = 128;
/// Compression cannot be interrupted, and pglz takes up to 100 ms for this size, while a lock request may be waiting.
pub const MAX_COMPRESSED_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Default)]
struct CompressionHistory {
    incompressible_count: u64,
    skip_count: u64,
    /// Compressed size of the last measured value, as a fraction of its raw size.
    last_fraction: Option<f64>,
}

pub struct ServerCompressor<'a> {
    relation: &'a Relation<'a>,
    columns: &'a [ColumnDescriptor],
    /// A larger value is extrapolated from a prefix of this size.
    max_value_bytes: usize,
    /// Initialized on first use; most tables never need it.
    state: Option<(Detoaster<'a>, Vec<CompressionHistory>)>,
}

impl<'a> ServerCompressor<'a> {
    pub fn new(relation: &'a Relation<'a>, columns: &'a [ColumnDescriptor], memory_bytes: usize) -> Self {
        Self { relation, columns, max_value_bytes: MAX_COMPRESSED_BYTES.min(memory_bytes / 8), state: None }
    }
}

impl Compressor for ServerCompressor<'_> {
    fn get_compressed_size(&mut self, column_index: usize, field: &[u8], is_live: bool) -> Result<Option<usize>> {
        let (detoaster, histories) = self.state.get_or_insert_with(|| {
            (Detoaster::new(self.relation), vec![CompressionHistory::default(); self.columns.len()])
        });
        let (value, history) = (Varlena::new(field)?, &mut histories[column_index]);
        let measure_fraction = || {
            detoaster.with_value(field, self.max_value_bytes, |uncompressed| {
                uncompressed
                    .compress(self.columns[column_index].compression)
                    .map(|compressed| compressed.size_bytes() as f64 / uncompressed.as_bytes().len() as f64)
            })
        };
        // Inline values do not update the history: external ones have mostly failed to compress once already.
        let compressed_fraction = if value.is_external() {
            if is_live && history.skip_count == 0 {
                history.last_fraction = measure_fraction()?;
            }
            history.incompressible_count =
                if history.last_fraction.is_none() { history.incompressible_count + 1 } else { 0 };
            history.skip_count =
                history.skip_count.checked_sub(1).unwrap_or(u64::MAX).min(history.incompressible_count / SKIP_RATIO);
            history.last_fraction
        } else {
            measure_fraction()?
        };
        Ok(compressed_fraction
            .map(|compressed_fraction| (compressed_fraction * value.raw_bytes as f64).round() as usize))
    }
}
