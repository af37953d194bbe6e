//! Estimates a column's size under each compression method, by running the server's compression on a sample.
//!
//! A scan of the varlena headers gives the exact current totals. Values are then sampled with probability proportional
//! to size, so that a few very large ones are not missed, and each goes through the TOAST model with the rest of its row.

use std::time::{Duration, Instant};

use common::error::{Error, Result};
use common::ids::Oid;
use common::rng::Random;
use common::row;
use common::sqlstate::SqlState;
use page::columns::{CompressionMethod, Varlena};
use rebuild::toast::simulator::{Compressor, ToastSimulator};
use serde::Serialize;
use stats::sampling::RatioEstimator;

use super::conversion::{CompressionConversion, choose_storage};
use super::get_lz4_unavailable_reason;
use super::headers::{self, VarlenaCounts};
use crate::diagnostics::scan::columns::{self, ColumnInfo};
use crate::diagnostics::scan::compression::{MAX_COMPRESSED_BYTES, ServerCompressor};
use crate::diagnostics::scan::targets::{self, AcceptedKinds};
use crate::diagnostics::{check_sample_fraction, compute_percent, round_to_two_decimals};
use crate::pg::buffer::detoast::{self, Detoaster};
use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::Relation;
use crate::pg::ipc::interrupt;
use crate::pg::utils::guc;
use crate::pg::xact::MvccSnapshot;
use crate::pg::{server, version};

/// The sample size without a `sample` argument, within `MIN_SAMPLE_VALUES` and `MAX_DEFAULT_VALUES` values.
const DEFAULT_SAMPLE_BYTES: f64 = (32 << 20) as f64;
const MIN_SAMPLE_VALUES: f64 = 200.0;
const MAX_DEFAULT_VALUES: f64 = 20_000.0;
/// Above this margin of error, an estimate may be off by more than 3%.
const MAX_ERROR_PERCENT: f64 = 2.5;

#[derive(Serialize)]
pub struct CompressionTrialRow {
    method: &'static str,
    available: bool,
    #[serde(flatten, serialize_with = "row::serialize_or_nulls")]
    metrics: Option<CompressionMetrics>,
    rewrite_sql: Option<String>,
    note: Option<&'static str>,
}

#[derive(Default, Serialize)]
struct CompressionMetrics {
    stored_bytes: u64,
    change_percent: Option<f64>,
    error_percent: f64,
    compress_ms: f64,
    decompress_ms: f64,
}

/// A ratio estimator for one method. A value's base size is the best predictor of its new size that has a known total.
#[derive(Clone, Default)]
struct MethodEstimator {
    /// `None` is no compression.
    method: Option<CompressionMethod>,
    /// The sums of the new sizes and of the base sizes of the values that were sampled with probability 1.
    certain_totals: (f64, f64),
    sampled_ratio: RatioEstimator,
    /// Compression and decompression time, scaled to the whole column.
    seconds: [f64; 2],
}

impl MethodEstimator {
    fn get_base_bytes(&self, raw_bytes: u64, stored_bytes: u64) -> f64 {
        if self.method.is_none() { raw_bytes as f64 } else { stored_bytes as f64 }
    }

    fn add_value(&mut self, value: Varlena, new_bytes: usize, times: [Duration; 2], probability: f64) {
        // Add 1 byte for the header, so that an empty value has a nonzero weight.
        let base_bytes = self.get_base_bytes(value.raw_bytes as u64 + 1, value.stored_bytes as u64);
        if probability >= 1.0 {
            self.certain_totals = (self.certain_totals.0 + new_bytes as f64, self.certain_totals.1 + base_bytes);
        } else {
            self.sampled_ratio.push(new_bytes as f64 / probability, base_bytes / probability);
        }
        self.seconds.iter_mut().zip(times).for_each(|(sum, time)| *sum += time.as_secs_f64() / probability);
    }

    fn compute_metrics(&self, current_counts: &VarlenaCounts) -> CompressionMetrics {
        let remaining_bytes = (self
            .get_base_bytes(current_counts.raw_bytes + current_counts.count_values(), current_counts.stored_bytes)
            - self.certain_totals.1)
            .max(0.0);
        let (ratio, margin) =
            self.sampled_ratio.estimate_ratio().map_or((1.0, 1.0), |ratio| (ratio.value, ratio.high - ratio.value));
        let stored_bytes = self.certain_totals.0 + remaining_bytes * ratio;
        // Widen the margin for a class of values that the sample may have missed entirely.
        let margin = remaining_bytes * margin.hypot(ratio * self.sampled_ratio.get_unobserved_fraction());
        CompressionMetrics {
            stored_bytes: stored_bytes.round() as u64,
            change_percent: compute_percent(
                stored_bytes - current_counts.stored_bytes as f64,
                current_counts.stored_bytes,
            ),
            error_percent: compute_percent(margin, stored_bytes as u64).unwrap_or(0.0),
            compress_ms: round_to_two_decimals(self.seconds[0] * 1e3),
            decompress_ms: round_to_two_decimals(self.seconds[1] * 1e3),
        }
    }
}

