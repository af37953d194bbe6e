//! The extension's DDL, written by hand. The files run in this order.

/// Makes each file require the one before it.
macro_rules! in_order {
    ($previous:tt, $name:tt: $file:tt $(, $names:tt: $files:tt)*) => {
        pgrx::extension_sql_file!($file, name = $name, requires = [$previous]);
        in_order!($name $(, $names: $files)*);
    };
    ($last:tt) => {};
}

pgrx::extension_sql_file!("base.sql", name = "base", bootstrap);
in_order!(
    "base",
    "quantity": "quantity.sql",
    "scans": "scans.sql",
    "bloat": "bloat.sql",
    "causes": "causes.sql",
    "toast": "toast.sql",
    "large_objects": "large_objects.sql",
    "builtin_ddl": "builtin_ddl.sql",
    "footprints": "footprints.sql",
    "result_tables": "result_tables.sql",
    "result_views": "result_views.sql",
    "benchmarks": "benchmarks.sql",
    "storage": "storage.sql",
    "maintenance": "maintenance.sql",
    "history": "history.sql",
    "thresholds": "thresholds.sql",
    "readings": "readings.sql",
    "alerts": "alerts.sql",
    "metrics": "metrics.sql",
    "dump": "dump.sql",
    "privileges": "privileges.sql",
    "findings": "findings.sql",
    "experiment_views": "experiment_views.sql"
);
pgrx::extension_sql_file!("finish.sql", name = "finish", finalize);
