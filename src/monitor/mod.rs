//! Bloat snapshots, trends, and the data of the HTML bloat report. The alerts and the metrics are SQL, in `schema/`.

mod database_scan;
pub mod overview;
mod scan_result;
mod scanner;
pub mod snapshot;
pub mod trend;

use common::error::Result;

use crate::diagnostics::scan::targets;
use crate::pg::utils::{elog, guc};
use crate::pg::xact::{Transaction, transaction};

const MAX_LISTED_FAILURES: usize = 5;

/// Runs each part of a bloat snapshot in a subtransaction, so that an error in one does not abort the others.
#[derive(Default)]
struct ProbeRunner {
    failures: Vec<String>,
}

impl ProbeRunner {
    /// Returns `None` if `probe` failed.
    fn run_probe<T: Send>(
        &mut self,
        transaction: &Transaction,
        name: impl std::fmt::Display,
        probe: impl FnOnce() -> Result<T>,
    ) -> Result<Option<T>> {
        match transaction::run_in_subxact_and_rollback(transaction, || guc::with_setting(c"lock_timeout", "100", probe))
        {
            Ok(value) => Ok(Some(value)),
            Err(error) if targets::must_abort_statement(&error) => Err(error),
            Err(error) => {
                let error = error.with_prefix(name);
                if self.record_failure(&error.message) {
                    elog::report_warning(&error);
                }
                Ok(None)
            }
        }
    }

    /// Returns false if `MAX_LISTED_FAILURES` failures are already recorded.
    fn record_failure(&mut self, message: &str) -> bool {
        let has_capacity = self.failures.len() < MAX_LISTED_FAILURES;
        if has_capacity {
            self.failures.push(message.to_owned());
        }
        has_capacity
    }

    fn format_failures(&self) -> Option<String> {
        (!self.failures.is_empty()).then(|| self.failures.join("; "))
    }
}
