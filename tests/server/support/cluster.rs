//! A temporary cluster. Dropping it asserts that the server log reports no crash and no resource leak.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::session::Session;

const NOBODY_ID: u32 = 65534;
const BASE_SETTINGS: &str = "
listen_addresses = ''
fsync = off
autovacuum = off
synchronize_seqscans = off
max_prepared_transactions = 5
wal_level = logical
";

/// pg_hba.conf requires md5 authentication for the role `guarded`, and trusts all other roles.
pub struct Cluster {
    directory: TempDir,
    bin_directory: PathBuf,
    /// RLIMIT_AS of each server process, in bytes.
    memory_limit: Option<u64>,
}

/// The PIDs of a cluster's processes after SIGSTOP. Dropping it sends SIGCONT.
pub struct SuspendedProcesses(Vec<String>);

impl SuspendedProcesses {
    fn send_signal(&self, signal_name: &str) {
        // Ignore the exit status: a process may have exited since it was listed.
        Command::new("kill").arg(format!("-{signal_name}")).args(&self.0).output().unwrap();
    }
}

impl Drop for SuspendedProcesses {
    fn drop(&mut self) {
        self.send_signal("CONT");
    }
}

/// Returns the directory in the environment variable `variable`, which `scripts/test` sets.
pub fn get_env_directory(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set; run scripts/test")).into()
}

/// Returns the bin directory of PostgreSQL `version`, one of the additional versions that `scripts/test` installs.
pub fn get_bin_directory(version: &str) -> PathBuf {
    get_env_directory("PG_BENCH_LAB_WORK").join(format!("postgresql-{version}/bin"))
}

fn is_root() -> bool {
    std::fs::metadata("/proc/self").unwrap().uid() == 0
}

/// Runs `command`, asserts that it succeeds, and returns its stdout.
pub fn run_command(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&[output.stderr, output.stdout].concat())
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// A child process that is killed on drop.
pub struct ChildProcess(pub std::process::Child);

