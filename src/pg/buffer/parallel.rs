//! Splits a scan of a large relation between this backend and parallel workers.

use std::ffi::CStr;
use std::sync::atomic::AtomicU64;

use common::error::{Error, Result};
use common::ids::Oid;
use pgrx::pg_sys;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::block_scan::{MIN_CHUNK_BLOCKS, WorkerCountEstimator};
use super::throttle;
use crate::pg::catalog::relation::Relation;
use crate::pg::compat;
use crate::pg::ipc::interrupt;
use crate::pg::os::host;
use crate::pg::utils::guc;
use crate::pg::xact::MvccSnapshot;
use crate::pg::xact::Transaction;
use crate::pg::xact::{lock_waiters, transaction};

pub use super::block_scan::ParallelBlockScan;

const QUEUE_BYTES: usize = 64 << 10;
const TOC_KEY: u64 = 0xB10A7;

/// A scan of a relation's blocks that can be split between processes.
pub trait ParallelScanJob: Serialize + DeserializeOwned {
    type PartialResult: Serialize + DeserializeOwned;

    fn scan_blocks(&self, relation: &Relation, blocks: ParallelBlockScan<'_>) -> Result<Self::PartialResult>;
}

/// Implemented by `export_job!`.
pub trait ExportedScanJob: ParallelScanJob {
    const SYMBOL: &'static [u8];
}

/// Defines the parallel worker entry point for a `ParallelScanJob`.
macro_rules! export_job {
    ($job:ident) => {
        impl $crate::pg::buffer::parallel::ExportedScanJob for $job {
            const SYMBOL: &'static [u8] = concat!("pg_bench_lab_job_", stringify!($job), "\0").as_bytes();
        }

        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(export_name = concat!("pg_bench_lab_job_", stringify!($job)))]
            unsafe extern "C-unwind" fn entry(
                segment: *mut pgrx::pg_sys::dsm_segment,
                toc: *mut pgrx::pg_sys::shm_toc,
            ) {
                // SAFETY: the server starts the worker with the segment that `scan_relation` created for this job.
                $crate::pg::utils::elog::guard_entry_point(|| unsafe {
                    $crate::pg::buffer::parallel::run_parallel_worker::<$job>(segment, toc)
                })
            }
        };
    };
}
pub(crate) use export_job;

/// Followed in shared memory by a queue for each worker, then the serialized job.
#[repr(C, align(8))]
struct ParallelScanShared {
    next_block: AtomicU64,
    block_count: u32,
    relation: Oid,
    worker_count: usize,
    job_bytes: usize,
}

impl ParallelScanShared {
    fn create_block_scan(&self) -> ParallelBlockScan<'_> {
        ParallelBlockScan::new_parallel(&self.next_block, self.block_count)
    }
}

fn get_max_workers(relation: &Relation, block_count: u32, min_blocks: usize) -> usize {
    // SAFETY: reads of backend-local state. Workers need a snapshot to copy.
    let is_parallel_safe = block_count as usize >= min_blocks
        && !relation.is_temporary()
        && !throttle::ScanThrottle::from_settings().is_limited()
        && transaction::can_clean_up_workers()
        && unsafe { !pg_sys::IsInParallelMode() && pg_sys::ActiveSnapshotSet() };
    if is_parallel_safe { guc::get_integer_setting(c"max_parallel_maintenance_workers") } else { 0 }
}

/// Runs `job` over all blocks of `relation`, and returns the partial results in unspecified order.
pub fn scan_relation<J: ExportedScanJob>(job: &J, relation: &Relation) -> Result<Vec<J::PartialResult>> {
    let (block_count, next_block) = (relation.block_count(), AtomicU64::new(0));
    let estimator = if block_count > MIN_CHUNK_BLOCKS {
        // As in the planner, 0 requests workers regardless of the relation size.
        let min_blocks = guc::get_integer_setting(c"min_parallel_table_scan_size");
        WorkerCountEstimator::start(
            get_max_workers(relation, block_count, min_blocks),
            min_blocks == 0,
            host::get_core_count,
        )
    } else {
        // There is only one chunk, so skip the GUC lookups, which add up over thousands of small partitions.
        WorkerCountEstimator::start(0, false, host::get_core_count)
    };
    let mut partial_results =
        vec![job.scan_blocks(relation, ParallelBlockScan::new_serial(&next_block, block_count, &estimator))?];
    if let worker_count @ 1.. = estimator.requested_workers() {
        partial_results.extend(scan_with_workers(
            job,
            relation,
            ParallelScanShared { next_block, block_count, relation: relation.oid(), worker_count, job_bytes: 0 },
        )?);
    }
    Ok(partial_results)
}

