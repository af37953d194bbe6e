//! log_statement, log_duration, log_min_duration_statement and the sampling settings, for a worker's statements.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::{null, null_mut};

use pgrx::pg_sys;

use crate::pg::version;

// ThrowErrorData cannot omit the STATEMENT line, and these take the text in the server encoding.
unsafe extern "C-unwind" {
    /// Raises no error, and runs after every statement, so it has no guard.
    fn check_log_duration(milliseconds: *mut c_char, was_logged: bool) -> c_int;
    fn errstart(level: c_int, domain: *const c_char) -> bool;
    fn errmsg_internal(format: *const c_char, ...) -> c_int;
    fn errdetail_internal(format: *const c_char, ...) -> c_int;
    fn errhidestmt(hide: bool) -> c_int;
    fn errfinish(file: *const c_char, line: c_int, function: *const c_char);
}

pub(in crate::pg) const SIMPLE_PREFIX: &CStr = c"statement: ";
pub(in crate::pg) const EXTENDED_PREFIX: &CStr = c"execute <unnamed>: ";
const PARAMETERS_PREFIX: &CStr = if version::CAPITALIZES_LOGGED_PARAMETERS { c"Parameters: " } else { c"parameters: " };

/// The logging state of one request, from its statement line to its duration line.
pub(in crate::pg) struct StatementLog {
    prefix: &'static CStr,
    sql: *const c_char,
    parameters: pg_sys::ParamListInfo,
    was_logged: bool,
}

impl StatementLog {
    /// Logs the request if log_statement covers one of its statements.
    ///
    /// # Safety
    /// A command is started. `sql` is a C string, and it and `parameters`, which may be null, outlive the result.
    #[inline]
    pub unsafe fn begin(
        prefix: &'static CStr,
        sql: *const c_char,
        statements: &[*mut pg_sys::RawStmt],
        parameters: pg_sys::ParamListInfo,
    ) -> Self {
        // SAFETY: guaranteed by the caller.
        unsafe {
            let level = pg_sys::log_statement as pg_sys::LogStmtLevel::Type;
            let was_logged = level != pg_sys::LogStmtLevel::LOGSTMT_NONE
                && statements.iter().any(|statement| pg_sys::GetCommandLogLevel(statement.cast()) <= level);
            let log = Self { prefix, sql, parameters, was_logged };
            if was_logged {
                log.write_log_entry(None, true);
            }
            log
        }
    }

    /// Logs the duration if log_duration, log_min_duration_statement or the sampling settings require it.
    ///
    /// # Safety
    /// If there are parameters, the command is still started.
    #[inline]
    pub unsafe fn finish(self) {
        let mut milliseconds = [0; 32];
        // SAFETY: the buffer has the size that the server requires, and then holds a C string.
        unsafe {
            match check_log_duration(milliseconds.as_mut_ptr(), self.was_logged) {
                0 => {}
                level => self.write_log_entry(Some(CStr::from_ptr(milliseconds.as_ptr())), level > 1),
            }
        }
    }

    #[cold]
    unsafe fn write_log_entry(&self, milliseconds: Option<&CStr>, includes_statement: bool) {
        // SAFETY: each format gets its C strings, and the closure has no destructors that a longjmp would skip.
        unsafe {
            let max_length = pg_sys::log_parameter_max_length;
            let has_values = includes_statement && !self.parameters.is_null() && max_length != 0;
            let values = if has_values {
                pg_sys::BuildParamLogString(self.parameters, null_mut(), max_length)
            } else {
                null_mut()
            };
            pg_sys::ffi::pg_guard_ffi_boundary(|| {
                if !errstart(pg_sys::LOG as c_int, null()) {
                    return;
                }
                let (prefix, sql) = (self.prefix.as_ptr(), self.sql);
                match milliseconds.map(CStr::as_ptr) {
                    None => errmsg_internal(c"%s%s".as_ptr(), prefix, sql),
                    Some(time) if includes_statement => {
                        errmsg_internal(c"duration: %s ms  %s%s".as_ptr(), time, prefix, sql)
                    }
                    Some(time) => errmsg_internal(c"duration: %s ms".as_ptr(), time),
                };
                if !values.is_null() {
                    errdetail_internal(c"%s%s".as_ptr(), PARAMETERS_PREFIX.as_ptr(), values);
                }
                errhidestmt(true);
                errfinish(c"pg_bench_lab".as_ptr(), 0, null());
            });
        }
    }
}
