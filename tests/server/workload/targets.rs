//! Other servers as targets: PostgreSQL 10 with a password, and PgBouncer.

use crate::support::cluster::{self, Cluster, get_bin_directory};
use crate::support::pooler::{PASSWORD, start_pooler};
use crate::support::runs::wait_for_transactions;
use crate::support::session::Session;

/// Creates the foreign server `far` for `target` with a user mapping, and returns a session of the role `tester`.
fn set_up_foreign_server(local: &Cluster, target: &Cluster, port: u32) -> Session {
    target
        .connect()
        .execute(&format!("CREATE ROLE guarded LOGIN PASSWORD '{PASSWORD}'; GRANT ALL ON SCHEMA public TO guarded"));
    local.connect().execute(&format!(
        "CREATE ROLE tester LOGIN; SELECT bench_grant('tester'); CREATE EXTENSION postgres_fdw;
         CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{}', port '{port}', dbname 'postgres', fetch_size '9');
         GRANT USAGE ON FOREIGN SERVER far TO tester;
         CREATE USER MAPPING FOR tester SERVER far OPTIONS (user 'guarded', password '{PASSWORD}')",
        target.path().display()
    ));
    local.connect_as("tester", "postgres")
}

#[test]
fn postgresql_10_target_works_and_password_is_not_stored() {
    let (local, old_cluster) = (
        Cluster::start(),
        Cluster::start_without_extension(get_bin_directory("10"), "shared_preload_libraries = 'pg_stat_statements'"),
    );
    let mut tester = set_up_foreign_server(&local, &old_cluster, 5432);
    old_cluster.connect().execute("CREATE EXTENSION pg_stat_statements");
    tester.assert_error("CALL bench_run(target => 'far')", "42P01", "tables are missing");
    tester.execute("CALL bench_init(scale => 2, target => 'far')");
    tester.execute("CALL bench_run(target => 'far', clients => 3, transactions_per_client => 50, mode => 'prepared', settings => '{\"work_mem\": \"5 MB\"}')");
    old_cluster.connect().assert_query("SELECT count(*), max(aid) > 100000 FROM pgbench_history", "150|t");
    tester.assert_query(
        "SELECT driver, server_version LIKE '10.%', xids, wal_bytes > 0 FROM bench_lab.runs",
        "connections|t|150|t",
    );
    tester.assert_query(
        "SELECT DISTINCT calls, server_calls, wal_bytes FROM bench_lab.statements WHERE statement LIKE '%pgbench%'",
        "150|150|",
    );
    tester.assert_query("SELECT sum(transactions), sum(wal_records) FROM bench_lab.timeline", "150|");
    assert!(tester.query_text("CALL bench_experiment('txid_scaling', '{\"targets\": [\"far\"], \"clients\": [1, 2], \"seconds\": 0.1}')").contains("|done|On PostgreSQL 10."));

    let dump = cluster::run_command(local.build_command("pg_dump").args(["-a"]));
    assert!(
        dump.contains("far")
            && !dump.contains("horse")
            && !tester.query_text("SELECT bench_export(1)").contains("horse")
    );

    let run_id =
        tester.query_text("SELECT bench_start('select-only', target => 'far', clients => 2, duration => '1h')");
    wait_for_transactions(&mut tester);
    old_cluster.run_pg_ctl(&["stop", "-m", "immediate"]);
    tester.assert_error(&format!("CALL bench_wait({run_id})"), "08006", "connection to the target was lost");
    tester.assert_query(
        &format!(
            "SELECT status, transactions > 0, notes ~ 'a client aborted' FROM bench_lab.runs WHERE run_id = {run_id}"
        ),
        "failed|t|t",
    );
    tester.assert_error("CALL bench_run(target => 'far')", "08001", "could not connect");
}

#[test]
fn granted_role_requires_own_password_to_connect() {
    let local = Cluster::start();
    let (mut tester, mut admin) = (set_up_foreign_server(&local, &local, 5432), local.connect());
    let build_run_sql = |target: &str| {
        format!("CALL bench_run('SELECT 1', transactions_per_client => 1, driver => 'connections', target => {target})")
    };
    let connection_string = format!("'host={} user=postgres dbname=postgres'", local.path().display());
    tester.execute(&build_run_sql("'far'"));
    tester.assert_error(&build_run_sql("NULL"), "42501", "superuser");
    tester.assert_error(&build_run_sql(&connection_string), "42501", "superuser");
    tester.assert_error(&build_run_sql("'near'"), "42704", "near");
    tester.assert_error(
        &build_run_sql("'far', settings => '{\"log_statement\": \"all\"}'"),
        "08001",
        "permission denied",
    );
    // The target uses trust authentication for this role, so it never verifies the password.
    tester.execute("ALTER USER MAPPING FOR tester SERVER far OPTIONS (SET user 'postgres')");
    tester.assert_error(&build_run_sql("'far'"), "2F003", "password is required");
    tester.assert_error("CALL bench_init(target => 'far')", "2F003", "password is required");
    tester.execute("ALTER USER MAPPING FOR tester SERVER far OPTIONS (DROP password)");
    tester.assert_error(&build_run_sql("'far'"), "2F003", "password is required");
    admin.execute("REVOKE USAGE ON FOREIGN SERVER far FROM tester");
    tester.assert_error(&build_run_sql("'far'"), "42501", "foreign server");

    admin.execute(&build_run_sql(&connection_string));
    for target_with_password in ["host=x password=horse", "postgresql://me:horse@x/db", "host=x password='horse"] {
        let error = admin.assert_error(&build_run_sql(&format!("$${target_with_password}$$")), "22023", "target");
        assert!(!format!("{error:?}").contains("horse"));
    }
    admin.assert_query("SELECT count(*) FROM bench_lab.runs", "2");
}

