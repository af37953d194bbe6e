//! Host and process information from /proc.

use common::error::Result;
use serde_json::{Value, json};

use crate::pg::executor::spi;
use crate::pg::xact::Transaction;

pub fn get_core_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn read_proc_field(path: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    Some(text.lines().find_map(|line| line.strip_prefix(name)?.trim_start().strip_prefix(':'))?.trim().to_owned())
}

fn read_proc_bytes(path: &str, name: &str) -> Option<u64> {
    Some(read_proc_field(path, name)?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

/// Reads a field of /proc/PID/status, such as VmRSS, in bytes. `process` is a PID or "self".
pub fn read_process_memory(process: impl std::fmt::Display, field_name: &str) -> Option<u64> {
    read_proc_bytes(&format!("/proc/{process}/status"), field_name)
}

pub fn get_host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn get_host_info(transaction: &Transaction) -> Result<Value> {
    Ok(json!({
        "cores": get_core_count(),
        "cpu": read_proc_field("/proc/cpuinfo", "model name"),
        "memory_bytes": read_proc_bytes("/proc/meminfo", "MemTotal"),
        "platform": spi::query_value::<String>(transaction, "SELECT substring(version() FROM ' on ([^,]*)')", &[])?,
    }))
}
