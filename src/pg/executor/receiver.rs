//! The DestReceiver for a worker's statements. It calls each value's output function, as sending it to a client would:
//! a discarded row is never detoasted, which would make some queries hundreds of times too fast.

use std::ffi::{CStr, c_int};

use common::query_result::{QueryResult, check_row_size};
use pgrx::pg_sys;

use crate::pg::catalog::syscache;
use crate::pg::compat;
use crate::pg::fmgr::datum;
use crate::pg::utils::memory_context::TempMemoryContext;
use crate::pg::utils::{elog, encoding};

#[repr(C)]
pub(in crate::pg) struct TextDestReceiver {
    /// Must be the first field, so that a `DestReceiver` pointer can be cast to this struct.
    callbacks: pg_sys::DestReceiver,
    /// Each column's type OID and output function.
    output_functions: Vec<(pg_sys::Oid, pg_sys::FmgrInfo)>,
    row_context: TempMemoryContext,
    /// `Some` only if the script uses the result values.
    pub(in crate::pg) results: Option<Vec<QueryResult>>,
    /// The rows received, plus the rows affected by statements that return none.
    pub(in crate::pg) row_count: u64,
}

impl TextDestReceiver {
    pub(in crate::pg) fn new() -> Self {
        let callbacks = pg_sys::DestReceiver {
            receiveSlot: Some(receive_slot),
            rStartup: Some(start_receiver),
            rShutdown: Some(do_nothing),
            rDestroy: Some(do_nothing),
            // DestNone would make FETCH act as MOVE.
            mydest: pg_sys::CommandDest::DestDebug,
        };
        Self {
            callbacks,
            output_functions: Vec::new(),
            row_context: TempMemoryContext::new(),
            results: None,
            row_count: 0,
        }
    }

    pub(in crate::pg) fn begin_statement(&mut self) -> *mut pg_sys::DestReceiver {
        if let Some(results) = &mut self.results {
            results.push(QueryResult::default());
        }
        std::ptr::from_mut(self).cast()
    }
}

/// Counts the rows that `query` has affected, if it is a top-level client statement that returns none.
///
/// # Safety
/// `query` has been run.
#[inline]
pub(in crate::pg) unsafe fn count_affected_rows(query: &pg_sys::QueryDesc) {
    // SAFETY: guaranteed by the caller. In a worker, only a `TextDestReceiver` uses DestDebug.
    unsafe {
        if query.operation != pg_sys::CmdType::CMD_SELECT && (*query.dest).mydest == pg_sys::CommandDest::DestDebug {
            (*query.dest.cast::<TextDestReceiver>()).row_count += (*query.estate).es_processed;
        }
    }
}

unsafe extern "C-unwind" fn do_nothing(_: *mut pg_sys::DestReceiver) {}

unsafe extern "C-unwind" fn start_receiver(
    receiver: *mut pg_sys::DestReceiver,
    _: c_int,
    descriptor: pg_sys::TupleDesc,
) {
    // SAFETY: the server passes back the pointer from `begin_statement`, with the result's tuple descriptor.
    elog::guard_entry_point(|| unsafe {
        let receiver = &mut *receiver.cast::<TextDestReceiver>();
        let attributes = compat::get_attributes(descriptor);
        // The FmgrInfo of a built-in type is reused, but its fn_extra was freed with the last statement's memory.
        let reused_count = (receiver.output_functions.iter().zip(attributes))
            .take_while(|((type_oid, _), attribute)| {
                *type_oid == attribute.atttypid && syscache::is_built_in(*type_oid)
            })
            .count();
        receiver.output_functions.truncate(reused_count);
        for (_, output) in &mut receiver.output_functions {
            (output.fn_extra, output.fn_mcxt) = (std::ptr::null_mut(), pg_sys::CurrentMemoryContext);
        }
        for attribute in &attributes[reused_count..] {
            let (mut function, mut is_varlena, mut output) = (pg_sys::Oid::INVALID, false, pg_sys::FmgrInfo::default());
            pg_sys::getTypeOutputInfo(attribute.atttypid, &mut function, &mut is_varlena);
            pg_sys::fmgr_info(function, &mut output);
            receiver.output_functions.push((attribute.atttypid, output));
        }
        if let Some(result) = receiver.results.as_mut().and_then(|results| results.last_mut()) {
            result.column_names = datum::get_columns(descriptor).into_iter().map(|(name, _)| name).collect();
        }
        Ok(())
    })
}

unsafe extern "C-unwind" fn receive_slot(
    slot: *mut pg_sys::TupleTableSlot,
    receiver: *mut pg_sys::DestReceiver,
) -> bool {
    // SAFETY: as in `start_receiver`; the slot has a value for each output function.
    elog::guard_entry_point(|| unsafe {
        let TextDestReceiver { output_functions, row_context, results, row_count, .. } =
            &mut *receiver.cast::<TextDestReceiver>();
        *row_count += 1;
        if ((*slot).tts_nvalid as usize) < output_functions.len() {
            pg_sys::slot_getsomeattrs_int(slot, output_functions.len() as c_int);
        }
        let mut result = results.as_mut().and_then(|results| results.last_mut());
        if let Some(result) = &mut result {
            result.row_count += 1;
            result.last_row.clear();
        }
        row_context.run_and_reset(|| {
            let mut row_bytes = 0;
            for (column_index, (_, output)) in output_functions.iter_mut().enumerate() {
                let is_null = *(*slot).tts_isnull.add(column_index);
                let value = if is_null {
                    c"".as_ptr()
                } else {
                    pg_sys::OutputFunctionCall(output, *(*slot).tts_values.add(column_index))
                };
                if let Some(result) = &mut result {
                    let value = CStr::from_ptr(value);
                    row_bytes += value.count_bytes();
                    check_row_size(row_bytes)?;
                    result.last_row.push(encoding::from_server(value));
                }
            }
            Ok(true)
        })
    })
}