#[test]
fn pgbouncer_allows_more_clients_than_max_connections() {
    let (local, pooled_cluster) = (Cluster::start(), Cluster::start_with_settings("max_connections = 20"));
    let mut tester = set_up_foreign_server(&local, &pooled_cluster, 6432);
    let _pooler =
        start_pooler(&pooled_cluster, 6432, "auth_type = md5\npool_mode = transaction\ndefault_pool_size = 5");
    tester.execute("CALL bench_init(target => 'far')");
    for mode in ["simple", "extended"] {
        tester.execute(&format!(
            "CALL bench_run(target => 'far', clients => 40, transactions_per_client => 5, mode => '{mode}')"
        ));
    }
    pooled_cluster.connect().assert_query(
        "SELECT count(*), sum(delta) = (SELECT sum(bbalance) FROM pgbench_branches) FROM pgbench_history",
        "400|t",
    );
}

#[test]
fn user_mapping_cannot_redirect_connection_or_reference_file() {
    let local = Cluster::start();
    let mut tester = set_up_foreign_server(&local, &local, 5432);
    let mut admin = local.connect();
    admin.execute(&format!(
        "CREATE FOREIGN DATA WRAPPER unvalidated;
         CREATE SERVER approved FOREIGN DATA WRAPPER unvalidated OPTIONS (host '{}', dbname 'postgres', own_option 'x');
         GRANT USAGE ON FOREIGN SERVER approved TO tester",
        local.path().display()
    ));
    tester.execute(&format!(
        "CREATE USER MAPPING FOR tester SERVER approved OPTIONS (user 'guarded', password '{PASSWORD}')"
    ));
    let run_sql = "CALL bench_run('SELECT 1', transactions_per_client => 1, target => 'approved')";
    tester.execute(run_sql);
    for option in ["host", "dbname", "options", "passfile", "sslkey", "replication"] {
        tester.execute(&format!("ALTER USER MAPPING FOR tester SERVER approved OPTIONS (ADD {option} '/nonexistent')"));
        tester.assert_error(run_sql, "42501", &format!("option \"{option}\" is not allowed in the user mapping"));
        tester.execute(&format!("ALTER USER MAPPING FOR tester SERVER approved OPTIONS (DROP {option})"));
    }
    admin.execute("ALTER SERVER approved OPTIONS (ADD replication 'database')");
    tester.assert_error(run_sql, "42501", "replication");
}

#[test]
fn superuser_can_disable_password_required_as_in_postgres_fdw() {
    let local = Cluster::start();
    let (mut tester, mut admin) = (set_up_foreign_server(&local, &local, 5432), local.connect());
    let run_sql = "CALL bench_run('SELECT 1', transactions_per_client => 1, target => 'far')";
    tester.execute("ALTER USER MAPPING FOR tester SERVER far OPTIONS (SET user 'tester', DROP password)");
    tester.assert_error(run_sql, "2F003", "password is required");
    if admin.get_major_version() >= 18 {
        admin.execute("ALTER SERVER far OPTIONS (ADD use_scram_passthrough 'true')");
        assert!(tester.assert_error(run_sql, "2F003", "password").detail().unwrap().contains("use_scram_passthrough"));
    }
    let disable_password_sql = "ALTER USER MAPPING FOR tester SERVER far OPTIONS (ADD password_required 'false')";
    tester.assert_error(disable_password_sql, "42501", "superuser-only");
    admin.execute(disable_password_sql);
    tester.execute(run_sql);

    // Without postgres_fdw's validator, the role can set password_required itself, so it must be ignored.
    admin.execute(&format!(
        "CREATE FOREIGN DATA WRAPPER unvalidated;
         CREATE SERVER plain FOREIGN DATA WRAPPER unvalidated OPTIONS (host '{}'); GRANT USAGE ON FOREIGN SERVER plain TO tester",
        local.path().display()
    ));
    tester.execute("CREATE USER MAPPING FOR tester SERVER plain OPTIONS (password_required 'false')");
    tester.assert_error(&run_sql.replace("far", "plain"), "2F003", "password is required");
}

#[test]
fn reserved_connections_are_not_counted_as_free() {
    let local = Cluster::start();
    let target =
        Cluster::start_without_extension(get_bin_directory("18"), "max_connections = 20\nreserved_connections = 10");
    let mut tester = set_up_foreign_server(&local, &target, 5432);
    let run_sql = "CALL bench_run('SELECT 1', clients => 10, transactions_per_client => 1, target => 'far')";
    tester.assert_error(run_sql, "53300", "10 connections are required, but max_connections allows only 6 more");
    target.connect().execute("GRANT pg_use_reserved_connections TO guarded");
    tester.execute(run_sql);
}
