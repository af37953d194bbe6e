//! The fmgr calling convention. Arguments and result columns are matched to Rust fields by name,
//! so only the declarations in `schema/` list their order and types.

use std::ffi::CStr;
use std::ptr::null_mut;

use common::error::{self, Error, Result};
use common::row;
use common::sqlstate::SqlState;
use page::jsonb::JsonbNode;
use pgrx::pg_sys::{self, Datum};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::datum;
use super::json_argument::{self, JsonConverter, MAX_ARGUMENT_BYTES};
use crate::pg::catalog::caches;
use crate::pg::ipc::interrupt;
use crate::pg::utils::{elog, encoding, memory_context};
use crate::pg::xact::{MvccSnapshot, Transaction};

/// Exports each `fn(&FunctionCall) -> Result<FunctionResult>` as the C symbol `pg_bench_lab_<name>`.
macro_rules! export_functions {
    ($($name:ident),+ $(,)?) => { $crate::pg::fmgr::call::export_functions!($($name = $name),+); };
    ($($name:ident = $function:path),+ $(,)?) => {$(
        #[allow(unsafe_code)]
        const _: () = {
            use pgrx::pg_sys::{Datum, FunctionCallInfo, Pg_finfo_record};

            #[unsafe(export_name = concat!("pg_finfo_pg_bench_lab_", stringify!($name)))]
            extern "C" fn info() -> &'static Pg_finfo_record {
                &Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = concat!("pg_bench_lab_", stringify!($name)))]
            unsafe extern "C-unwind" fn entry(info: FunctionCallInfo) -> Datum {
                // SAFETY: only the server's function manager calls this.
                unsafe { $crate::pg::fmgr::call::dispatch(info, $function) }
            }
        };
    )+};
}
pub(crate) use export_functions;

pub struct FunctionCall(pub(in crate::pg) pg_sys::FunctionCallInfo);

pub struct FunctionResult(pub(in crate::pg) Option<Datum>);

/// # Safety
/// `call_info` comes from the function manager.
pub unsafe fn dispatch(
    call_info: pg_sys::FunctionCallInfo,
    function: fn(&FunctionCall) -> Result<FunctionResult>,
) -> Datum {
    let FunctionResult(result) =
        elog::guard_entry_point(|| caches::run_and_trim(|| function(&FunctionCall(call_info))));
    // SAFETY: guaranteed by the caller.
    unsafe { (*call_info).isnull = result.is_none() };
    result.unwrap_or(Datum::null())
}

/// # Safety
/// `datum` is a value of type `type_oid`, and not NULL.
unsafe fn convert_argument(datum: Datum, type_oid: pg_sys::Oid) -> Result<Value> {
    // SAFETY: guaranteed by the caller.
    unsafe {
        let length = if pg_sys::get_typlen(type_oid) == -1 { pg_sys::toast_raw_datum_size(datum) } else { 0 };
        if length > MAX_ARGUMENT_BYTES {
            let message =
                format!("argument size of {length} bytes exceeds the limit of {} MB", MAX_ARGUMENT_BYTES >> 20);
            Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message))
        } else if type_oid == pg_sys::JSONBOID {
            JsonConverter::default().convert(json_argument::read_jsonb(datum)?)
        } else {
            datum::to_json(datum, type_oid, encoding::from_server)
        }
    }
}

impl FunctionCall {
    pub fn transaction(&self) -> &Transaction {
        // SAFETY: the server calls SQL functions only in a transaction.
        unsafe { Transaction::assume_in_progress() }
    }

    /// Whether this is a procedure that may commit.
    pub(in crate::pg) fn is_nonatomic(&self) -> bool {
        // SAFETY: the context is null or a node, whose tag identifies its type.
        unsafe {
            let context = (*self.0).context;
            !context.is_null()
                && (*context).type_ == pg_sys::NodeTag::T_CallContext
                && !(*context.cast::<pg_sys::CallContext>()).atomic
        }
    }

    /// The snapshot of the calling statement. A procedure, which may commit, uses `transaction::with_snapshot`.
    pub fn snapshot(&self) -> &MvccSnapshot {
        elog::require_condition(!self.is_nonatomic(), "a procedure cannot borrow the MVCC snapshot of its call");
        // SAFETY: the snapshot stays active until an atomic call returns.
        unsafe {
            elog::require_condition(pg_sys::ActiveSnapshotSet(), "cannot scan a relation without an MVCC snapshot");
            MvccSnapshot::assume_active()
        }
    }

