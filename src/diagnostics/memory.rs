//! This backend's memory usage by memory context.

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use serde_json::{Map, Value};

use crate::pg::catalog::acl;
use crate::pg::executor::spi;
use crate::pg::os::host::read_process_memory;
use crate::pg::version;
use crate::pg::xact::Transaction;

pub fn build_memory_report(transaction: &Transaction) -> Result<Vec<Map<String, Value>>> {
    if !version::HAS_MEMORY_CONTEXTS_VIEW {
        return Err(Error::new(
            SqlState::FEATURE_NOT_SUPPORTED,
            "backend_memory_report requires PostgreSQL 14 or later",
        )
        .hint("Older servers do not have the view pg_backend_memory_contexts."));
    }
    // The view is restricted because its ident column may contain query text. That column is not returned.
    acl::run_as_extension_owner(transaction, || {
        spi::query_rows(
            transaction,
            "SELECT name, count(*) AS contexts, sum(total_bytes)::bigint AS total_bytes, sum(used_bytes)::bigint AS used_bytes,
                    $1::bigint AS resident_bytes
             FROM pg_backend_memory_contexts GROUP BY name ORDER BY 3 DESC, 1",
            &[read_process_memory("self", "VmRSS").into()],
        )
    })
}
