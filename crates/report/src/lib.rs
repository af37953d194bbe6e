//! Renders stored results. Pure Rust: it reads JSON documents such as those of `bench_export`.
#![forbid(unsafe_code)]

pub mod export;
pub mod html;
pub mod plot;
mod points;
