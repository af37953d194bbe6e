//! Large object fixtures.

use super::cluster::{WAIT_TIMEOUT, wait_until};
use super::session::Session;

pub fn wait_for_scan(session: &mut Session, table: &str) {
    let is_locked_sql = format!("SELECT count(*) > 0 FROM pg_locks WHERE relation = '{table}'::regclass");
    wait_until("the scan has locked the table", WAIT_TIMEOUT, || session.query_text(&is_locked_sql) == "t");
}

pub fn create_large_objects(session: &mut Session, first_oid: u32, last_oid: u32) {
    session.execute(&format!("SELECT count(lo_create(n::oid)) FROM generate_series({first_oid}, {last_oid}) n"));
}
