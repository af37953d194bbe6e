//! The background worker that executes an experiment: setup, the trials in random order, the finding and cleanup.
//! It coordinates the runs itself. User SQL executes in other workers, so this one can always clean up after a stop request.

use std::collections::BTreeMap;
use std::time::Duration;

use common::error::{Error, Result};
use common::rng::Random;
use common::sqlstate::SqlState;
use common::validation::from_json;
use serde::Serialize;
use serde_json::{Value, json};
use stats::Measurement;

use super::arguments::JsonObject;
use super::context::{StepContext, not_applicable_error};
use super::definition::{Definition, ScratchKind, Step};
use super::request::{ExperimentRequest, MIN_WORKER_COUNT, SummaryKind};
use super::scratch::{self, TempResource};
use super::trials::{self, TrialConfig};
use super::{comparison, findings, preconditions, ranking};
use crate::jobs::job::{Job, JobChannel};
use crate::jobs::launch;
use crate::jobs::registry::{self, JobHandle, JobSlotGuard};
use crate::jobs::session::{override_session_defaults, run_in_cancelable_transaction};
use crate::pg::executor::spi;
use crate::pg::ipc::stop_request;
use crate::pg::ipc::worker::export_worker;
use crate::pg::server;
use crate::pg::utils::guc;
use crate::pg::xact::{Transaction, transaction};
use crate::remote::verification::ScratchArea;
use crate::store::experiments::{self as stored, WarningCount};
use crate::store::{EXPERIMENTS, StoredError};
use crate::workload::collector::control_connection::ControlConnection;
use crate::workload::collector::server_info::ServerInfo;

const MAX_REPORTED_WARNINGS: usize = 3;

export_worker!(ExperimentRequest);

impl Job for ExperimentRequest {
    type Output = ();
    const BACKEND_TYPE: &'static str = "pg_bench_lab director";
    const HANDLES_STOP_REQUESTS: bool = true;

    fn run(self, channel: &JobChannel) -> Result<()> {
        let state = ExperimentState::start(self)?;
        channel.report_registered(state.handle)?;
        state.execute()
    }

