//! PgBouncer in front of a cluster, on a socket in that cluster's directory.

use std::process::Stdio;

use super::cluster::{ChildProcess, Cluster, WAIT_TIMEOUT, wait_until};

pub const PASSWORD: &str = "s3cret horse";

/// Starts PgBouncer on `port`. The roles `postgres`, `app` and `guarded` can connect, all with `PASSWORD`.
pub fn start_pooler(cluster: &Cluster, port: u16, settings: &str) -> ChildProcess {
    let (path, config_file) = (cluster.path().display(), format!("pool{port}.ini"));
    let users = ["postgres", "app", "guarded"].map(|user| format!("\"{user}\" \"{PASSWORD}\"\n")).concat();
    std::fs::write(cluster.path().join("users"), users).unwrap();
    let configuration = format!(
        "[databases]\n* = host={path}\n[pgbouncer]\nunix_socket_dir = {path}\nlisten_port = {port}\nauth_type = trust
auth_file = users\n{settings}"
    );
    std::fs::write(cluster.path().join(&config_file), configuration).unwrap();
    let pooler = ChildProcess(
        cluster.build_owner_command("/usr/sbin/pgbouncer").arg(config_file).stderr(Stdio::null()).spawn().unwrap(),
    );
    wait_until("PgBouncer listens", WAIT_TIMEOUT, || cluster.path().join(format!(".s.PGSQL.{port}")).exists());
    pooler
}