    /// The only argument, a jsonb document that may be too large to convert at once. `None` for NULL.
    pub fn get_jsonb_argument(&self) -> Result<Option<JsonbNode<'_>>> {
        // SAFETY: pg_proc gives the argument's type, and the datum lives as long as the call.
        unsafe {
            let (mut types, mut argument_count) = (null_mut(), 0);
            pg_sys::get_func_signature((*(*self.0).flinfo).fn_oid, &mut types, &mut argument_count);
            match self.raw_arguments() {
                [argument] if argument_count == 1 && *types == pg_sys::JSONBOID => {
                    (!argument.isnull).then(|| json_argument::read_jsonb(argument.value)).transpose()
                }
                _ => Err(Error::internal("function is not declared to take one jsonb argument")),
            }
        }
    }

    pub(in crate::pg) fn raw_arguments(&self) -> &[pg_sys::NullableDatum] {
        // SAFETY: the function manager supplies nargs arguments.
        unsafe { (*self.0).args.as_slice((*self.0).nargs as usize) }
    }

    /// Deserializes the arguments into a struct. A NULL argument is omitted, so its field takes its default.
    pub fn parse_arguments<T: DeserializeOwned>(&self) -> Result<T> {
        let mut named_arguments = Map::new();
        // SAFETY: the pg_proc arrays have `argument_count` entries, and describe the datums in order.
        unsafe {
            let oid = Datum::from((*(*self.0).flinfo).fn_oid);
            let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::PROCOID as _, oid);
            if tuple.is_null() {
                return Err(Error::new(SqlState::UNDEFINED_OBJECT, "function was dropped during the call"));
            }
            let (mut types, mut names, mut modes) = (null_mut(), null_mut(), null_mut());
            let argument_count = pg_sys::get_func_arg_info(tuple, &mut types, &mut names, &mut modes) as usize;
            pg_sys::ReleaseSysCache(tuple);
            let input_indexes =
                (0..argument_count).filter(|&index| modes.is_null() || b"ib".contains(&(*modes.add(index) as u8)));
            for (index, argument) in input_indexes.zip(self.raw_arguments()).filter(|(_, argument)| !argument.isnull) {
                let name = encoding::from_server(CStr::from_ptr(*names.add(index)));
                let value = convert_argument(argument.value, *types.add(index));
                named_arguments.insert(name.clone(), value.map_err(|error| error.with_prefix(name))?);
            }
        }
        serde_json::from_value(named_arguments.into()).map_err(|error| {
            match error.to_string().strip_prefix("missing field ") {
                Some(name) => {
                    Error::new(SqlState::NULL_NOT_ALLOWED, format!("{} must not be NULL", name.trim_matches('`')))
                }
                None => error::describe_json_error(&error).with_prefix("invalid argument"),
            }
        })
    }

    fn get_result_type(&self) -> (pg_sys::Oid, pg_sys::TupleDesc) {
        let (mut type_oid, mut descriptor) = (pg_sys::Oid::INVALID, null_mut());
        // SAFETY: the call info is valid.
        unsafe { pg_sys::get_call_result_type(self.0, &mut type_oid, &mut descriptor) };
        (type_oid, descriptor)
    }

    fn get_row_type(&self) -> Result<ResultRowType> {
        let (_, descriptor) = self.get_result_type();
        if descriptor.is_null() {
            return Err(Error::internal("function is not declared to return a row type"));
        }
        // SAFETY: `get_call_result_type` has just built the descriptor for this call.
        Ok(ResultRowType { descriptor, columns: unsafe { datum::get_columns(descriptor) } })
    }

    pub fn return_value(&self, value: impl Into<Value>) -> Result<FunctionResult> {
        Ok(FunctionResult(datum::from_json(&value.into(), self.get_result_type().0)))
    }

    pub fn return_row(&self, row: impl Serialize) -> Result<FunctionResult> {
        let row_type = self.get_row_type()?;
        let (mut datums, mut nulls) = row_type.convert_to_datums(&row_type.serialize_row(row)?);
        // SAFETY: there is a datum of the right type for each column.
        unsafe {
            let descriptor = pg_sys::BlessTupleDesc(row_type.descriptor);
            let tuple = pg_sys::heap_form_tuple(descriptor, datums.as_mut_ptr(), nulls.as_mut_ptr());
            Ok(FunctionResult(Some(pg_sys::HeapTupleHeaderGetDatum((*tuple).t_data))))
        }
    }

    pub fn return_rows(&self, rows: impl IntoIterator<Item = impl Serialize>) -> Result<FunctionResult> {
        let mut writer = self.begin_result_set()?;
        rows.into_iter().try_for_each(|row| writer.write_row(row))?;
        Ok(writer.finish())
    }

    /// For many rows: the names are matched once, and the server spills the rows to disk past work_mem.
    pub fn create_ordered_sink<const N: usize>(&self, column_names: [&str; N]) -> Result<OrderedSink<N>> {
        let result_set = self.begin_result_set()?;
        row::check_column_names(result_set.row_type.columns.iter().map(|(name, _)| name.as_str()), &column_names)?;
        Ok(OrderedSink(result_set))
    }

    fn begin_result_set(&self) -> Result<TuplestoreWriter> {
        // SAFETY: the checks of InitMaterializedSRF. The tuplestore is allocated in the per-query memory context.
        unsafe {
            let result_info = (*self.0).resultinfo.cast::<pg_sys::ReturnSetInfo>().as_mut();
            let materialize = pg_sys::SetFunctionReturnMode::SFRM_Materialize;
            let Some(result_info) =
                result_info.filter(|result_info| result_info.allowedModes as u32 & materialize != 0)
            else {
                return Err(Error::new(
                    SqlState::FEATURE_NOT_SUPPORTED,
                    "set-valued function called in context that cannot accept a set",
                ));
            };
            let mut row_type = self.get_row_type()?;
            let previous_context = pg_sys::MemoryContextSwitchTo((*result_info.econtext).ecxt_per_query_memory);
            row_type.descriptor = pg_sys::CreateTupleDescCopy(row_type.descriptor);
            result_info.returnMode = materialize;
            result_info.setDesc = row_type.descriptor;
            result_info.setResult = pg_sys::tuplestore_begin_heap(true, false, pg_sys::work_mem);
            pg_sys::MemoryContextSwitchTo(previous_context);
            Ok(TuplestoreWriter {
                row_type,
                store: result_info.setResult,
                row_context: memory_context::TempMemoryContext::new(),
            })
        }
    }
}

