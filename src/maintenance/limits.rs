//! The limits that a maintenance call applies to all of its steps.

use std::time::Duration;

use common::error::Error;
use common::sqlstate::SqlState;
use serde::{Deserialize, Serialize};

use crate::pg::buffer::throttle::ScanDeadline;
use crate::pg::server;

/// Ends a step with the outcome `partial`.
pub fn deadline_error() -> Error {
    Error::new(SqlState::BUDGET_EXCEEDED, "max_duration has elapsed")
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MaintenanceLimits {
    /// Server timestamps, which are valid in any process.
    pub started_at: i64,
    pub deadline: Option<i64>,
    /// In bytes per second.
    pub max_wal_rate: Option<u64>,
    pub max_lag_bytes: Option<u64>,
}

impl MaintenanceLimits {
    pub fn get_remaining_time(&self) -> Option<Duration> {
        self.deadline.map(|deadline| Duration::from_micros((deadline - server::get_current_timestamp()).max(0) as u64))
    }

    /// Page scans fail once the call's deadline has passed, while the result lives.
    pub fn start_scan_deadline(&self) -> ScanDeadline {
        ScanDeadline::start(self.get_remaining_time())
    }

    pub fn is_expired(&self) -> bool {
        self.get_remaining_time() == Some(Duration::ZERO)
    }
}
