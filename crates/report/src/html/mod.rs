//! Self-contained HTML pages, with no script and no external resource. maud escapes all interpolated text.

pub mod bloat;
mod chart;
pub mod components;
mod disk;
mod document;
pub mod experiment;
pub mod run;
mod scale;
mod servers;
