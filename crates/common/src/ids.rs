//! The server's 32-bit identifiers, as types that cannot be mixed up with each other or with a count.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! define_id {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u32);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        impl From<$name> for serde_json::Value {
            fn from(id: $name) -> Self {
                id.0.into()
            }
        }
    };
}

define_id!(
    #[derive(PartialOrd, Ord)]
    Oid
);
define_id!(
    #[derive(PartialOrd, Ord)]
    BlockNumber
);
define_id!(
    /// A transaction ID. It wraps around, so it has `precedes` and no `Ord`.
    Xid
);
define_id!(MultiXactId);

impl Oid {
    pub const INVALID: Self = Self(0);
}

impl BlockNumber {
    pub const INVALID: Self = Self(u32::MAX);
}

impl Xid {
    pub const INVALID: Self = Self(0);

    /// `TransactionIdIsNormal` (transam.h): false for the invalid, bootstrap and frozen XIDs.
    #[inline]
    pub fn is_normal(self) -> bool {
        self.0 >= 3
    }

    /// The number of XIDs from this one to `later`, as SQL's `age` counts them.
    #[inline]
    pub fn get_age(self, later: Self) -> i32 {
        later.0.wrapping_sub(self.0) as i32
    }

    /// Compares normal XIDs modulo 2^32, as `TransactionIdPrecedes` (transam.c) does.
    #[inline]
    pub fn precedes(self, other: Self) -> bool {
        other.get_age(self) < 0
    }
}
