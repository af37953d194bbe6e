//! Queries and fixtures for benchmark runs.

use super::cluster::{Cluster, WAIT_TIMEOUT, wait_until};
use super::session::Session;

pub const FROM_WORKERS: &str = "FROM pg_stat_activity WHERE backend_type LIKE 'pg_bench_lab%'";

pub const DRIVERS: [&str; 2] = ["workers", "connections"];

pub const FROM_LAST_RUN: &str = "FROM bench_lab.runs WHERE run_id = (SELECT max(run_id) FROM bench_lab.runs)";

/// Returns the last run's warning codes, except `driver_saturated`, which depends on the machine's load.
pub fn get_warning_codes(session: &mut Session) -> Vec<String> {
    let mut codes = session.query_rows(&format!("SELECT jsonb_array_elements(warnings) ->> 'code' {FROM_LAST_RUN}"));
    codes.retain(|code| code != "driver_saturated");
    codes
}

pub fn wait_for_transactions(session: &mut Session) {
    wait_until("a run has completed a transaction", WAIT_TIMEOUT, || {
        session.query_number("SELECT count(*) FROM bench_lab.progress WHERE transactions > 0") > 0.0
    });
}

pub fn assert_balances_consistent(session: &mut Session) {
    session.assert_query(
        "SELECT count(*) = (SELECT sum(transactions) FROM bench_lab.runs), sum(delta) = (SELECT sum(abalance) FROM pgbench_accounts),
                sum(delta) = (SELECT sum(tbalance) FROM pgbench_tellers), sum(delta) = (SELECT sum(bbalance) FROM pgbench_branches)
         FROM pgbench_history",
        "t|t|t|t",
    );
}

pub const SEEN_VALUES_SQL: &str = "SELECT string_agg(v, ',' ORDER BY v) FROM seen";

pub fn start_with_seen_table() -> (Cluster, Session) {
    let cluster = Cluster::start();
    let mut session = cluster.connect();
    session.execute("CREATE TABLE seen (v text)");
    (cluster, session)
}
