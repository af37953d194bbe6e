//! Limits the rate of WAL, and measures the replication lag.

use std::time::{Duration, Instant};

use common::error::Result;
use page::PAGE_SIZE;

use crate::pg::catalog::acl;
use crate::pg::executor::spi;
use crate::pg::server;
use crate::pg::xact::Transaction;

/// Idle time earns at most this much credit, and a batch writes at most this much of the rate.
const BURST_TIME: Duration = Duration::from_millis(100);
const VACUUM_DELAY: Duration = Duration::from_millis(10);

pub struct WalThrottle {
    bytes_per_second: Option<u64>,
    charged_bytes: u64,
    next_write_at: Instant,
}

impl WalThrottle {
    pub fn new(bytes_per_second: Option<u64>) -> Self {
        Self { bytes_per_second, charged_bytes: server::get_written_wal_bytes(), next_write_at: Instant::now() }
    }

    /// Call it before writing.
    pub fn limit_credit(&mut self) {
        let earliest = Instant::now().checked_sub(BURST_TIME);
        self.next_write_at = earliest.map_or(self.next_write_at, |earliest| self.next_write_at.max(earliest));
    }

    /// Returns when the average rate, with all WAL written so far, is back within the limit.
    pub fn charge_written_wal(&mut self) -> Instant {
        let written_bytes = server::get_written_wal_bytes();
        let new_bytes = written_bytes - std::mem::replace(&mut self.charged_bytes, written_bytes);
        if let Some(rate) = self.bytes_per_second {
            self.next_write_at += Duration::from_secs_f64(new_bytes as f64 / rate as f64);
        }
        self.next_write_at
    }

    pub fn get_burst_bytes(&self) -> u64 {
        self.bytes_per_second.map_or(u64::MAX, |rate| (rate as f64 * BURST_TIME.as_secs_f64()) as u64)
    }

    /// VACUUM's cost-based delay, with each page that it dirties counted as a full-page image.
    pub fn build_vacuum_settings(&self) -> Option<String> {
        let pages_per_second = self.bytes_per_second? as f64 / PAGE_SIZE as f64;
        let page_limit = (pages_per_second * VACUUM_DELAY.as_secs_f64()).clamp(1.0, 10_000.0).round();
        let delay_ms = (1000.0 * page_limit / pages_per_second).min(100.0);
        Some(format!(
            "SET vacuum_cost_page_hit = 0; SET vacuum_cost_page_miss = 0; SET vacuum_cost_page_dirty = 1;
             SET vacuum_cost_limit = {page_limit}; SET vacuum_cost_delay = {delay_ms:.3}"
        ))
    }
}

/// The WAL that the slowest connected standby or subscriber has not replayed. Only privileged roles see its position.
pub fn measure_replication_lag(transaction: &Transaction) -> Result<u64> {
    let sql = "SELECT greatest(max(pg_current_wal_lsn() - replay_lsn), 0)::bigint FROM pg_stat_get_wal_senders()";
    Ok(acl::run_as_extension_owner(transaction, || spi::query_value(transaction, sql, &[]))?.unwrap_or(0))
}
