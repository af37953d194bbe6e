//! The function manager: arguments, results and datums.

pub mod call;
pub mod datum;
pub mod json_argument;
pub mod quantity;
