//! Planning and running maintenance.

use common::error::Result;
use common::ids::Oid;
use common::validation::check_positive_interval;
use serde::Deserialize;

use super::byte_count::ByteCount;
use crate::maintenance::limits::MaintenanceLimits;
use crate::maintenance::plan::{self, PlanOptions};
use crate::maintenance::{compact_table as compaction, list_steps, run};
use crate::pg::fmgr::call::{FunctionCall, FunctionResult, export_functions};
use crate::pg::server;
use crate::pg::xact::procedure::NonAtomicContext;

export_functions!(plan_maintenance, run_maintenance, compact_table, list_maintenance_steps);

/// Below this, the WAL of a single page takes more than a second.
const MIN_WAL_RATE: i64 = 8192;

fn parse_optional_bytes(name: &str, bytes: Option<ByteCount>, minimum: i64) -> Result<Option<u64>> {
    bytes.map(|bytes| Ok(bytes.check_range(name, minimum..=i64::MAX)? as u64)).transpose()
}

fn parse_plan_arguments(call: &FunctionCall) -> Result<(Option<Oid>, PlanOptions)> {
    #[derive(Deserialize)]
    struct Arguments {
        rel: Option<Oid>,
        min_gain_bytes: ByteCount,
        max_disk_bytes: Option<ByteCount>,
        allow_exclusive_lock: bool,
    }
    let Arguments { rel, min_gain_bytes, max_disk_bytes, allow_exclusive_lock } = call.parse_arguments()?;
    let min_gain_bytes = min_gain_bytes.check_range("min_gain_bytes", 0..=i64::MAX)? as u64;
    let max_disk_bytes = parse_optional_bytes("max_disk_bytes", max_disk_bytes, 0)?;
    Ok((rel, PlanOptions { min_gain_bytes, max_disk_bytes, allow_exclusive_lock }))
}

fn parse_limits(call: &FunctionCall) -> Result<MaintenanceLimits> {
    #[derive(Deserialize)]
    struct Arguments {
        max_duration: Option<i64>,
        max_wal_rate: Option<ByteCount>,
        max_lag_bytes: Option<ByteCount>,
    }
    let Arguments { max_duration, max_wal_rate, max_lag_bytes } = call.parse_arguments()?;
    let max_micros = max_duration.map(|micros| check_positive_interval("max_duration", micros)).transpose()?;
    let started_at = server::get_current_timestamp();
    Ok(MaintenanceLimits {
        started_at,
        deadline: max_micros.map(|micros| started_at + micros as i64),
        max_wal_rate: parse_optional_bytes("max_wal_rate", max_wal_rate, MIN_WAL_RATE)?,
        max_lag_bytes: parse_optional_bytes("max_lag_bytes", max_lag_bytes, 0)?,
    })
}

fn plan_maintenance(call: &FunctionCall) -> Result<FunctionResult> {
    let (root, options) = parse_plan_arguments(call)?;
    call.return_rows(plan::plan_maintenance(call.snapshot(), root, options)?)
}

fn run_maintenance(call: &FunctionCall) -> Result<FunctionResult> {
    let mut procedure = NonAtomicContext::enter(call, "run_maintenance")?;
    let ((root, options), limits) = (parse_plan_arguments(call)?, parse_limits(call)?);
    call.return_row(run::run_maintenance(&mut procedure, root, options, limits)?)
}

fn compact_table(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        rel: Oid,
    }
    let mut procedure = NonAtomicContext::enter(call, "compact_table")?;
    let (Arguments { rel }, options, limits) = (call.parse_arguments()?, call.parse_arguments()?, parse_limits(call)?);
    call.return_row(compaction::compact_table(&mut procedure, rel, options, limits)?)
}

fn list_maintenance_steps(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_rows(list_steps())
}
