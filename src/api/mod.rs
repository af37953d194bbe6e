//! The SQL-callable functions: each converts its arguments and returns rows. Privileges are set by the GRANTs in `schema/`.

mod benchmarks;
mod bloat;
mod byte_count;
mod catalogs;
mod causes;
mod datums;
mod experiments;
mod large_objects;
mod maintenance;
mod monitoring;
mod privileges;
mod reports;
mod scans;
mod toast;
mod update;
