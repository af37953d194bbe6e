//! Bloat snapshots, trends, per-table thresholds, and the functions that the alerts call.

use std::fs::Metadata;
use std::time::Duration;

use common::error::Result;
use common::validation::check_positive_interval;
use serde::Deserialize;
use serde_json::Value;

use super::byte_count::ByteCount;
use crate::diagnostics::bloat::{self, TreeMember};
use crate::diagnostics::disk_usage::filesystems;
use crate::diagnostics::horizon;
use crate::diagnostics::scan::files;
use crate::monitor::{snapshot, trend};
use crate::pg::fmgr::call::{FunctionCall, FunctionResult, export_functions};
use crate::store::history::RetentionPolicy;
use crate::store::table_thresholds::ThresholdTarget;

export_functions!(bloat_snapshot, bloat_trend, set_alert_threshold, mute_alerts);
export_functions!(measure_fork, list_file_systems, list_horizon_holders, choose_tree_advice);

fn bloat_snapshot(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        budget: i64,
        keep: i64,
        max_bytes: ByteCount,
        databases: Option<String>,
    }
    let Arguments { budget, keep, max_bytes, databases } = call.parse_arguments()?;
    let retention = RetentionPolicy {
        keep_micros: check_positive_interval("keep", keep)?,
        max_bytes: max_bytes.check_range("max_bytes", 1..=i64::MAX)?,
    };
    call.return_value(snapshot::take_snapshot(
        call.snapshot(),
        Duration::from_micros(check_positive_interval("budget", budget)?),
        retention,
        databases.as_deref(),
    )?)
}

fn bloat_trend(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        since: i64,
    }
    call.return_rows(trend::compute_trends(
        call.transaction(),
        check_positive_interval("since", call.parse_arguments::<Arguments>()?.since)?,
        false,
    )?)
}

fn set_alert_threshold(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Arguments {
        warning: Value,
        critical: Value,
        min_percent: Value,
    }
    let Arguments { warning, critical, min_percent } = call.parse_arguments()?;
    call.parse_arguments::<ThresholdTarget>()?.set_threshold(call.transaction(), [warning, critical, min_percent])?;
    call.return_value("")
}

fn mute_alerts(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        duration: Option<i64>,
    }
    let hint = "Specify an interval of at most 100 years, 0 to end the mute, or NULL to mute indefinitely.";
    let check_duration = |micros| {
        if micros == 0 { Ok(0) } else { check_positive_interval("duration", micros).map_err(|error| error.hint(hint)) }
    };
    let duration = call.parse_arguments::<Arguments>()?.duration.map(check_duration).transpose()?;
    call.return_value(call.parse_arguments::<ThresholdTarget>()?.mute(call.transaction(), duration)?)
}

fn measure_fork(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        path: String,
        listed_at: i64,
    }
    let Arguments { path, listed_at } = call.parse_arguments()?;
    // A DROP truncates the file, and the next checkpoint removes it. For a file that was already empty, only its time tells.
    let is_unchanged =
        || files::read_file_time(&path, Metadata::modified).is_some_and(|changed_at| changed_at <= listed_at);
    call.return_value(files::measure_fork(&path).filter(|&size_bytes| size_bytes > 0 || is_unchanged()))
}

fn list_file_systems(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_rows(filesystems::list_file_systems(call.transaction())?)
}

fn list_horizon_holders(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        databases: Vec<String>,
    }
    call.return_rows(horizon::list_database_holders(
        call.transaction(),
        call.parse_arguments::<Arguments>()?.databases,
    )?)
}

fn choose_tree_advice(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct Arguments {
        members: Vec<TreeMember>,
    }
    call.return_value(bloat::choose_tree_advice(call.transaction(), call.parse_arguments::<Arguments>()?.members)?)
}