/// Times `method` on the column at `column_index`. The row's other columns use their own compression methods.
struct TimedCompressor<'a> {
    column_index: usize,
    method: Option<CompressionMethod>,
    times: [Duration; 2],
    detoaster: Detoaster<'a>,
    max_value_bytes: usize,
    other_columns_compressor: ServerCompressor<'a>,
}

impl Compressor for TimedCompressor<'_> {
    fn get_compressed_size(&mut self, column_index: usize, field: &[u8], is_live: bool) -> Result<Option<usize>> {
        if column_index != self.column_index {
            return self.other_columns_compressor.get_compressed_size(column_index, field, is_live);
        }
        let raw_bytes = Varlena::new(field)?.raw_bytes;
        self.detoaster.with_value(field, self.max_value_bytes, |uncompressed| {
            let scale = raw_bytes as f64 / uncompressed.as_bytes().len().max(1) as f64;
            let start_time = Instant::now();
            let compressed = uncompressed.compress(self.method);
            let compress_end_time = Instant::now();
            compressed.iter().for_each(|compressed| compressed.decompress());
            self.times = [compress_end_time - start_time, compress_end_time.elapsed()].map(|time| time.mul_f64(scale));
            compressed.map(|compressed| (compressed.size_bytes() as f64 * scale).round() as usize)
        })
    }
}

#[derive(Clone)]
struct CompressionTrial {
    estimators: Vec<MethodEstimator>,
    /// A value's sampling probability per byte.
    probability_per_byte: f64,
    /// Limits the sample size if a few large values dominate the column. `min_probability_per_byte` takes precedence.
    max_probability: f64,
    min_probability_per_byte: f64,
    random: Random,
    is_update: bool,
}

impl CompressionTrial {
    fn sample_table(&mut self, table: &Relation, column_index: usize) -> Result<()> {
        let Some(layout) = table.get_heap_descriptor() else { return Ok(()) };
        let convert_layout = |estimator: &MethodEstimator| {
            let mut converted = layout.clone();
            converted.columns[column_index].storage =
                choose_storage(estimator.method, layout.columns[column_index].storage);
            converted
        };
        let layouts: Vec<_> = self.estimators.iter().map(convert_layout).collect();
        let mut toasters: Vec<_> = layouts.iter().map(ToastSimulator::new).collect();
        let mut compressor = TimedCompressor {
            column_index,
            method: None,
            times: Default::default(),
            detoaster: Detoaster::new(table),
            max_value_bytes: MAX_COMPRESSED_BYTES.min(guc::get_maintenance_memory() / 4),
            other_columns_compressor: ServerCompressor::new(table, &layout.columns, guc::get_maintenance_memory()),
        };
        PageReader::new(table).scan_visible_tuples(|tuple| {
            let Some(field) = tuple.iter_values(&layout.columns).nth(column_index).transpose()?.flatten() else {
                return Ok(());
            };
            let value = Varlena::new(field)?;
            let bytes = (value.raw_bytes + 1) as f64;
            let probability = (self.probability_per_byte * bytes)
                .min(self.max_probability)
                .max(self.min_probability_per_byte * bytes)
                .min(1.0);
            if self.random.next_f64() >= probability {
                return Ok(());
            }
            interrupt::check_for_interrupts();
            for (estimator, toaster) in self.estimators.iter_mut().zip(&mut toasters) {
                (compressor.method, compressor.times) = (estimator.method, Default::default());
                let new_bytes = toaster.predict_stored_size(
                    tuple,
                    column_index,
                    value.raw_bytes,
                    self.is_update,
                    &mut compressor,
                )?;
                // The UPDATE skips a value that already has the method, although the toaster might now treat it differently.
                let is_skipped =
                    self.is_update && version::HAS_COLUMN_COMPRESSION && value.compression == estimator.method;
                let new_bytes = if is_skipped { value.stored_bytes } else { new_bytes };
                estimator.add_value(value, new_bytes, compressor.times, probability);
            }
            Ok(())
        })
    }
}