fn scan_with_workers<J: ExportedScanJob>(
    job: &J,
    relation: &Relation,
    mut shared_state: ParallelScanShared,
) -> Result<Vec<J::PartialResult>> {
    let worker_count = shared_state.worker_count;
    let symbol = CStr::from_bytes_with_nul(J::SYMBOL).map_err(Error::internal)?;
    let serialized_job = postcard::to_stdvec(job)?;
    shared_state.job_bytes = serialized_job.len();
    let size = size_of::<ParallelScanShared>() + worker_count * QUEUE_BYTES + serialized_job.len();
    // SAFETY: the protocol in the server's README.parallel. `size` covers all that is written to the chunk.
    unsafe {
        pg_sys::EnterParallelMode();
        let context =
            pg_sys::CreateParallelContext(c"$libdir/pg_bench_lab".as_ptr(), symbol.as_ptr(), worker_count as i32);
        (*context).estimator.space_for_chunks += size.next_multiple_of(pg_sys::ALIGNOF_BUFFER as usize);
        (*context).estimator.number_of_keys += 1;
        pg_sys::InitializeParallelDSM(context);
        let shared = pg_sys::shm_toc_allocate((*context).toc, size).cast::<ParallelScanShared>();
        shared.write(shared_state);
        get_queue_address(shared, worker_count).copy_from_nonoverlapping(serialized_job.as_ptr(), serialized_job.len());
        for worker_index in 0..worker_count {
            pg_sys::shm_mq_set_receiver(
                pg_sys::shm_mq_create(get_queue_address(shared, worker_index).cast(), QUEUE_BYTES),
                pg_sys::MyProc,
            );
        }
        pg_sys::shm_toc_insert((*context).toc, TOC_KEY, shared.cast());
        pg_sys::LaunchParallelWorkers(context);

        let partial_results = job
            .scan_blocks(relation, (*shared).create_block_scan())
            .and_then(|leader_result| gather_results::<J>(relation.snapshot(), context, shared, leader_result));
        pg_sys::DestroyParallelContext(context);
        pg_sys::ExitParallelMode();
        partial_results
    }
}

/// The address of queue `index`. With `index` equal to the worker count, the address of the serialized job.
unsafe fn get_queue_address(shared_state: *mut ParallelScanShared, index: usize) -> *mut u8 {
    // SAFETY: callers keep the index within the chunk.
    unsafe { shared_state.add(1).cast::<u8>().add(index * QUEUE_BYTES) }
}

unsafe fn gather_results<J: ParallelScanJob>(
    transaction: &Transaction,
    context: *mut pg_sys::ParallelContext,
    shared_state: *mut ParallelScanShared,
    leader_result: J::PartialResult,
) -> Result<Vec<J::PartialResult>> {
    let mut partial_results = vec![leader_result];
    // SAFETY: each launched worker has a queue, and a message stays valid until the queue is detached.
    unsafe {
        let launched_count = (*context).nworkers_launched as usize;
        for worker_index in 0..launched_count {
            let handle = (*(*context).worker.add(worker_index)).bgwhandle;
            let queue =
                pg_sys::shm_mq_attach(get_queue_address(shared_state, worker_index).cast(), (*context).seg, handle);
            let (mut length, mut data) = (0, std::ptr::null_mut());
            let status = loop {
                match pg_sys::shm_mq_receive(queue, &mut length, &mut data, true) {
                    pg_sys::shm_mq_result::SHM_MQ_WOULD_BLOCK => interrupt::wait_latch(lock_waiters::CHECK_INTERVAL),
                    status => break status,
                }
                lock_waiters::check_lock_waiters(transaction)?;
            };
            if status == pg_sys::shm_mq_result::SHM_MQ_SUCCESS {
                partial_results.push(postcard::from_bytes(std::slice::from_raw_parts(data.cast(), length))?);
            }
            pg_sys::shm_mq_detach(queue);
        }
        // Raises the error of a worker that sent nothing.
        pg_sys::WaitForParallelWorkersToFinish(context);
        if partial_results.len() <= launched_count {
            return Err(Error::internal("parallel worker exited without sending its result"));
        }
    }
    Ok(partial_results)
}

/// # Safety
/// The arguments are those of a worker that `scan_relation::<J>` launched.
pub unsafe fn run_parallel_worker<J: ParallelScanJob>(
    segment: *mut pg_sys::dsm_segment,
    toc: *mut pg_sys::shm_toc,
) -> Result<()> {
    // SAFETY: guaranteed by the caller. The worker is in the leader's lock group, so the open does not wait.
    unsafe {
        // ParallelWorkerMain has restored the transaction and the active snapshot of the leader.
        let snapshot = MvccSnapshot::assume_active();
        let shared_state = pg_sys::shm_toc_lookup(toc, TOC_KEY, false).cast::<ParallelScanShared>();
        let job: J = postcard::from_bytes(std::slice::from_raw_parts(
            get_queue_address(shared_state, (*shared_state).worker_count),
            (*shared_state).job_bytes,
        ))?;
        let queue = get_queue_address(shared_state, pg_sys::ParallelWorkerNumber as usize).cast();
        pg_sys::shm_mq_set_sender(queue, pg_sys::MyProc);
        let queue = pg_sys::shm_mq_attach(queue, segment, std::ptr::null_mut());
        let partial_result =
            job.scan_blocks(&Relation::open(snapshot, (*shared_state).relation)?, (*shared_state).create_block_scan())?;
        compat::send_to_queue(queue, &postcard::to_stdvec(&partial_result)?);
    }
    Ok(())
}
