//! What every layer shares: errors, argument checks, quoting, units and random numbers.
#![forbid(unsafe_code)]

pub mod error;
pub mod ids;
pub mod query_result;
pub mod quoting;
pub mod rng;
pub mod row;
pub mod sqlstate;
pub mod text_bar;
pub mod text_map;
pub mod units;
pub mod validation;
