//! Reasons why a run's metrics may be misleading. `runs.warnings` has their codes and messages, `runs.notes` the messages.

use serde::ser::{Serialize, SerializeStruct, Serializer};

#[derive(Clone, PartialEq)]
pub enum RunWarning {
    /// Substituting a variable may change a statement's meaning. Holds the parser's explanation.
    AmbiguousVariable(String),
    DriverSaturated,
    RateNotReached,
    ParallelWorkersNotLaunched,
    /// Reported where the launched parallel workers cannot be counted.
    ParallelSlotsExhausted,
    Checkpoint,
    XminHorizonHeldBack,
    RecordingIncomplete,
    CountersReset,
    CountersDelayed,
    StatementsUnmatched,
    /// Under `continue_on_error`, with the first error's message.
    ErrorsTolerated(String),
    ConnectionLost,
    /// With the message of the error that ended the run.
    ClientAborted(String),
    Stopped,
}

impl RunWarning {
    /// Returns the warning's code, and the constant prefix of its message.
    fn get_code_and_message(&self) -> (&'static str, &'static str) {
        match self {
            Self::AmbiguousVariable(_) => ("ambiguous_variable", ""),
            Self::DriverSaturated => {
                ("driver_saturated", "the driver's CPU was saturated, so the server's maximum throughput may be higher")
            }
            Self::RateNotReached => ("rate_not_reached", "the rate was not reached"),
            Self::ParallelWorkersNotLaunched => (
                "parallel_workers_not_launched",
                "planned parallel workers did not launch, because too few worker slots were free",
            ),
            Self::ParallelSlotsExhausted => (
                "parallel_slots_taken",
                "the run left too few worker slots for parallel query, so planned parallel workers may not have launched",
            ),
            Self::Checkpoint => ("checkpoint", "a checkpoint occurred during the run"),
            Self::XminHorizonHeldBack => ("old_snapshot", "the xmin horizon was held back, so dead tuples accumulated"),
            Self::RecordingIncomplete => (
                "recording_incomplete",
                "the server's statistics could not be read for part of the run, so some are missing",
            ),
            Self::CountersReset => (
                "counters_reset",
                "the server restarted, failed over or reset its statistics, so the run has no counter totals",
            ),
            Self::CountersDelayed => (
                "counters_delayed",
                "pooled connections report their statistics late, so the timeline's counters may be too low",
            ),
            Self::StatementsUnmatched => {
                ("statements_unmatched", "some statements were not found in pg_stat_statements")
            }
            Self::ErrorsTolerated(_) => ("errors_tolerated", "transactions failed, the first with: "),
            Self::ConnectionLost => ("connection_lost", "a client lost its connection, and the run continued"),
            Self::ClientAborted(_) => ("client_aborted", "a client aborted: "),
            Self::Stopped => ("stopped", "stopped before completion"),
        }
    }

    pub fn format_message(&self) -> String {
        let (_, message) = self.get_code_and_message();
        match self {
            Self::AmbiguousVariable(text) | Self::ErrorsTolerated(text) | Self::ClientAborted(text) => {
                format!("{message}{text}")
            }
            _ => message.to_owned(),
        }
    }
}

impl Serialize for RunWarning {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("RunWarning", 2)?;
        object.serialize_field("code", self.get_code_and_message().0)?;
        object.serialize_field("message", &self.format_message())?;
        object.end()
    }
}

/// The text of `runs.notes`.
pub fn format_notes(warnings: &[RunWarning]) -> Option<String> {
    let messages: Vec<String> = warnings.iter().map(RunWarning::format_message).collect();
    (!messages.is_empty()).then(|| messages.join("; "))
}
