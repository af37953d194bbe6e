//! TOAST diagnostics: current storage, compression trials and OID usage.

pub mod audit;
mod conversion;
mod headers;
pub mod oids;
pub mod trial;

use crate::pg::version;

fn get_lz4_unavailable_reason() -> &'static str {
    if !version::HAS_COLUMN_COMPRESSION {
        "lz4 is not available: it requires PostgreSQL 14 or later"
    } else {
        "lz4 is not available: this server was built without it"
    }
}
