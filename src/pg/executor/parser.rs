//! Syntax checks with the server's raw parser, without name resolution.

use common::error::Result;
use pgrx::pg_sys;

use crate::pg::utils::encoding;
use crate::pg::xact::Transaction;
use crate::pg::xact::transaction;

/// Nothing is executed.
pub fn check_syntax(transaction: &Transaction, sql: &str) -> Result<()> {
    transaction::run_in_subxact_and_rollback(transaction, || {
        // SAFETY: the argument is a C string, and the parse tree is freed with the subtransaction's memory.
        unsafe { pg_sys::pg_parse_query(encoding::to_server(sql)) };
        Ok(())
    })
}
