//! Datums to and from JSON values, which serde then maps to typed arguments and rows.
//!
//! Intervals and timestamps are integer microseconds. Types without a special case use their text I/O functions.

use std::ffi::CStr;

use common::error::{Error, Result};
use pgrx::pg_sys::{self, Datum, Oid};
use serde_json::Value;

use crate::pg::compat;
use crate::pg::utils::encoding;

const F_ARRAY_TO_JSON: u32 = 3153;
const MICROS_PER_DAY: i64 = 86_400_000_000;

/// # Safety
/// `datum` is a value of type `type_oid`, and not NULL.
pub(in crate::pg) unsafe fn to_json(datum: Datum, type_oid: Oid, decode: fn(&CStr) -> String) -> Result<Value> {
    let bits = datum.value();
    Ok(match type_oid {
        pg_sys::BOOLOID => (bits as u8 != 0).into(),
        pg_sys::INT2OID => (bits as i16).into(),
        pg_sys::INT4OID => (bits as i32).into(),
        pg_sys::INT8OID | pg_sys::TIMESTAMPTZOID => (bits as i64).into(),
        pg_sys::OIDOID | pg_sys::REGCLASSOID | pg_sys::REGROLEOID | pg_sys::XIDOID => (bits as u32).into(),
        pg_sys::FLOAT8OID => match f64::from_bits(bits as u64) {
            number if number.is_finite() => number.into(),
            number => return Err(Error::invalid(format!("{number} is not a finite number"))),
        },
        pg_sys::INTERVALOID => {
            // SAFETY: an interval datum points to an Interval.
            let interval = unsafe { &*datum.cast_mut_ptr::<pg_sys::Interval>() };
            let days = i64::from(interval.month) * 30 + i64::from(interval.day);
            days.saturating_mul(MICROS_PER_DAY).saturating_add(interval.time).into()
        }
        pg_sys::REGCLASSARRAYOID | pg_sys::INT8ARRAYOID => {
            // SAFETY: array_to_json takes any array, and returns json, which is read like text.
            let json = unsafe { pg_sys::OidFunctionCall1Coll(F_ARRAY_TO_JSON.into(), Oid::INVALID, datum) };
            // SAFETY: as above.
            serde_json::from_str(unsafe { to_json(json, pg_sys::TEXTOID, decode) }?.as_str().unwrap_or_default())?
        }
        _ => {
            let (mut output_function, mut is_varlena) = (Oid::INVALID, false);
            // SAFETY: the type's own output function, which returns a C string.
            let text = decode(unsafe {
                pg_sys::getTypeOutputInfo(type_oid, &mut output_function, &mut is_varlena);
                CStr::from_ptr(pg_sys::OidOutputFunctionCall(output_function, datum))
            });
            if type_oid == pg_sys::JSONBOID {
                serde_json::from_str(&text)
                    .map_err(|error| Error::invalid(format!("could not convert jsonb value: {error}")))?
            } else {
                text.into()
            }
        }
    })
}

/// Returns `None` for SQL NULL.
pub(in crate::pg) fn from_json(value: &Value, type_oid: Oid) -> Option<Datum> {
    Some(match (type_oid, value, value.as_i64()) {
        (_, Value::Null, _) => return None,
        (pg_sys::BOOLOID, Value::Bool(flag), _) => Datum::from(*flag),
        (pg_sys::INT8OID | pg_sys::TIMESTAMPTZOID, _, Some(number)) => Datum::from(number),
        (pg_sys::OIDOID | pg_sys::REGCLASSOID | pg_sys::REGROLEOID, _, Some(oid)) => Datum::from(oid as u32),
        (pg_sys::FLOAT8OID, Value::Number(number), _) => Datum::from(number.as_f64()?.to_bits()),
        // SAFETY: the allocation has the size of an Interval.
        (pg_sys::INTERVALOID, _, Some(time)) => unsafe {
            let interval = pg_sys::palloc(size_of::<pg_sys::Interval>()).cast::<pg_sys::Interval>();
            interval.write(pg_sys::Interval { time, day: 0, month: 0 });
            Datum::from(interval)
        },
        (pg_sys::TEXTOID, Value::String(text), _) => {
            // SAFETY: the argument is a C string.
            Datum::from(unsafe { pg_sys::cstring_to_text(encoding::to_server(text)) })
        }
        (_, Value::String(text), _) if type_oid != pg_sys::JSONBOID => call_input_function(text, type_oid),
        (pg_sys::NUMERICOID, Value::Number(number), _) if number.is_f64() => {
            call_input_function(&number.as_f64()?.to_string(), type_oid)
        }
        _ => call_input_function(&value.to_string(), type_oid),
    })
}

fn call_input_function(text: &str, type_oid: Oid) -> Datum {
    let (mut input_function, mut io_parameter) = (Oid::INVALID, Oid::INVALID);
    // SAFETY: the type's own input function, given a C string.
    unsafe {
        pg_sys::getTypeInputInfo(type_oid, &mut input_function, &mut io_parameter);
        pg_sys::OidInputFunctionCall(input_function, encoding::to_server(text), io_parameter, -1)
    }
}

/// The name and type OID of each column.
///
/// # Safety
/// `descriptor` is valid.
pub(in crate::pg) unsafe fn get_columns(descriptor: pg_sys::TupleDesc) -> Vec<(String, Oid)> {
    // SAFETY: guaranteed by the caller.
    let attributes = unsafe { compat::get_attributes(descriptor) };
    attributes.iter().map(|attribute| (decode_name(&attribute.attname), attribute.atttypid)).collect()
}

pub(in crate::pg) fn decode_name(name: &pg_sys::NameData) -> String {
    // SAFETY: NameData is NUL-terminated.
    encoding::from_server_lossy(unsafe { CStr::from_ptr(name.data.as_ptr()) })
}