/// Finds the column `name` in the locked `table`. Fails unless it is toastable and the caller may read it.
fn find_column(table: &Relation, name: &str) -> Result<ColumnInfo> {
    let description = format!("column \"{name}\" of \"{}\"", table.name());
    match columns::list_columns(table.snapshot(), table.oid())?.into_iter().find(|column| column.name == name) {
        None => Err(Error::new(SqlState::UNDEFINED_COLUMN, format!("{description} does not exist"))
            .hint("Specify column_name as toast_compression_audit lists it, without quotes.")),
        Some(ColumnInfo { is_toastable: false, .. }) => {
            Err(Error::new(SqlState::DATATYPE_MISMATCH, format!("{description} has a type that cannot be toasted"))
                .hint("Specify a column of a type such as text, bytea, jsonb or an array."))
        }
        Some(ColumnInfo { denial_reason: Some(reason), .. }) => {
            Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, format!("permission denied for {description}: {reason}"))
                .hint("A compression trial reads the values, so it requires the SELECT privilege on the column and access to every row."))
        }
        Some(column) => Ok(column),
    }
}

pub fn run_compression_trial(
    snapshot: &MvccSnapshot,
    root: Oid,
    column_name: &str,
    fraction: Option<f64>,
    seed: Option<i64>,
) -> Result<Vec<CompressionTrialRow>> {
    let fraction = fraction.map(check_sample_fraction).transpose()?;
    let table = Relation::open(snapshot, root)?;
    AcceptedKinds::HEAPS.check_relation(&table)?;
    let mut conversion = CompressionConversion::plan_conversion(&table, &find_column(&table, column_name)?)?;
    drop(table);
    let mut current_counts = VarlenaCounts::default();
    targets::for_each_leaf_relation(snapshot, root, &AcceptedKinds::HEAPS, |leaf| {
        let column_index = find_column(leaf, column_name)?.column_index;
        current_counts.merge(&headers::count_varlena_headers(leaf, &[column_index])?[column_index]);
        conversion.add_leaf(leaf, column_index);
        Ok(())
    })?;

    let (value_count, total_bytes) =
        (current_counts.count_values() as f64, (current_counts.raw_bytes + current_counts.count_values()) as f64);
    let target_value_count = fraction
        .map_or((DEFAULT_SAMPLE_BYTES * value_count / total_bytes).min(MAX_DEFAULT_VALUES), |fraction| {
            fraction * value_count
        })
        .max(MIN_SAMPLE_VALUES);
    let (_, has_lz4) = detoast::get_compression_support();
    let methods =
        [None, Some(CompressionMethod::Pglz), Some(CompressionMethod::Lz4)].into_iter().take(2 + usize::from(has_lz4));
    let mut trial = CompressionTrial {
        estimators: methods.map(|method| MethodEstimator { method, ..MethodEstimator::default() }).collect(),
        probability_per_byte: if target_value_count >= value_count { 1.0 } else { target_value_count / total_bytes },
        max_probability: if fraction.is_some() || target_value_count >= value_count {
            1.0
        } else {
            2.0 * DEFAULT_SAMPLE_BYTES / total_bytes
        },
        min_probability_per_byte: MIN_SAMPLE_VALUES / total_bytes,
        random: Random::new(seed.unwrap_or_else(server::get_current_timestamp) as u64),
        is_update: conversion.is_update(),
    };
    targets::for_each_leaf_relation(snapshot, root, &AcceptedKinds::HEAPS, |leaf| {
        let mut updated_trial = trial.clone();
        updated_trial.sample_table(leaf, find_column(leaf, column_name)?.column_index)?;
        trial = updated_trial;
        Ok(())
    })?;

    let build_row = |estimator: &MethodEstimator| {
        let (metrics, blocking_reason) = (
            estimator.compute_metrics(&current_counts),
            conversion.find_blocking_reason(estimator.method, &current_counts),
        );
        let has_values_to_convert =
            |method| estimator.method != Some(method) && current_counts.count_compressed_with(method) > 0;
        let changes_values = has_values_to_convert(CompressionMethod::Pglz)
            || has_values_to_convert(CompressionMethod::Lz4)
            || metrics.change_percent.is_some_and(|change| change.abs() > 1.0);
        let new_bytes = changes_values.then_some(metrics.stored_bytes);
        let rewrite_sql = blocking_reason.is_none().then(|| conversion.build_sql(estimator.method, new_bytes));
        let note = match blocking_reason {
            Some(_) => blocking_reason,
            None if metrics.error_percent > MAX_ERROR_PERCENT => {
                Some("the sample is too small: specify a larger sample")
            }
            None => (!changes_values)
                .then_some("no stored value would change, so rewrite_sql only sets the method for new values"),
        };
        CompressionTrialRow {
            method: estimator.method.map_or("none", CompressionMethod::name),
            available: true,
            metrics: Some(metrics),
            rewrite_sql,
            note,
        }
    };
    let unavailable_row = CompressionTrialRow {
        method: "lz4",
        available: false,
        metrics: None,
        rewrite_sql: None,
        note: Some(get_lz4_unavailable_reason()),
    };
    Ok(trial.estimators.iter().map(build_row).chain((!has_lz4).then_some(unavailable_row)).collect())
}
