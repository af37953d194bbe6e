//! An ExecutorEnd hook that counts a query's affected rows, and its planned and launched parallel workers. Only the
//! executor state has these counts: a plan silently runs with fewer workers if no slot is free.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, NodeTag, PlanState, QueryDesc};
use stats::latency::Counter;

use super::receiver::count_affected_rows;

type PlanStateWalker = unsafe extern "C-unwind" fn(*mut PlanState, *mut c_void) -> bool;

// Without pgrx's guard: an error longjmps over the frames below, which have no destructors.
unsafe extern "C-unwind" {
    fn standard_ExecutorEnd(query: *mut QueryDesc);
    #[cfg_attr(feature = "since16", link_name = "planstate_tree_walker_impl")]
    fn planstate_tree_walker(node: *mut PlanState, walker: PlanStateWalker, context: *mut c_void) -> bool;
}

#[derive(bytemuck::Zeroable)]
pub struct ParallelUsage {
    pub planned: Counter,
    pub launched: Counter,
}

static mut PREVIOUS_HOOK: unsafe extern "C-unwind" fn(*mut QueryDesc) = standard_ExecutorEnd;

thread_local! {
    static USAGE: Cell<*const ParallelUsage> = const { Cell::new(std::ptr::null()) };
}

/// Adds to `usage` for each query that ends during `operation`, including queries nested in functions.
pub fn with_executor_hook<T>(usage: &ParallelUsage, operation: impl FnOnce() -> T) -> T {
    struct UsageGuard;
    impl Drop for UsageGuard {
        fn drop(&mut self) {
            USAGE.set(std::ptr::null());
        }
    }
    static INSTALL_ONCE: std::sync::Once = std::sync::Once::new();
    // SAFETY: only this thread accesses the hook. It is never removed, as a library loaded later chains to it.
    INSTALL_ONCE.call_once(|| unsafe {
        PREVIOUS_HOOK = (&raw mut pg_sys::ExecutorEnd_hook).replace(Some(end_executor)).unwrap_or(standard_ExecutorEnd);
    });
    USAGE.set(usage);
    let _guard = UsageGuard;
    operation()
}

unsafe extern "C-unwind" fn end_executor(query: *mut QueryDesc) {
    // SAFETY: the server passes a started query, whose plan state lives until `PREVIOUS_HOOK` has run.
    unsafe {
        count_affected_rows(&*query);
        if (*(*query).estate).es_use_parallel_mode {
            count_parallel_workers((*query).planstate, null_mut());
        }
        PREVIOUS_HOOK(query);
    }
}

unsafe extern "C-unwind" fn count_parallel_workers(node: *mut PlanState, context: *mut c_void) -> bool {
    // SAFETY: the node tag identifies the type of a node and of its plan. USAGE is set only while its counters live.
    unsafe {
        let (Some(state), Some(usage)) = (node.as_ref(), USAGE.get().as_ref()) else { return false };
        let (has_run, planned, launched) = match state.type_ {
            NodeTag::T_GatherState => {
                let gather = &*node.cast::<pg_sys::GatherState>();
                (gather.initialized, (*state.plan.cast::<pg_sys::Gather>()).num_workers, gather.nworkers_launched)
            }
            NodeTag::T_GatherMergeState => {
                let gather = &*node.cast::<pg_sys::GatherMergeState>();
                (gather.initialized, (*state.plan.cast::<pg_sys::GatherMerge>()).num_workers, gather.nworkers_launched)
            }
            _ => (false, 0, 0),
        };
        if has_run {
            usage.planned.add(planned as u64);
            usage.launched.add(launched as u64);
        }
        planstate_tree_walker(node, count_parallel_workers, context)
    }
}
