//! What the server's major version can do. Each capability holds since a version, so a new one takes the newest branch.
//! Differences in C signatures are in `compat`, behind the `sinceNN` features.

use pgrx::pg_sys;

pub const MAJOR_VERSION: u32 = pg_sys::PG_VERSION_NUM / 10_000;

/// lz4, and `SET COMPRESSION`.
pub const HAS_COLUMN_COMPRESSION: bool = MAJOR_VERSION >= 14;
pub const HAS_LIBPQ_PIPELINES: bool = MAJOR_VERSION >= 14;
pub const HAS_MEMORY_CONTEXTS_VIEW: bool = MAJOR_VERSION >= 14;
pub const HAS_TRANSACTION_TIMEOUT: bool = MAJOR_VERSION >= 17;
pub const HAS_OLD_SNAPSHOT_THRESHOLD: bool = MAJOR_VERSION < 17;
/// Whether an update that changes only columns of BRIN indexes can be HOT.
pub const ALLOWS_HOT_WITH_BRIN: bool = MAJOR_VERSION >= 16;
pub const HAS_AUTOVACUUM_MAX_THRESHOLD: bool = MAJOR_VERSION >= 18;
/// Whether the log says "Parameters:" and not "parameters:".
pub const CAPITALIZES_LOGGED_PARAMETERS: bool = MAJOR_VERSION >= 17;
/// Whether VACUUM also processes inheritance children, unless ONLY is specified.
pub const VACUUMS_INHERITANCE_CHILDREN: bool = MAJOR_VERSION >= 18;
/// Whether pgstattuple uses `PageGetExactFreeSpace` and not `PageGetHeapFreeSpace`.
pub const COUNTS_EXACT_FREE_SPACE: bool = MAJOR_VERSION >= 18;
/// The REPACK command, which replaces VACUUM FULL.
pub const HAS_REPACK: bool = MAJOR_VERSION >= 19;
/// Whether a rewrite copies a tuple unchanged if it has every attribute and no dropped value.
pub const REWRITE_COPIES_COMPLETE_TUPLES: bool = MAJOR_VERSION >= 19;
/// Whether the server creates replication slots for its own use: `pg_conflict_detection` and `pg_repack_PID`.
pub const HAS_INTERNAL_SLOTS: bool = MAJOR_VERSION >= 19;
/// Whether maintenance commands evaluate index expressions under a fixed search_path.
pub const RESTRICTS_MAINTENANCE_SEARCH_PATH: bool = MAJOR_VERSION >= 17;
/// Publications FOR TABLES IN SCHEMA.
pub const HAS_SCHEMA_PUBLICATIONS: bool = MAJOR_VERSION >= 15;