impl Drop for ChildProcess {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

pub const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

pub fn wait_until(description: &str, timeout: Duration, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < timeout, "timed out after {timeout:?} waiting until: {description}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Cluster {
    pub fn start() -> Self {
        Self::start_with_settings("")
    }

    pub fn start_with_settings(settings: &str) -> Self {
        let cluster = Self::start_without_extension(get_env_directory("PG_BENCH_LAB_BIN"), settings);
        cluster
            .connect()
            .execute("CREATE EXTENSION pg_bench_lab; CREATE EXTENSION pgstattuple; CREATE EXTENSION pageinspect");
        cluster
    }

    /// Limits each process's address space to `bytes`, so that allocations fail as with vm.overcommit_memory = 2.
    pub fn start_with_memory_limit(bytes: u64) -> Self {
        let mut cluster = Self::create_initialized(get_env_directory("PG_BENCH_LAB_BIN"));
        cluster.memory_limit = Some(bytes);
        cluster.configure_and_start("shared_buffers = 16MB\njit = off");
        cluster.connect().execute("CREATE EXTENSION pg_bench_lab");
        cluster
    }

    pub fn start_without_extension(bin_directory: PathBuf, settings: &str) -> Self {
        let cluster = Self::create_initialized(bin_directory);
        cluster.configure_and_start(settings);
        cluster
    }

    /// Upgrades the cluster to the version under test with pg_upgrade.
    pub fn upgrade(self) -> Self {
        let new_cluster = Self::create_initialized(get_env_directory("PG_BENCH_LAB_BIN"));
        self.run_pg_ctl(&["stop"]);
        let (old_data_directory, mut command) =
            (self.path().join("data"), new_cluster.build_owner_command("pg_upgrade"));
        run_command(
            command
                .env_remove("PGHOST")
                .args(["--no-sync", "-D", "data", "-b"])
                .arg(&self.bin_directory)
                .arg("-d")
                .arg(old_data_directory),
        );
        new_cluster.configure_and_start("");
        new_cluster
    }

    /// Copies a template data directory, so that initdb runs once per installation.
    fn create_initialized(bin_directory: PathBuf) -> Self {
        static INITDB_LOCK: Mutex<()> = Mutex::new(());
        let template =
            get_env_directory("PG_BENCH_LAB_WORK").join("templates").join(bin_directory.strip_prefix("/").unwrap());
        let (cluster, guard) = (Self::create_empty(bin_directory), INITDB_LOCK.lock().unwrap());
        let data_directory = cluster.path().join("data");
        if !template.exists() {
            // With data checksums, setting a hint bit writes WAL, so the tests can detect a scan that sets one.
            run_command(
                cluster
                    .build_owner_command("initdb")
                    .args("--no-sync -k -A trust -U postgres -E UTF8 --locale=C".split(' ')),
            );
            let hba_path = data_directory.join("pg_hba.conf");
            std::fs::write(
                &hba_path,
                format!("local all guarded md5\n{}", std::fs::read_to_string(&hba_path).unwrap()),
            )
            .unwrap();
            std::fs::create_dir_all(template.parent().unwrap())
                .and_then(|()| std::fs::rename(&data_directory, &template))
                .unwrap();
        }
        drop(guard);
        run_command(Command::new("cp").arg("-a").arg(template).arg(data_directory));
        cluster
    }

    pub fn start_standby(&self, settings: &str) -> Self {
        let standby = Self::create_empty(self.bin_directory.clone());
        run_command(
            standby
                .build_owner_command("pg_basebackup")
                .args(["-R", "--no-sync", "-c", "fast", "-D", "data", "-h"])
                .arg(self.path()),
        );
        standby.configure_and_start(settings);
        standby
    }

    fn create_empty(bin_directory: PathBuf) -> Self {
        let directory = tempfile::tempdir_in(get_env_directory("PG_BENCH_LAB_WORK")).unwrap();
        if is_root() {
            chown(directory.path(), Some(NOBODY_ID), None).unwrap();
        }
        Self { directory, bin_directory, memory_limit: None }
    }

    fn configure_and_start(&self, settings: &str) {
        let config_path = self.path().join("data/postgresql.conf");
        let socket_setting = format!("unix_socket_directories = '{}'", self.path().display());
        std::fs::write(
            &config_path,
            [&std::fs::read_to_string(&config_path).unwrap(), BASE_SETTINGS, &socket_setting, settings].join("\n"),
        )
        .unwrap();
        self.run_pg_ctl(&["start"]);
    }

    /// Renices the postmaster, so that new backends do not starve concurrent tests of CPU.
    pub fn lower_priority(&self) {
        run_command(Command::new("renice").args(["-n", "15", "-p", &self.get_postmaster_pid()]));
    }

    fn get_postmaster_pid(&self) -> String {
        std::fs::read_to_string(self.path().join("data/postmaster.pid")).unwrap().lines().next().unwrap().to_owned()
    }

    /// Sends SIGSTOP to every server process to simulate a hung host: connections stay open but get no response.
    pub fn suspend(&self) -> SuspendedProcesses {
        let mut processes = SuspendedProcesses(vec![self.get_postmaster_pid()]);
        processes.send_signal("STOP");
        let child_pids = run_command(Command::new("pgrep").args(["-P", &processes.0[0]]));
        processes.0.extend(child_pids.lines().map(str::to_owned));
        processes.send_signal("STOP");
        processes
    }

    pub fn get_connection_string(&self, port: u16) -> String {
        format!("host={} port={port} user=postgres dbname=postgres", self.path().display())
    }

    pub fn read_log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path().join("log")).unwrap_or_default()).into_owned()
    }

    /// Runs `script` in `database` with psql, and returns the unaligned rows.
    pub fn run_psql(&self, database: &str, script: &str) -> String {
        std::fs::write(self.path().join("script.sql"), script).unwrap();
        run_command(self.build_command("psql").env("PGCLIENTENCODING", "UTF8").args([
            "-XAtq",
            "-v",
            "ON_ERROR_STOP=1",
            "-f",
            "script.sql",
            database,
        ]))
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Builds a command for the client program `name` in `bin_directory`, set up to connect to this cluster.
    pub fn build_command_in(&self, bin_directory: &Path, name: &str) -> Command {
        let mut command = Command::new(bin_directory.join(name));
        command.current_dir(self.path()).env("PGHOST", self.path()).env("PGUSER", "postgres").env("PGDATA", "data");
        command
    }

    pub fn build_command(&self, name: &str) -> Command {
        self.build_command_in(&self.bin_directory, name)
    }

    pub fn build_owner_command(&self, name: &str) -> Command {
        let mut command = self.build_command(name);
        if is_root() {
            command.uid(NOBODY_ID).gid(NOBODY_ID);
        }
        command
    }

    pub fn run_pg_ctl(&self, arguments: &[&str]) {
        let limit_option = self.memory_limit.map(|bytes| format!("--as={bytes}"));
        let mut command = self.build_owner_command("/usr/bin/prlimit");
        run_command(
            command
                .arg("--core=0")
                .args(limit_option)
                .arg(self.bin_directory.join("pg_ctl"))
                .args(["-s", "-w", "-l", "log"])
                .args(arguments),
        );
    }

    pub fn connect(&self) -> Session {
        self.connect_as("postgres", "postgres")
    }

    pub fn connect_as(&self, user: &str, database: &str) -> Session {
        self.connect_to_port(5432, user, database)
    }

    /// `port` may be a connection pooler's.
    pub fn connect_to_port(&self, port: u16, user: &str, database: &str) -> Session {
        let mut config = postgres::Config::new();
        config.port(port).host_path(self.path()).user(user).dbname(database);
        loop {
            match config.connect(postgres::NoTls) {
                // On a standby, a recovery conflict may terminate the connection during startup. Retry.
                Err(error) if error.code().is_some_and(|sqlstate| ["40001", "40P01"].contains(&sqlstate.code())) => {}
                result => return Session(result.unwrap()),
            }
        }
    }

    /// Applies `modify` to the file of `relation` while the server is stopped. Disables data checksums, so that the
    /// modified page reaches the extension's decoders.
    pub fn modify_relation_file(&self, relation: &str, modify: impl FnOnce(&mut Vec<u8>)) {
        let path = self
            .path()
            .join("data")
            .join(self.connect().query_text(&format!("SELECT pg_relation_filepath('{relation}')")));
        self.run_pg_ctl(&["stop"]);
        // Ignore the exit status: pg_checksums fails if checksums are already disabled.
        self.build_owner_command("pg_checksums").args(["--disable", "--no-sync"]).output().unwrap();
        let mut bytes = std::fs::read(&path).unwrap();
        modify(&mut bytes);
        std::fs::write(path, bytes).unwrap();
        self.run_pg_ctl(&["start"]);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.build_owner_command("pg_ctl").args(["stop", "-s", "-m", "immediate"]).output().unwrap();
        let log = self.read_log();
        let failure_patterns = [
            "terminated by signal",
            "PANIC",
            "TRAP:",
            "reference leak",
            "refcount leak",
            "was not closed",
            "you don't own a lock",
            "pg_bench_lab: panicked",
        ];
        for line in log.lines().filter(|line| failure_patterns.iter().any(|pattern| line.contains(pattern))) {
            eprintln!("server log: {line}");
            assert!(std::thread::panicking(), "server log reports a crash or a resource leak");
        }
    }
}
