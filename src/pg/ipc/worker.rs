//! Dynamic background workers. A worker is terminated when its launching process drops the handle or exits,
//! unless it was detached.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int};

use bytemuck::Zeroable;
use common::error::Result;
use common::ids::Oid;
use pgrx::pg_sys::{self, Datum};

use super::exit::register_exit_callback;
use super::shared_memory::DsmSegment;
use super::stop_request;
use crate::pg::catalog::acl;
use crate::pg::compat;
use crate::pg::executor::{client_port, spi};
use crate::pg::utils::guc;
use crate::pg::xact::Transaction;
use crate::pg::xact::transaction;

/// The main function of a background worker. It runs as the role that launched it.
pub trait WorkerMain {
    type SharedState: Zeroable + Sync;
    type Slot: Zeroable + Sync;
    /// The backend_type in pg_stat_activity.
    const NAME: &'static str;
    /// Whether SIGTERM and SIGINT are stop requests. Otherwise SIGTERM terminates the statement and the process.
    const SHUTS_DOWN_GRACEFULLY: bool = false;

    fn main(segment: &DsmSegment<Self::SharedState, Self::Slot>, worker_index: usize) -> Result<()>;
}

/// Implemented by `export_worker!`.
pub trait ExportedWorker {
    const SYMBOL: &'static str;
}

/// Defines the entry point for a `WorkerMain`. The version in the symbol name keeps a session that has an older
/// library loaded from starting a worker with a different shared memory layout.
macro_rules! export_worker {
    ($main:ident $(<$parameter:ident>)?) => {
        impl $crate::pg::ipc::worker::ExportedWorker for $main $(<$parameter>)? {
            const SYMBOL: &'static str =
                concat!("pg_bench_lab_worker_", env!("CARGO_PKG_VERSION_MINOR"), stringify!($main) $(, stringify!($parameter))?);
        }

        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(export_name = concat!("pg_bench_lab_worker_", env!("CARGO_PKG_VERSION_MINOR"), stringify!($main) $(, stringify!($parameter))?))]
            unsafe extern "C-unwind" fn entry(segment: pgrx::pg_sys::Datum) {
                // SAFETY: the postmaster starts the process with the argument that `WorkerHandle::start` registered.
                $crate::pg::utils::elog::guard_entry_point(|| unsafe {
                    $crate::pg::ipc::worker::run_background_worker::<$main $(<$parameter>)?>(segment)
                })
            }
        };
    };
}
pub(crate) use export_worker;

/// Passed to the worker in bgw_extra.
#[derive(Clone, Copy)]
struct WorkerStartupArgs {
    database: Oid,
    role: Oid,
    worker_index: usize,
}

thread_local! {
    static OWNED_HANDLES: RefCell<Vec<*mut pg_sys::BackgroundWorkerHandle>> = {
        register_exit_callback(|| OWNED_HANDLES.with_borrow(|handles| handles.iter().copied().for_each(terminate_worker)));
        RefCell::default()
    };
}

fn terminate_worker(handle: *mut pg_sys::BackgroundWorkerHandle) {
    // SAFETY: handles are freed only after removal from OWNED_HANDLES. A worker that has exited is ignored.
    unsafe { pg_sys::TerminateBackgroundWorker(handle) }
}

pub struct WorkerHandle(*mut pg_sys::BackgroundWorkerHandle);

impl WorkerHandle {
    /// `None` if no worker slot is free.
    pub fn start<M: WorkerMain + ExportedWorker>(
        segment: &DsmSegment<M::SharedState, M::Slot>,
        worker_index: usize,
        database: Oid,
    ) -> Option<Self> {
        fn copy_to_c_array(target: &mut [c_char], text: &str) {
            target.iter_mut().zip(text.bytes()).for_each(|(target, byte)| *target = byte as c_char);
        }
        let mut worker = pg_sys::BackgroundWorker {
            bgw_flags: (pg_sys::BGWORKER_SHMEM_ACCESS | pg_sys::BGWORKER_BACKEND_DATABASE_CONNECTION) as c_int,
            bgw_start_time: pg_sys::BgWorkerStartTime::BgWorkerStart_ConsistentState,
            bgw_restart_time: pg_sys::BGW_NEVER_RESTART,
            bgw_main_arg: segment.handle().into(),
            bgw_notify_pid: std::process::id() as i32,
            ..Default::default()
        };
        copy_to_c_array(&mut worker.bgw_name, M::NAME);
        copy_to_c_array(&mut worker.bgw_type, M::NAME);
        copy_to_c_array(&mut worker.bgw_library_name, "$libdir/pg_bench_lab");
        copy_to_c_array(&mut worker.bgw_function_name, M::SYMBOL);
        let startup_args = WorkerStartupArgs { database, role: acl::get_current_user(), worker_index };
        let mut handle = std::ptr::null_mut();
        // SAFETY: `startup_args` fits in bgw_extra. The handle must outlive transactions, hence TopMemoryContext.
        unsafe {
            worker.bgw_extra.as_mut_ptr().cast::<WorkerStartupArgs>().write_unaligned(startup_args);
            let previous_context = pg_sys::MemoryContextSwitchTo(pg_sys::TopMemoryContext);
            let is_registered = pg_sys::RegisterDynamicBackgroundWorker(&mut worker, &mut handle);
            pg_sys::MemoryContextSwitchTo(previous_context);
            is_registered.then(|| {
                OWNED_HANDLES.with_borrow_mut(|handles| handles.push(handle));
                Self(handle)
            })
        }
    }

