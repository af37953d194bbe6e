//! Transaction control in procedures.

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use pgrx::pg_sys;

use super::token::Transaction;
use crate::pg::fmgr::call::FunctionCall;
use crate::pg::utils::guc;

fn transaction_block_error(name: &str) -> Error {
    Error::new(SqlState::ACTIVE_TRANSACTION, format!("{name} cannot run inside a transaction block"))
        .detail("It commits internally, or starts background workers, which cannot see uncommitted changes.")
        .hint("Run it as a top-level statement, outside BEGIN and outside functions, with autocommit on.")
}

pub fn prevent_in_transaction_block(name: &str) -> Result<()> {
    // SAFETY: a read of backend-local state.
    if unsafe { pg_sys::IsTransactionBlock() } { Err(transaction_block_error(name)) } else { Ok(()) }
}

/// Proof that the running procedure was called in a nonatomic context, and so may commit.
pub struct NonAtomicContext(());

impl NonAtomicContext {
    pub fn enter(call: &FunctionCall, name: &str) -> Result<Self> {
        if call.is_nonatomic() { Ok(Self(())) } else { Err(transaction_block_error(name)) }
    }

    /// `commit` takes `&mut self`, so nothing that borrows this token can be used after it.
    pub fn transaction(&self) -> &Transaction {
        // SAFETY: a procedure runs in a transaction, and SPI_commit starts the next one.
        unsafe { Transaction::assume_in_progress() }
    }

    /// Commits, and holds no snapshot until the next query. Read the call's arguments first.
    pub fn commit(&mut self) {
        // SAFETY: `enter` has checked that the call is nonatomic.
        unsafe {
            pg_sys::SPI_connect_ext(pg_sys::SPI_OPT_NONATOMIC as i32);
            pg_sys::SPI_commit();
            pg_sys::SPI_finish();
            pg_sys::InvalidateCatalogSnapshot();
        }
    }

    /// Commits before a long wait. The next transaction holds no snapshot or lock, so transaction_timeout is disabled.
    pub fn release_snapshot(&mut self) {
        self.commit();
        if guc::get_transaction_timeout() > 0 {
            guc::set_local_setting(c"transaction_timeout", c"0");
        }
    }
}
