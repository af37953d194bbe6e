//! Error handling at the FFI boundary: raising the extension's errors, and catching the server's.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use common::error::{Error, ErrorField, ErrorInfo, Result};
use common::sqlstate::SqlState;
use pgrx::pg_sys;
use pgrx::pg_sys::panic::CaughtError;

use super::{encoding, out_of_memory};

// Redeclared without pgrx's guard, because these must longjmp to the server's handler.
unsafe extern "C-unwind" {
    fn pg_re_throw() -> !;
    fn EmitErrorReport();
}

/// Replaces pgrx's hook, which captures a backtrace for every server error and so slows down a failing script.
pub(in crate::pg) fn install_panic_hook() {
    std::panic::set_hook(Box::new(|info| {
        if !info.payload().is::<CaughtError>() {
            eprintln!("pg_bench_lab: {info}");
        }
    }));
}

/// The text fields of `data` beyond the message, detail, hint and context.
fn list_text_fields(data: &mut pg_sys::ErrorData) -> [(ErrorField, &mut *mut c_char); 6] {
    [
        (ErrorField::SchemaName, &mut data.schema_name),
        (ErrorField::TableName, &mut data.table_name),
        (ErrorField::ColumnName, &mut data.column_name),
        (ErrorField::DatatypeName, &mut data.datatype_name),
        (ErrorField::ConstraintName, &mut data.constraint_name),
        (ErrorField::InternalQuery, &mut data.internalquery),
    ]
}

/// A server error in the server encoding. pgrx's own copy loses unknown SQLSTATEs and text that is not UTF-8.
struct CapturedError {
    sqlerrcode: i32,
    /// Message, detail, hint and context.
    texts: [Option<CString>; 4],
    fields: [(ErrorField, Option<CString>); 6],
    internal_position: i32,
}

impl CapturedError {
    /// pgrx leaves the error on the errordata stack, where a sixth entry causes a PANIC.
    fn take_from_error_stack() -> Self {
        // SAFETY: an error has just been caught, and its fields are null or C strings. As in PostgresMain, interrupts
        // are held off while it is logged; `catch_and_recover` restores InterruptHoldoffCount.
        unsafe {
            if LOGS_CAUGHT_ERRORS.get() {
                pg_sys::InterruptHoldoffCount += 1;
                pg_sys::ffi::pg_guard_ffi_boundary(|| EmitErrorReport());
            }
            let data = &mut *pg_sys::CopyErrorData();
            pg_sys::FlushErrorState();
            let copy = |field: *mut c_char| (!field.is_null()).then(|| CStr::from_ptr(field).to_owned());
            let captured = Self {
                sqlerrcode: data.sqlerrcode,
                texts: [data.message, data.detail, data.hint, data.context].map(copy),
                internal_position: data.internalpos,
                fields: list_text_fields(data).map(|(name, field)| (name, copy(*field))),
            };
            pg_sys::FreeErrorData(data);
            captured
        }
    }

    fn decode(self) -> Error {
        let state = SqlState(std::array::from_fn(|digit| b'0' + ((self.sqlerrcode >> (6 * digit)) & 0x3f) as u8));
        let decode = |field: Option<CString>| field.map(|text| encoding::from_server_lossy(&text));
        let [message, detail, hint, context] = self.texts.map(decode);
        let position = (self.internal_position > 0).then(|| self.internal_position.to_string());
        let fields = (self.fields.into_iter().map(|(name, field)| (name, decode(field))))
            .chain([(ErrorField::InternalPosition, position)])
            .filter_map(|(name, text)| Some((name, text?)))
            .collect();
        Error::from(ErrorInfo { state, message: message.unwrap_or_default(), detail, hint, context, fields })
    }
}

fn build_error_data(level: u32, error: &Error) -> pg_sys::ErrorData {
    let sqlerrcode =
        error.state.0.iter().rev().fold(0, |code, digit| code << 6 | i32::from(digit.wrapping_sub(b'0') & 0x3f));
    let fields = [Some(&error.message), error.detail.as_ref(), error.hint.as_ref(), error.context.as_ref()];
    let [message, detail, hint, context] =
        fields.map(|field| field.map(|text| encoding::to_server(text)).unwrap_or_default());
    let position = error.fields.get(&ErrorField::InternalPosition);
    let mut data = pg_sys::ErrorData {
        elevel: level as i32,
        filename: c"pg_bench_lab".as_ptr(),
        sqlerrcode,
        message,
        detail,
        hint,
        context,
        internalpos: position.and_then(|position| position.parse().ok()).unwrap_or(0),
        ..Default::default()
    };
    for (name, field) in list_text_fields(&mut data) {
        *field = error.fields.get(&name).map(|text| encoding::to_server(text)).unwrap_or_default();
    }
    data
}

