//! Reports the progress of a long call to its client.

use std::time::{Duration, Instant};

use crate::pg::utils::elog;

pub const PHASE_NOTICE_INTERVAL: Duration = Duration::from_secs(5);

/// Reports progress as NOTICEs, at most one per `interval`. A call shorter than `interval` reports nothing.
pub struct ProgressReporter {
    last_message: String,
    next_report_time: Instant,
    interval: Duration,
}

impl ProgressReporter {
    pub fn new(interval: Duration) -> Self {
        Self { last_message: String::new(), next_report_time: Instant::now() + interval, interval }
    }

    pub fn report(&mut self, message: impl FnOnce() -> String) {
        if Instant::now() >= self.next_report_time {
            let message = message();
            if message != self.last_message && !message.is_empty() {
                elog::report_notice(message.as_str());
                (self.last_message, self.next_report_time) = (message, Instant::now() + self.interval);
            }
        }
    }
}
