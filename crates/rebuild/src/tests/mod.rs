//! "Measured" values are from VACUUM FULL or CREATE INDEX on PostgreSQL 15, read with pg_relation_size and pageinspect.
//! The others are derived from the server function that the test names.

mod btree;
mod first_fit;
mod heap;
mod retained_tids;
mod support;
mod toast;