enum ErrorOrigin {
    Extension(Error),
    /// The error is still on the errordata stack.
    Server,
}

thread_local! {
    static HAS_ERROR_CALLBACK: Cell<bool> = const { Cell::new(false) };
    static LOGS_CAUGHT_ERRORS: Cell<bool> = const { Cell::new(false) };
}

/// Writes each server error that this process catches from now on to the server log, as a client backend does.
pub fn enable_error_logging() {
    LOGS_CAUGHT_ERRORS.set(true);
}

#[inline]
fn try_catch<T>(operation: impl FnOnce() -> Result<T>) -> Result<T, ErrorOrigin> {
    // SAFETY: the callback is on error_context_stack only while this frame lives.
    let result = unsafe {
        let (previous_callback, is_nested) = (pg_sys::error_context_stack, HAS_ERROR_CALLBACK.replace(true));
        let mut callback = pg_sys::ErrorContextCallback {
            previous: previous_callback,
            callback: Some(out_of_memory::capture_error_callback),
            arg: std::ptr::null_mut(),
        };
        if !is_nested {
            out_of_memory::restore_reserve();
            pg_sys::error_context_stack = &raw mut callback;
        }
        let result = catch_unwind(AssertUnwindSafe(operation));
        pg_sys::error_context_stack = previous_callback;
        HAS_ERROR_CALLBACK.set(is_nested);
        result
    };
    result.map_err(|payload| classify_panic(payload.downcast_ref()))?.map_err(ErrorOrigin::Extension)
}

#[cold]
fn classify_panic(caught: Option<&CaughtError>) -> ErrorOrigin {
    match caught {
        Some(CaughtError::PostgresError(_)) => ErrorOrigin::Server,
        _ => ErrorOrigin::Extension(Error::internal("internal error in pg_bench_lab; see the server log for details")),
    }
}

/// Wraps every function that the server calls, instead of pgrx's guard.
#[inline]
pub fn guard_entry_point<T>(operation: impl FnOnce() -> Result<T>) -> T {
    // The encoding conversion may itself fail, and then that error is raised.
    let error_data = match try_catch(operation) {
        Ok(value) => return value,
        Err(ErrorOrigin::Extension(error)) => try_catch(move || Ok(build_error_data(pg_sys::PGERROR, &error))).ok(),
        Err(ErrorOrigin::Server) => None,
    };
    // SAFETY: nothing with a destructor is left in this frame, and an ERROR does not return.
    unsafe {
        if let Some(mut data) = error_data {
            out_of_memory::ThrowErrorData(&raw mut data);
        }
        pg_re_throw()
    }
}

/// Runs `operation`. On any error, runs `recover`, which must abort the (sub)transaction, and returns the error.
#[inline]
pub(in crate::pg) fn catch_and_recover<T>(operation: impl FnOnce() -> Result<T>, recover: impl FnOnce()) -> Result<T> {
    // SAFETY: a read of backend-local state.
    let holdoff_count = unsafe { pg_sys::InterruptHoldoffCount };
    try_catch(operation).map_err(|origin| {
        // SAFETY: the current context may be one that the abort frees.
        unsafe { pg_sys::CurrentMemoryContext = pg_sys::TopMemoryContext };
        let error = match origin {
            ErrorOrigin::Extension(error) => Ok(error),
            ErrorOrigin::Server => Err(CapturedError::take_from_error_stack()),
        };
        recover();
        // SAFETY: the abort has released every LWLock. A Rust panic under one would leave interrupts held off.
        unsafe { pg_sys::InterruptHoldoffCount = holdoff_count };
        out_of_memory::restore_reserve();
        error.unwrap_or_else(CapturedError::decode)
    })
}

/// Raises an internal error unless `condition` is true. For preconditions whose violation would crash the backend.
#[inline]
pub(in crate::pg) fn require_condition(condition: bool, message: &str) {
    if !condition {
        emit_report(pg_sys::PGERROR, &Error::internal(message));
    }
}

fn emit_report(level: u32, error: &Error) {
    // SAFETY: the data is complete, and the server copies it.
    unsafe { pg_sys::ThrowErrorData(&mut build_error_data(level, error)) }
}

pub fn report_warning(error: &Error) {
    emit_report(pg_sys::WARNING, error);
}

pub fn report_log(error: &Error) {
    emit_report(pg_sys::LOG, error);
}

pub fn report_notice(message: impl Into<String>) {
    emit_report(pg_sys::NOTICE, &Error::new(SqlState(*b"00000"), message));
}