struct ResultRowType {
    descriptor: pg_sys::TupleDesc,
    columns: Vec<(String, pg_sys::Oid)>,
}

impl ResultRowType {
    fn serialize_row(&self, row: impl Serialize) -> Result<Vec<Value>> {
        row::get_column_values(self.columns.iter().map(|(name, _)| name.as_str()), row)
    }

    fn convert_to_datums(&self, values: &[Value]) -> (Vec<Datum>, Vec<bool>) {
        let convert = |(index, (_, type_oid)): (usize, &(String, _))| {
            values.get(index).and_then(|value| datum::from_json(value, *type_oid))
        };
        self.columns
            .iter()
            .enumerate()
            .map(convert)
            .map(|datum| (datum.unwrap_or(Datum::null()), datum.is_none()))
            .unzip()
    }
}

struct TuplestoreWriter {
    row_type: ResultRowType,
    store: *mut pg_sys::Tuplestorestate,
    row_context: memory_context::TempMemoryContext,
}

impl TuplestoreWriter {
    fn write_row(&mut self, row: impl Serialize) -> Result<()> {
        let values = self.row_type.serialize_row(row)?;
        self.write_values(&values);
        Ok(())
    }

    fn write_values(&mut self, values: &[Value]) {
        interrupt::check_for_interrupts();
        self.row_context.run_and_reset(|| {
            let (mut datums, mut nulls) = self.row_type.convert_to_datums(values);
            // SAFETY: there is a datum of the right type for each column, and the tuplestore copies them.
            unsafe {
                pg_sys::tuplestore_putvalues(
                    self.store,
                    self.row_type.descriptor,
                    datums.as_mut_ptr(),
                    nulls.as_mut_ptr(),
                );
            }
        });
    }

    fn finish(self) -> FunctionResult {
        FunctionResult(None)
    }
}

/// A result set whose `N` columns have been checked against the declaration.
pub struct OrderedSink<const N: usize>(TuplestoreWriter);

impl<const N: usize> OrderedSink<N> {
    pub fn push_values(&mut self, values: &[Value; N]) {
        self.0.write_values(values);
    }

    pub fn into_reply(self) -> FunctionResult {
        self.0.finish()
    }
}
