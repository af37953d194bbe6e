//! The input function of the type `bench_lab.quantity`, which is stored as a numeric.

use std::ffi::CStr;

use common::error::{Error, Result};
use pgrx::pg_sys::{self, Datum};

use super::call::{FunctionCall, FunctionResult};
use super::datum;
use crate::pg::utils::encoding;

pub fn quantity_in(call: &FunctionCall) -> Result<FunctionResult> {
    // SAFETY: the strict function's first argument is a C string.
    let input = encoding::from_server(unsafe { CStr::from_ptr(call.raw_arguments()[0].value.cast_mut_ptr()) });
    let has_unit = input.trim_end().ends_with(|last: char| last.is_alphabetic());
    let number = if has_unit {
        // SAFETY: pg_size_bytes takes text, and returns a bigint.
        let bytes = unsafe {
            let argument = Datum::from(pg_sys::cstring_to_text(encoding::to_server(&input)));
            pgrx::direct_function_call::<i64>(pg_sys::pg_size_bytes, &[Some(argument)])
        };
        bytes.ok_or_else(|| Error::internal("pg_size_bytes returned NULL"))?.to_string()
    } else {
        input
    };
    Ok(FunctionResult(datum::from_json(&number.into(), pg_sys::NUMERICOID)))
}
