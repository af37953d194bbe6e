//! Zero-sized proofs of backend state. Without that state, the server function behind a safe wrapper would crash.

use std::marker::PhantomData;

/// Proof that a transaction is in progress. It is only ever lent, for no longer than the transaction lasts.
pub struct Transaction(PhantomData<*const ()>);

/// Proof that a transaction is in progress and has an active snapshot.
pub struct MvccSnapshot(Transaction);

impl Transaction {
    /// # Safety
    /// A transaction is in progress for all of `'tx`.
    pub(in crate::pg) unsafe fn assume_in_progress<'tx>() -> &'tx Self {
        &Self(PhantomData)
    }
}

impl MvccSnapshot {
    /// # Safety
    /// A transaction is in progress, with an active snapshot, for all of `'tx`.
    pub(in crate::pg) unsafe fn assume_active<'tx>() -> &'tx Self {
        &Self(Transaction(PhantomData))
    }
}

impl std::ops::Deref for MvccSnapshot {
    type Target = Transaction;

    fn deref(&self) -> &Transaction {
        &self.0
    }
}
