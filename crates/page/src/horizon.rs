//! The kinds of xmin horizon. A dead tuple is removable if its deleter precedes the horizon, and the kinds differ.

use common::ids::Xid;

macro_rules! define_horizon {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name(pub Xid);

        impl From<$name> for Xid {
            fn from(horizon: $name) -> Self {
                horizon.0
            }
        }
    };
}

define_horizon!(
    /// `GetOldestNonRemovableTransactionId` now, which the calling statement's own MVCC snapshot holds back.
    CurrentHorizon
);
define_horizon!(
    /// What a VACUUM would use once the calling statement has ended.
    VacuumHorizon
);
define_horizon!(
    /// What a VACUUM FULL would use then. Its own MVCC snapshot counts, so writers in any database hold it back.
    RewriteHorizon
);
