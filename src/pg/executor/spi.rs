//! SQL execution through SPI. A read assigns no XID, so it works on a standby.

use std::cell::Cell;
use std::ptr::null_mut;

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;
use pgrx::pg_sys;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::pg::fmgr::datum;
use crate::pg::ipc::interrupt;
use crate::pg::utils::memory_context::TempMemoryContext;
use crate::pg::utils::{elog, encoding, guc};
use crate::pg::xact::Transaction;
use crate::pg::xact::transaction;

/// Runs the extension's SQL under a search_path in which no user can create objects. JIT would only slow it down.
fn run_internal_query<T: DeserializeOwned>(
    transaction: &Transaction,
    sql: &str,
    parameters: &[Value],
    match_by_name: bool,
) -> Result<Vec<T>> {
    guc::with_setting(c"search_path", "pg_catalog, pg_temp", || {
        guc::with_setting(c"jit", "off", || run_query(transaction, sql, parameters, match_by_name))
    })
}

/// Columns are matched to fields by name.
pub fn query_rows<T: DeserializeOwned>(transaction: &Transaction, sql: &str, parameters: &[Value]) -> Result<Vec<T>> {
    run_internal_query(transaction, sql, parameters, true)
}

/// Columns are matched to a tuple's members in order.
pub fn query_tuples<T: DeserializeOwned>(transaction: &Transaction, sql: &str, parameters: &[Value]) -> Result<Vec<T>> {
    run_internal_query(transaction, sql, parameters, false)
}

/// The first column of the first row, if there is one and it is not NULL.
pub fn query_value<T: DeserializeOwned>(
    transaction: &Transaction,
    sql: &str,
    parameters: &[Value],
) -> Result<Option<T>> {
    Ok(query_column::<Option<T>>(transaction, sql, parameters)?.into_iter().next().flatten())
}

/// The values of a query with one column.
pub fn query_column<T: DeserializeOwned>(transaction: &Transaction, sql: &str, parameters: &[Value]) -> Result<Vec<T>> {
    Ok(query_tuples::<(T,)>(transaction, sql, parameters)?.into_iter().map(|(value,)| value).collect())
}

pub fn execute(transaction: &Transaction, sql: &str, parameters: &[Value]) -> Result<()> {
    query_rows::<serde::de::IgnoredAny>(transaction, sql, parameters).map(drop)
}

/// Keeps the session's search_path: for user-supplied SQL, or SQL with user-supplied table names.
pub fn query_with_user_search_path<T: DeserializeOwned>(
    transaction: &Transaction,
    sql: &str,
    parameters: &[Value],
) -> Result<Vec<T>> {
    run_query(transaction, sql, parameters, true)
}

thread_local! {
    static USES_LATEST_SNAPSHOT: Cell<bool> = const { Cell::new(false) };
}

/// Each statement in `operation` takes a new MVCC snapshot, at any isolation level.
pub fn with_latest_snapshot<T>(operation: impl FnOnce() -> T) -> T {
    struct SnapshotModeGuard(bool);
    impl Drop for SnapshotModeGuard {
        fn drop(&mut self) {
            USES_LATEST_SNAPSHOT.set(self.0);
        }
    }
    let _guard = SnapshotModeGuard(USES_LATEST_SNAPSHOT.replace(true));
    operation()
}

fn run_query<T: DeserializeOwned>(
    _: &Transaction,
    sql: &str,
    parameters: &[Value],
    match_by_name: bool,
) -> Result<Vec<T>> {
    elog::require_condition(transaction::can_clean_up_workers(), "cannot run SQL during a page scan on a standby");
    // SAFETY: SPI's protocol. The arrays have an entry for each parameter, and rows are copied before SPI_finish.
    unsafe {
        pg_sys::SPI_connect();
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        let mut types: Vec<_> = parameters.iter().map(get_parameter_type).collect();
        let (mut datums, nulls): (Vec<_>, Vec<_>) = (parameters.iter().zip(&types))
            .map(|(value, type_oid)| {
                datum::from_json(value, *type_oid).map_or((pg_sys::Datum::null(), b'n'), |datum| (datum, b' '))
            })
            .unzip();
        let (sql, parameter_count, types) = (encoding::to_server(sql), parameters.len() as i32, types.as_mut_ptr());
        let (datums, nulls) = (datums.as_mut_ptr(), nulls.as_ptr().cast());
        let status = if USES_LATEST_SNAPSHOT.get() {
            let plan = pg_sys::SPI_prepare(sql, parameter_count, types);
            pg_sys::SPI_execute_snapshot(plan, datums, nulls, pg_sys::GetLatestSnapshot(), null_mut(), false, true, 0)
        } else {
            pg_sys::SPI_execute_with_args(sql, parameter_count, types, datums, nulls, false, 0)
        };
        let unsupported_error = |command| {
            Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, format!("{command} cannot be executed in this context")))
        };
        let rows = match status {
            pg_sys::SPI_ERROR_TRANSACTION => unsupported_error("BEGIN, COMMIT and other transaction commands"),
            pg_sys::SPI_ERROR_COPY => unsupported_error("COPY to or from the client"),
            ..0 => Err(Error::internal(format!("SPI failed with code {status}"))),
            _ => pg_sys::SPI_tuptable.as_ref().map_or(Ok(Vec::new()), |table| read_rows(table, match_by_name)),
        };
        pg_sys::PopActiveSnapshot();
        pg_sys::SPI_finish();
        rows
    }
}

fn get_parameter_type(value: &Value) -> pg_sys::Oid {
    match value {
        Value::Bool(_) => pg_sys::BOOLOID,
        Value::Number(attribute_number) if attribute_number.is_f64() => pg_sys::FLOAT8OID,
        Value::Number(_) => pg_sys::INT8OID,
        Value::Null | Value::String(_) => pg_sys::TEXTOID,
        Value::Array(_) | Value::Object(_) => pg_sys::JSONBOID,
    }
}

/// # Safety
/// `table` is the result of the last SPI call.
unsafe fn read_rows<T: DeserializeOwned>(table: &pg_sys::SPITupleTable, match_by_name: bool) -> Result<Vec<T>> {
    // SAFETY: the table has numvals tuples that match its descriptor.
    unsafe {
        let columns = datum::get_columns(table.tupdesc);
        // An output function allocates a kilobyte or more for each value.
        let row_context = TempMemoryContext::new();
        let read_row = |row_index: u64| {
            interrupt::check_for_interrupts();
            let mut row = Vec::with_capacity(columns.len());
            for (attribute_number, (_, type_oid)) in (1..).zip(&columns) {
                let mut is_null = false;
                let datum = pg_sys::SPI_getbinval(
                    *table.vals.add(row_index as usize),
                    table.tupdesc,
                    attribute_number,
                    &mut is_null,
                );
                let value =
                    if is_null { Value::Null } else { datum::to_json(datum, *type_oid, encoding::from_server_lossy)? };
                row.push(value);
            }
            let names = columns.iter().map(|(name, _)| name.clone());
            Ok(serde_json::from_value(if match_by_name { names.zip(row).collect() } else { row.into() })?)
        };
        (0..table.numvals).map(|index| row_context.run_and_reset(|| read_row(index))).collect()
    }
}

/// Formats `oids` as an array literal, for a parameter that is cast with `::oid[]`.
pub fn format_oid_array(oids: &[Oid]) -> Value {
    format!("{{{}}}", oids.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")).into()
}
