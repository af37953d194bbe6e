//! Counts how a table's values are stored, from their headers and TOAST pointers alone.

use common::error::Result;
use page::columns::{ColumnDescriptor, CompressionMethod, Varlena};
use page::heap::{self, HeapTuple};
use serde::{Deserialize, Serialize};

use crate::pg::buffer::parallel::{self, ParallelBlockScan, ParallelScanJob, export_job};
use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::Relation;
use crate::pg::xact::xact_status;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct VarlenaCounts {
    pub null_count: u64,
    /// Inline, then external; in each: uncompressed, pglz, lz4.
    value_counts: [[u64; 3]; 2],
    pub raw_bytes: u64,
    pub stored_bytes: u64,
    pub max_raw_bytes: usize,
}

fn get_method_index(method: Option<CompressionMethod>) -> usize {
    method.map_or(0, |method| 1 + method as usize)
}

impl VarlenaCounts {
    #[inline(always)]
    fn add_value(&mut self, datum: Option<&[u8]>) -> Result<()> {
        let Some(datum) = datum else {
            self.null_count += 1;
            return Ok(());
        };
        let value = Varlena::new(datum)?;
        self.value_counts[usize::from(value.is_external())][get_method_index(value.compression)] += 1;
        self.raw_bytes += value.raw_bytes as u64;
        self.stored_bytes += value.stored_bytes as u64;
        self.max_raw_bytes = self.max_raw_bytes.max(value.raw_bytes);
        Ok(())
    }

    pub fn merge(&mut self, other: &Self) {
        self.value_counts
            .as_flattened_mut()
            .iter_mut()
            .zip(other.value_counts.as_flattened())
            .for_each(|(own, other)| *own += other);
        self.null_count += other.null_count;
        self.raw_bytes += other.raw_bytes;
        self.stored_bytes += other.stored_bytes;
        self.max_raw_bytes = self.max_raw_bytes.max(other.max_raw_bytes);
    }

    pub fn count_values(&self) -> u64 {
        self.value_counts.as_flattened().iter().sum()
    }

    /// Returns the number of uncompressed and of compressed values that are external, or inline.
    pub fn count_by_location(&self, is_external: bool) -> (u64, u64) {
        let [plain, pglz, lz4] = self.value_counts[usize::from(is_external)];
        (plain, pglz + lz4)
    }

    pub fn count_compressed_with(&self, method: CompressionMethod) -> u64 {
        self.value_counts.iter().map(|method_counts| method_counts[get_method_index(Some(method))]).sum()
    }
}

/// One slice of these takes fewer registers in the loop over a tuple's values than three parallel slices.
struct ColumnCounter {
    column: ColumnDescriptor,
    is_selected: bool,
    counts: VarlenaCounts,
}

#[inline(always)]
fn count_tuple_values(tuple: HeapTuple<'_>, counters: &mut [ColumnCounter]) -> Result<()> {
    let (stored, added) = counters.split_at_mut(tuple.column_count().min(counters.len()));
    let mut deformer = tuple.deform();
    for counter in stored {
        let value = deformer.next_value(counter.column.layout)?;
        if counter.is_selected {
            counter.counts.add_value(value)?;
        }
    }
    for counter in added.iter_mut().filter(|counter| counter.is_selected) {
        counter.counts.add_value(counter.column.missing_value.as_deref())?;
    }
    Ok(())
}

/// Whether each column is selected, up to the last selected one.
#[derive(Serialize, Deserialize)]
struct CountVarlenaHeaders(Vec<bool>);

export_job!(CountVarlenaHeaders);

impl ParallelScanJob for CountVarlenaHeaders {
    type PartialResult = Vec<VarlenaCounts>;

    fn scan_blocks(&self, relation: &Relation, blocks: ParallelBlockScan<'_>) -> Result<Vec<VarlenaCounts>> {
        let mut counters = Vec::new();
        for (column, &is_selected) in relation.get_columns().into_iter().zip(&self.0) {
            counters.push(ColumnCounter { column, is_selected, counts: VarlenaCounts::default() });
        }
        let mut checker = xact_status::create_visibility_checker(relation.snapshot(), relation.get_current_horizon());
        let reader = PageReader::new(relation);
        reader.scan_pages(blocks, |_, page| {
            let is_all_visible = page.is_all_visible();
            heap::for_each_tuple(page, |_, tuple| {
                reader.prefetch_next_tuple();
                if !is_all_visible && !checker.get_status_in_snapshot(tuple)?.is_visible() {
                    return Ok(());
                }
                count_tuple_values(tuple, &mut counters)
            })
        })?;
        Ok(counters.iter().map(|counter| counter.counts).collect())
    }
}

/// Counts the values in visible rows. The result is indexed by column, and only `column_indexes` are filled in.
pub fn count_varlena_headers(table: &Relation, column_indexes: &[usize]) -> Result<Vec<VarlenaCounts>> {
    let Some(&last_index) = column_indexes.iter().max() else { return Ok(Vec::new()) };
    let mut total = vec![VarlenaCounts::default(); last_index + 1];
    for part in parallel::scan_relation(
        &CountVarlenaHeaders((0..=last_index).map(|column_index| column_indexes.contains(&column_index)).collect()),
        table,
    )? {
        total.iter_mut().zip(&part).for_each(|(total, part)| total.merge(part));
    }
    Ok(total)
}