    /// The postmaster sets the launching process's latch when this becomes true.
    pub fn has_exited(&self) -> bool {
        // SAFETY: the handle is valid.
        unsafe { pg_sys::GetBackgroundWorkerPid(self.0, &mut 0) == pg_sys::BgwHandleStatus::BGWH_STOPPED }
    }

    /// `None` unless the worker is running.
    pub fn get_pid(&self) -> Option<i32> {
        let mut pid = 0;
        // SAFETY: the handle is valid.
        let status = unsafe { pg_sys::GetBackgroundWorkerPid(self.0, &mut pid) };
        (status == pg_sys::BgwHandleStatus::BGWH_STARTED).then_some(pid)
    }

    pub fn terminate(&self) {
        terminate_worker(self.0);
    }

    /// Lets the worker outlive this process.
    pub fn detach(&self) {
        self.remove_from_owned();
    }

    fn remove_from_owned(&self) -> bool {
        OWNED_HANDLES.with_borrow_mut(|handles| handles.extract_if(.., |handle| *handle == self.0).count() > 0)
    }
}

impl Drop for WorkerHandle {
    fn drop(&mut self) {
        if self.remove_from_owned() {
            self.terminate();
        }
        // SAFETY: allocated by the registration, and freed once.
        unsafe { pg_sys::pfree(self.0.cast()) }
    }
}

/// # Safety
/// This process was started by `WorkerHandle::start::<M>`, with `handle` as its argument.
pub unsafe fn run_background_worker<M: WorkerMain>(handle: Datum) -> Result<()> {
    if M::SHUTS_DOWN_GRACEFULLY {
        stop_request::install_signal_handlers();
    } else {
        compat::set_signal_handler(pg_sys::SIGTERM, compat::die);
    }
    compat::set_signal_handler(pg_sys::SIGHUP, compat::SignalHandlerForConfigReload);
    // SAFETY: guaranteed by the caller.
    unsafe {
        pg_sys::BackgroundWorkerUnblockSignals();
        let startup_args = (*pg_sys::MyBgworkerEntry).bgw_extra.as_ptr().cast::<WorkerStartupArgs>().read_unaligned();
        // If the segment no longer exists, the launching process has already detached from it.
        let Some(segment) = DsmSegment::attach(handle.value() as u32) else { return Ok(()) };
        pg_sys::BackgroundWorkerInitializeConnectionByOid(
            startup_args.database.0.into(),
            startup_args.role.0.into(),
            0,
        );
        pg_sys::pgstat_report_appname(c"pg_bench_lab".as_ptr());
        transaction::run_in_transaction(|transaction| {
            client_port::install_client_port(transaction);
            Ok(())
        })?;
        M::main(&segment, startup_args.worker_index)
    }
}

/// Counts the background worker slots that are free or used by parallel workers.
pub fn count_free_slots(transaction: &Transaction) -> Result<usize> {
    let holds_slot = |&pid: &i32| {
        // SAFETY: the server returns null, or a C string that lasts until the next call.
        unsafe {
            let worker_type = pg_sys::GetBackgroundWorkerTypeByPid(pid);
            !worker_type.is_null() && CStr::from_ptr(worker_type) != c"parallel worker"
        }
    };
    // backend_type is hidden from a role without privileges, but pid is not.
    let pids: Vec<i32> = spi::query_column(transaction, "SELECT pid FROM pg_stat_get_activity(NULL)", &[])?;
    Ok(guc::get_integer_setting(c"max_worker_processes").saturating_sub(pids.into_iter().filter(holds_slot).count()))
}
