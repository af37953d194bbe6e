//! Sweeps, comparisons and experiments.

mod builtin;
mod cancellation;
mod comparisons;
mod findings;
mod isolation;

mod manifests;
