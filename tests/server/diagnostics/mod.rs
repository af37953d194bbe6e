//! Scans, size predictions and advice.

mod advice;
mod bloat;
mod bloat_report;
mod catalogs;
mod causes;
mod disk_usage;
mod failed_inserts;
mod horizon;
mod large_objects;
mod redundant_indexes;
mod sampling;
mod scans;
mod toast;
mod unlinking;