    fn worker_slots_error(&self) -> Error {
        launch::worker_slots_error(MIN_WORKER_COUNT)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum ExperimentOutcome {
    Done,
    NotApplicable,
    Failed,
}

#[derive(Serialize)]
struct ExperimentResult {
    outcome: ExperimentOutcome,
    finding: String,
    /// A comparison's verdict and ratios, or the `servers` of an experiment with targets.
    result: Option<Value>,
    error: Option<StoredError>,
}

struct ExperimentState {
    request: ExperimentRequest,
    definition: Definition,
    job_slot: JobSlotGuard,
    handle: JobHandle,
    random: Random,
    temp_resources: Vec<TempResource>,
    measurements: Vec<Measurement>,
    /// Each server's version and settings, stored as the `result` of an experiment with targets.
    target_settings: Option<Value>,
}

impl ExperimentState {
    fn start(request: ExperimentRequest) -> Result<Self> {
        override_session_defaults()?;
        let (definition, job_slot) =
            (from_json::<Definition>("definition", &request.definition)?, registry::acquire_job_slot()?);
        let x_name = match &request.summary_kind {
            SummaryKind::Sweep { x_name, .. } => Some(x_name),
            _ => definition.x.as_ref(),
        };
        let server_info = ServerInfo::fetch(&mut ControlConnection::open(None, server::get_database_oid())?)?;
        let fields = json!({
            "x_name": x_name, "name": request.name, "params": request.params, "headline": definition.headline,
            "server_version": guc::get_setting(c"server_version"),
            "server_settings": server_info.server_settings,
        });
        let handle = run_in_cancelable_transaction(|transaction| {
            EXPERIMENTS.insert_running_row(transaction, fields, job_slot.0.token())
        })?;
        Ok(Self {
            request,
            definition,
            job_slot,
            handle,
            random: Random::new(handle.token),
            temp_resources: Vec::new(),
            measurements: Vec::new(),
            target_settings: None,
        })
    }

    fn execute(mut self) -> Result<()> {
        let trials_result = self.run_trials();
        let is_stopped = stop_request::is_stop_requested();
        stop_request::begin_cleanup(is_stopped);
        self.job_slot.0.phase.set("cleaning up");
        let experiment_result = trials_result.unwrap_or_else(|error| self.build_failure_result(error, is_stopped));
        scratch::drop_temp_resources(self.handle.id, self.temp_resources, is_stopped)?;
        let fields = serde_json::to_value(experiment_result)?;
        transaction::run_in_transaction(|transaction| EXPERIMENTS.update_row(transaction, self.handle, fields))?;
        self.job_slot.finish();
        Ok(())
    }

    fn build_failure_result(&self, error: Error, is_stopped: bool) -> ExperimentResult {
        let build_result = |outcome, finding| ExperimentResult { outcome, finding, result: None, error: None };
        if error.state == SqlState::NOT_APPLICABLE {
            return build_result(ExperimentOutcome::NotApplicable, format!("Not run: {}.", error.message));
        }
        let finding =
            if is_stopped { "Stopped before completion.".to_owned() } else { format!("Failed: {}.", error.message) };
        let has_failed_run = || {
            transaction::run_in_transaction(|transaction| stored::has_failed_run(transaction, self.handle.id))
                .unwrap_or(false)
        };
        let has_verdict =
            matches!(self.request.summary_kind, SummaryKind::Comparison(_)) && (is_stopped || has_failed_run());
        ExperimentResult {
            result: has_verdict.then(comparison::build_inconclusive_result),
            error: (!is_stopped).then(|| error.into()),
            ..build_result(ExperimentOutcome::Failed, finding)
        }
    }

    fn run_trials(&mut self) -> Result<ExperimentResult> {
        self.job_slot.0.phase.set("setting up");
        scratch::drop_stale_temp_resources()?;
        let check_server =
            |target| preconditions::check_preconditions(&self.request, &self.definition, self.handle.id, target);
        let mut servers = self.request.targets.iter().cloned().map(check_server).collect::<Result<Vec<_>>>()?;
        if self.request.targets.iter().any(Option::is_some) {
            self.target_settings = Some(fetch_server_settings(&servers)?);
        }
        servers
            .iter_mut()
            .enumerate()
            .try_for_each(|(server_index, context)| self.set_up_server(context, server_index))?;
        let variants = trials::list_variants(&self.request, &self.definition);
        let mut trial_configs = trials::build_trial_configs(&self.request, &self.definition, &variants, &servers)?;
        let (seed, trial_count) =
            (self.random.next_u64() as i64 >> 16, self.request.repeats * trial_configs.len() as u64);
        for repeat in 1..=self.request.repeats {
            let mut trial_order: Vec<usize> = (0..trial_configs.len()).collect();
            if !self.definition.in_order {
                trial_order.sort_by_cached_key(|_| self.random.next_u64());
            }
            for (completed_count, config_index) in ((repeat - 1) * trial_configs.len() as u64..).zip(trial_order) {
                let trial_config = &mut trial_configs[config_index];
                self.job_slot.0.update_progress(Duration::ZERO, 0, completed_count as f64 / trial_count as f64);
                self.job_slot.0.phase.set(&format!(
                    "repeat {repeat} of {}, {}",
                    self.request.repeats,
                    findings::format_label(&trial_config.variant.name, "x", trial_config.x)
                ));
                let context = StepContext { seed: seed + repeat as i64, ..trial_config.build_context()? };
                match if trial_config.skip_reason.is_none() {
                    self.run_trial(trial_config, context, repeat)
                } else {
                    Ok(())
                } {
                    Err(error) if error.state == SqlState::NOT_APPLICABLE => {
                        trial_config.skip_reason = Some(error.message.clone())
                    }
                    result => result?,
                }
            }
        }
        self.build_final_result(&servers, &trial_configs)
    }

    fn set_up_server(&mut self, context: &mut StepContext, server_index: usize) -> Result<()> {
        if self.definition.scratch != ScratchKind::None {
            let (name, is_database) = (
                format!("bench_lab_scratch_{:x}_{server_index}", self.handle.token),
                self.definition.scratch == ScratchKind::Database,
            );
            self.temp_resources.push(TempResource {
                target: context.execution_target.target.clone(),
                is_database,
                name: name.clone(),
            });
            scratch::record_temp_resources(self.handle.id, &self.temp_resources)?;
            self.temp_resources[server_index].create()?;
            if is_database {
                let find_database_oid = |transaction: &Transaction| {
                    spi::query_value(
                        transaction,
                        "SELECT oid FROM pg_database WHERE datname = $1",
                        &[name.as_str().into()],
                    )
                };
                context.execution_target.database = run_in_cancelable_transaction(find_database_oid)?
                    .ok_or_else(|| Error::internal(format!("scratch database \"{name}\" does not exist")))?;
            }
            // search_path has only this schema, so that an unqualified name never resolves to a user's table.
            context
                .execution_target
                .settings
                .insert("search_path".to_owned(), if is_database { "public".to_owned() } else { name.clone() });
            context.variables.insert("scratch".to_owned(), name.as_str().into());
            context.execution_target.scratch =
                Some(if is_database { ScratchArea::Database(name) } else { ScratchArea::Schema(name) });
        }
        self.definition
            .setup
            .iter()
            .try_for_each(|step| context.execute_step(step).map(drop).map_err(|error| error.with_prefix("setup")))
    }

    fn run_trial(&mut self, trial_config: &TrialConfig<'_>, mut context: StepContext, repeat: u64) -> Result<()> {
        let first_new_index = self.measurements.len();
        context.variables.insert("repeat".to_owned(), repeat.into());
        context.check_preconditions(if repeat == 1 { &trial_config.variant.needs } else { &[] })?;
        let Definition { before_each, workload, probes, .. } = &self.definition;
        before_each
            .iter()
            .chain(&trial_config.variant.setup)
            .try_for_each(|step| context.execute_step(step).map(drop))?;
        let mut last_run_server = None;
        for step in workload.iter().chain(probes) {
            let output = context.execute_step(step)?;
            let run_server = match (step, context.run_id) {
                (Step::Run(_), Some(run_id)) => trial_config.find_run_server(run_id)?,
                _ => None,
            };
            let server = run_server.as_ref().unwrap_or(&trial_config.server).clone();
            last_run_server = run_server.or(last_run_server);
            for (x, metric, value) in extract_metrics(output, trial_config.x) {
                let (server, variant, unit) = (
                    server.clone(),
                    trial_config.variant.name.clone(),
                    findings::get_metric_unit(&metric).map(str::to_owned),
                );
                self.measurements.push(Measurement {
                    server,
                    variant,
                    x,
                    repeat,
                    metric,
                    value,
                    unit,
                    run_id: context.run_id,
                });
            }
        }
        // If the variant has its own target, its other steps also executed on that server.
        if let Some(server) =
            last_run_server.filter(|_| context.run_overrides.get("target").is_some_and(Value::is_string))
        {
            self.measurements[first_new_index..].iter_mut().for_each(|measurement| measurement.server = server.clone());
        }
        run_in_cancelable_transaction(|transaction| {
            stored::add_measurements(transaction, self.handle.id, &self.measurements[first_new_index..])
        })
    }

    fn build_final_result(
        &self,
        servers: &[StepContext],
        trial_configs: &[TrialConfig<'_>],
    ) -> Result<ExperimentResult> {
        let skip_reasons: BTreeMap<&str, &String> = trial_configs
            .iter()
            .filter_map(|trial_config| Some((trial_config.variant.name.as_str(), trial_config.skip_reason.as_ref()?)))
            .collect();
        if let (Some(reason), true) = (skip_reasons.values().next(), self.measurements.is_empty()) {
            return Err(not_applicable_error(*reason));
        }
        let headline = self.definition.headline.as_deref();
        let (finding, result) = match (&self.request.summary_kind, &self.definition.finding) {
            (SummaryKind::Comparison(criteria), _) => comparison::summarize_comparison(&self.measurements, criteria),
            (SummaryKind::Sweep { mixes_drivers: true, .. }, _) => {
                ("The tps of the two drivers are not comparable, so the variants are not ranked.".to_owned(), None)
            }
            (SummaryKind::Sweep { x_name, .. }, _) => (ranking::rank_by_throughput(&self.measurements, x_name), None),
            (SummaryKind::Script, Some(script)) => (
                servers[0].execute_local_sql(script).map_err(|error| error.with_prefix("finding"))?.last_row.concat(),
                None,
            ),
            (SummaryKind::Script, None) => {
                (ranking::rank_by_throughput(&self.measurements, self.definition.x.as_deref().unwrap_or("x")), None)
            }
        };
        let mut sentences = vec![finding];
        sentences.extend(headline.and_then(|metric| findings::compare_servers(&self.measurements, metric)));
        sentences.extend(trials::describe_x_limit(&self.request, &self.definition, servers));
        sentences.extend(skip_reasons.iter().map(|(variant, reason)| format!("Skipped {variant}: {reason}.")));
        let warning_counts = run_in_cancelable_transaction(|transaction| {
            stored::count_run_warnings(transaction, self.handle.id, MAX_REPORTED_WARNINGS)
        })?;
        for WarningCount { message, warned_run_count, total_run_count } in warning_counts {
            sentences.push(format!("In {warned_run_count} of {total_run_count} runs, {message}."));
        }
        let result = result.or_else(|| self.target_settings.clone());
        Ok(ExperimentResult { outcome: ExperimentOutcome::Done, finding: sentences.join(" "), result, error: None })
    }
}

/// Returns each server's version and settings for the HTML report, since an experiment may have no run that records them.
fn fetch_server_settings(servers: &[StepContext]) -> Result<Value> {
    let mut descriptions = Vec::new();
    for context in servers {
        let execution_target = &context.execution_target;
        let mut control_connection =
            ControlConnection::open(execution_target.resolve_target()?, execution_target.database)?;
        let server_info = ServerInfo::fetch(&mut control_connection)?;
        descriptions.push(json!({
            "server": trials::format_server_name(context, servers), "target": context.execution_target.target,
            "server_version": server_info.server_version, "server_settings": server_info.server_settings,
        }));
    }
    Ok(json!({ "servers": descriptions }))
}

/// Returns (x, metric, value) for each number in `output`, recursively. An object's `x` key overrides `x`.
fn extract_metrics(output: JsonObject, x: Option<f64>) -> Vec<(Option<f64>, String, f64)> {
    let x = output.get("x").and_then(Value::as_f64).or(x);
    let extract_from_field = |(metric, value): (String, Value)| match value {
        Value::Object(nested_object) => extract_metrics(nested_object, x),
        Value::Array(rows) => rows
            .into_iter()
            .flat_map(|row| extract_metrics(serde_json::from_value(row).unwrap_or_default(), x))
            .collect(),
        value => value.as_f64().filter(|_| metric != "x").map(|value| (x, metric, value)).into_iter().collect(),
    };
    output.into_iter().flat_map(extract_from_field).collect()
}
