//! Runs pg_dump on the scratch database, and measures its time, memory and output size.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use common::error::{Error, Result};
use common::sqlstate::SqlState;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::arguments::JsonObject;
use super::context::{StepContext, not_applicable_error};
use super::scratch;
use crate::diagnostics::large_objects::dump::{DumpEstimateRow, estimate_dump_cost_for_version};
use crate::jobs::job::{self, Job, JobChannel};
use crate::jobs::session::run_in_cancelable_transaction;
use crate::pg::executor::spi;
use crate::pg::ipc::stop_request;
use crate::pg::ipc::worker::export_worker;
use crate::pg::os::host::read_process_memory;
use crate::pg::version;
use crate::pg::xact::transaction;
use crate::remote::target;
use crate::remote::verification::ScratchArea;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case", expecting = "custom or directory")]
enum DumpFormat {
    Custom,
    Directory,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DumpStep {
    /// A path, or a file name in the server's bin directory.
    program: String,
    format: DumpFormat,
}

/// Computes `lo_dump_estimate` for one version of pg_dump, in a database that need not have the extension.
#[derive(Serialize, Deserialize)]
struct DumpEstimateJob {
    version: u32,
}

export_worker!(DumpEstimateJob);

impl Job for DumpEstimateJob {
    type Output = Option<DumpEstimateRow>;

    fn run(self, _: &JobChannel) -> Result<Self::Output> {
        transaction::run_in_transaction(|transaction| {
            transaction::with_snapshot(transaction, |snapshot| estimate_dump_cost_for_version(snapshot, self.version))
        })
    }
}

/// Runs `command` to completion with stdout and stderr in `log_path`, and returns its peak RSS in bytes.
fn run_command(command: &mut Command, log_path: &Path) -> Result<u64> {
    let (output, program) = (File::create(log_path)?, command.get_program().display().to_string());
    let child = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn();
    let (mut child, mut peak_rss_bytes) =
        (child.map_err(|error| not_applicable_error(format!("could not execute {program}: {error}")))?, 0);
    loop {
        // Poll VmHWM, because ru_maxrss would include the child's memory from before exec.
        peak_rss_bytes = read_process_memory(child.id(), "VmHWM").unwrap_or(0).max(peak_rss_bytes);
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(peak_rss_bytes),
            Some(_) => {
                return Err(Error::new(SqlState(*b"38000"), format!("{program} failed"))
                    .detail(read_first_lines(log_path)?.join("\n")));
            }
            None => {}
        }
        if let Err(stop_error) = stop_request::wait_interruptibly(Duration::from_millis(2)) {
            child.kill().and_then(|()| child.wait())?;
            return Err(stop_error);
        }
    }
}

fn read_first_lines(path: &Path) -> Result<Vec<String>> {
    Ok(BufReader::new(File::open(path)?).lines().map_while(Result::ok).take(20).collect())
}

/// Returns the number that follows `label` in the first lines of the file.
fn find_number_after(label: &str, path: &Path) -> Result<Option<u64>> {
    Ok(read_first_lines(path)?.iter().find_map(|line| {
        line.split_once(label)?.1.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
    }))
}

pub fn measure_dump(context: &StepContext, dump: &DumpStep) -> Result<JsonObject> {
    let (can_execute_program, connection_parameters) = run_in_cancelable_transaction(|transaction| {
        Ok((
            spi::query_value(transaction, "SELECT pg_has_role('pg_execute_server_program', 'USAGE')", &[])?
                == Some(true),
            target::get_local_parameters(transaction)?,
        ))
    })?;
    let (true, Some(ScratchArea::Database(database))) = (can_execute_program, &context.execution_target.scratch) else {
        return Err(not_applicable_error(
            "dump requires a scratch database and the privileges of pg_execute_server_program",
        ));
    };
    let (program, directory) =
        (std::env::current_exe()?.with_file_name("").join(&dump.program), scratch::get_temp_directory(database));
    let (log_path, archive_path) = (directory.join("log"), directory.join("archive"));
    std::fs::create_dir_all(&directory)?;
    run_command(Command::new(&program).arg("--version"), &log_path)?;
    let version =
        find_number_after("(PostgreSQL) ", &log_path)?.filter(|&version| version >= version::MAJOR_VERSION.into());
    let version = version.ok_or_else(|| {
        not_applicable_error(format!(
            "{} is not pg_dump version {} or later",
            program.display(),
            version::MAJOR_VERSION
        ))
    })?;

    let mut command = Command::new(&program);
    command
        .args(["--no-sync", "--no-password", if dump.format == DumpFormat::Custom { "-Fc" } else { "-Fd" }, "-f"])
        .arg(&archive_path);
    command
        .envs(connection_parameters.iter().map(|(keyword, value)| (format!("PG{}", keyword.to_uppercase()), value)))
        .env("PGDATABASE", database);
    let start_time = Instant::now();
    let memory_bytes = run_command(&mut command, &log_path)?;
    let elapsed_ms = start_time.elapsed().as_secs_f64() * 1e3;
    run_command(
        Command::new(program.with_file_name("pg_restore")).env("LC_ALL", "C").arg("-l").arg(&archive_path),
        &log_path,
    )?;

    let (mut file_count, mut dump_bytes, mut toc_bytes) = (1, archive_path.metadata()?.len(), None);
    if dump.format == DumpFormat::Directory {
        (file_count, dump_bytes, toc_bytes) = (0, 0, Some(archive_path.join("toc.dat").metadata()?.len()));
        for entry in archive_path.read_dir()? {
            (file_count, dump_bytes) = (file_count + 1, dump_bytes + entry?.metadata()?.len());
        }
    }
    let estimate = job::run_job(&DumpEstimateJob { version: version as u32 }, context.execution_target.database)?;
    let metrics = json!({
        "version": version, "ms": elapsed_ms, "memory_bytes": memory_bytes, "dump_bytes": dump_bytes, "files": file_count,
        "toc_bytes": toc_bytes, "toc_entries": find_number_after("TOC Entries: ", &log_path)?,
        "estimated_memory_bytes": estimate.as_ref().map(|estimate| estimate.memory_bytes),
        "estimated_toc_entries": estimate.as_ref().map(|estimate| estimate.toc_entries),
        "estimated_files": toc_bytes.and(estimate.map(|estimate| estimate.directory_files)),
    });
    std::fs::remove_dir_all(&directory)?;
    Ok(serde_json::from_value(metrics)?)
}
