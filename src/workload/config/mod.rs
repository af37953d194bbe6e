//! What a run executes: its options, scripts and seeds.

pub mod arguments;
mod mix;
pub mod options;
pub mod script_set;
pub mod seeds;
pub mod validation;
