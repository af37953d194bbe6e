//! Models of what VACUUM FULL and REINDEX write. docs/diagnostics.md gives the rules.
#![forbid(unsafe_code)]

mod by_horizon;
pub mod first_fit;
pub mod fuzzing;
pub mod heap;
mod heap_descriptor;
pub mod index;
pub mod page_packer;
pub mod retained_tids;
#[cfg(test)]
mod tests;
pub mod toast;

pub use by_horizon::{ByHorizon, DualSimulation};
pub use heap_descriptor::HeapDescriptor;
