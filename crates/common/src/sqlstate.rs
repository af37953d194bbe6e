//! The SQLSTATE codes that the extension raises or tests for.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SqlState(pub [u8; 5]);

impl SqlState {
    pub const WARNING: Self = Self(*b"01000");
    pub const CANNOT_CONNECT: Self = Self(*b"08001");
    pub const CONNECTION_FAILURE: Self = Self(*b"08006");
    pub const FEATURE_NOT_SUPPORTED: Self = Self(*b"0A000");
    pub const CARDINALITY_VIOLATION: Self = Self(*b"21000");
    pub const NUMERIC_VALUE_OUT_OF_RANGE: Self = Self(*b"22003");
    pub const NULL_NOT_ALLOWED: Self = Self(*b"22004");
    pub const DIVISION_BY_ZERO: Self = Self(*b"22012");
    pub const INVALID_PARAMETER: Self = Self(*b"22023");
    pub const UNIQUE_VIOLATION: Self = Self(*b"23505");
    pub const ACTIVE_TRANSACTION: Self = Self(*b"25001");
    pub const READ_ONLY_TRANSACTION: Self = Self(*b"25006");
    pub const PASSWORD_REQUIRED: Self = Self(*b"2F003");
    pub const INVALID_AUTHORIZATION: Self = Self(*b"28000");
    pub const UNDEFINED_DATABASE: Self = Self(*b"3D000");
    pub const SERIALIZATION_FAILURE: Self = Self(*b"40001");
    pub const DEADLOCK: Self = Self(*b"40P01");
    pub const INSUFFICIENT_PRIVILEGE: Self = Self(*b"42501");
    pub const SYNTAX_ERROR: Self = Self(*b"42601");
    pub const UNDEFINED_COLUMN: Self = Self(*b"42703");
    pub const UNDEFINED_OBJECT: Self = Self(*b"42704");
    pub const DUPLICATE_OBJECT: Self = Self(*b"42710");
    pub const DATATYPE_MISMATCH: Self = Self(*b"42804");
    pub const WRONG_OBJECT_TYPE: Self = Self(*b"42809");
    pub const UNDEFINED_TABLE: Self = Self(*b"42P01");
    pub const UNDEFINED_PARAMETER: Self = Self(*b"42P02");
    pub const DUPLICATE_TABLE: Self = Self(*b"42P07");
    pub const TOO_MANY_CONNECTIONS: Self = Self(*b"53300");
    pub const CONFIGURATION_LIMIT_EXCEEDED: Self = Self(*b"53400");
    pub const PROGRAM_LIMIT_EXCEEDED: Self = Self(*b"54000");
    pub const OBJECT_NOT_IN_PREREQUISITE_STATE: Self = Self(*b"55000");
    pub const OBJECT_IN_USE: Self = Self(*b"55006");
    pub const LOCK_NOT_AVAILABLE: Self = Self(*b"55P03");
    pub const QUERY_CANCELED: Self = Self(*b"57014");
    /// A scan exceeded its time budget. It is converted to a status value, and never raised to the client.
    pub const BUDGET_EXCEEDED: Self = Self(*b"57L01");
    /// An experiment's precondition is not met. It is converted to an outcome, and never raised to the client.
    pub const NOT_APPLICABLE: Self = Self(*b"57L02");
    pub const ADMIN_SHUTDOWN: Self = Self(*b"57P01");
    pub const UNDEFINED_FILE: Self = Self(*b"58P01");
    pub const IO_ERROR: Self = Self(*b"58030");
    pub const INTERNAL: Self = Self(*b"XX000");
    pub const DATA_CORRUPTED: Self = Self(*b"XX001");
    pub const INDEX_CORRUPTED: Self = Self(*b"XX002");

    pub fn parse(code: &str) -> Option<Self> {
        code.as_bytes().try_into().ok().map(Self)
    }
}
