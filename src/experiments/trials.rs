//! The grid of trial configurations: each variant, at each x, on each server.

use common::error::Result;
use common::text_map::{TextMap, parse_text_map};
use common::validation::check_range;
use serde_json::Value;

use super::context::{StepContext, not_applicable_error};
use super::definition::{Definition, Variant};
use super::findings;
use super::request::ExperimentRequest;
use crate::jobs::execution_target::ExecutionTarget;
use crate::jobs::session::run_in_cancelable_transaction;
use crate::store::experiments as stored;
use crate::workload::collector::server_info::format_product_name;

const MAX_TRIAL_CONFIGS: usize = 10_000;

/// One variant at one x on one server.
pub struct TrialConfig<'a> {
    server_context: &'a StepContext,
    pub variant: &'a Variant,
    pub x: Option<f64>,
    pub server: String,
    /// Set once a trial has found the variant not applicable.
    pub skip_reason: Option<String>,
}

impl TrialConfig<'_> {
    /// Returns the name of the server that executed `run_id`, if the run's target differs from this configuration's.
    pub fn find_run_server(&self, run_id: i64) -> Result<Option<String>> {
        let server = run_in_cancelable_transaction(|transaction| stored::fetch_run_server(transaction, run_id))?;
        let server = server.filter(|(target, _)| *target != self.server_context.execution_target.target);
        Ok(server.map(|(_, version)| format_product_name(&version)))
    }

    pub fn build_context(&self) -> Result<StepContext> {
        let (mut context, variant) = (self.server_context.clone(), self.variant);
        context.variables.extend([
            ("variant".to_owned(), variant.name.as_str().into()),
            ("x".to_owned(), findings::to_json_number(self.x)),
        ]);
        context.variables.extend(context.substitute_variables_in_object(&variant.variables));
        context.run_overrides = context.substitute_variables_in_object(&variant.run);
        // The variant's other steps execute on the target of its runs. Such a definition has no scratch schema.
        if let Some(target) = context.run_overrides.get("target").and_then(Value::as_str) {
            context.execution_target = ExecutionTarget {
                target: Some(target.to_owned()),
                settings: TextMap::new(),
                ..context.execution_target
            };
        }
        context.execution_target.settings.extend(parse_text_map(
            "settings",
            Some(context.substitute_variables_in_object(&variant.settings).into()),
        )?);
        Ok(context)
    }
}

fn get_array_parameter<'a>(request: &'a ExperimentRequest, parameter: &Option<String>) -> &'a [Value] {
    parameter.as_ref().and_then(|name| request.params.get(name)?.as_array()).map_or(&[], Vec::as_slice)
}

pub fn list_variants(request: &ExperimentRequest, definition: &Definition) -> Vec<Variant> {
    let build_variant = |name: &str| Variant { name: name.to_owned(), ..Variant::default() };
    let mut variants = definition.variants.clone();
    let names = get_array_parameter(request, &definition.variants_from).iter();
    variants.extend(names.map(|name| name.as_str().map_or_else(|| build_variant(&name.to_string()), build_variant)));
    variants.extend(variants.is_empty().then(|| build_variant(&request.name)));
    variants
}

pub fn check_grid_size(request: &ExperimentRequest, definition: &Definition) -> Result<()> {
    let x_count = get_array_parameter(request, &definition.x).len().max(1);
    let config_count = list_variants(request, definition).len() * x_count * request.targets.len();
    check_range("the number of combinations of variants, x values and targets", config_count, 1..=MAX_TRIAL_CONFIGS)
        .map(drop)
}

/// Returns the minimum over `servers` of the variable that `x_limit` names, and the server that has it.
fn find_x_limit<'a>(definition: &Definition, servers: &'a [StepContext]) -> Option<(f64, &'a StepContext)> {
    let name = definition.x_limit.as_ref()?;
    let limits = servers.iter().filter_map(|server| Some((server.variables.get(name)?.as_f64()?, server)));
    limits.min_by(|left, right| left.0.total_cmp(&right.0))
}

/// Returns a sentence that lists the x values that `x_limit` has capped, if any.
pub fn describe_x_limit(
    request: &ExperimentRequest,
    definition: &Definition,
    servers: &[StepContext],
) -> Option<String> {
    let ((limit, server), limit_name) = (find_x_limit(definition, servers)?, definition.x_limit.as_ref()?);
    let requested_values = get_array_parameter(request, &definition.x).iter().filter_map(Value::as_f64);
    let capped_values: Vec<String> = requested_values.filter(|&x| x > limit).map(|x| x.to_string()).collect();
    let reason = server.variables.get(&format!("{limit_name}_reason")).and_then(Value::as_str);
    let reason = reason.map_or(format!("{limit_name} is {limit}"), str::to_owned);
    let location =
        if servers.len() > 1 { format!("on {}, ", format_server_name(server, servers)) } else { String::new() };
    let x_name = definition.x.as_ref().filter(|_| !capped_values.is_empty())?;
    Some(format!(
        "The parameter {x_name} was capped at {limit}, instead of {}: {location}{reason}.",
        capped_values.join(" and ")
    ))
}

pub fn build_trial_configs<'a>(
    request: &ExperimentRequest,
    definition: &Definition,
    variants: &'a [Variant],
    servers: &'a [StepContext],
) -> Result<Vec<TrialConfig<'a>>> {
    let limit = find_x_limit(definition, servers).map_or(f64::MAX, |(limit, _)| limit);
    if limit < 1.0 {
        return Err(not_applicable_error("not enough free connection slots (20% of max_connections is reserved)"));
    }
    let mut x_values: Vec<Option<f64>> = get_array_parameter(request, &definition.x)
        .iter()
        .filter_map(Value::as_f64)
        .map(|x| Some(x.min(limit)))
        .collect();
    x_values.sort_by(|left, right| left.partial_cmp(right).unwrap_or(std::cmp::Ordering::Equal));
    x_values.dedup();
    x_values.extend(x_values.is_empty().then_some(None));

    let mut trial_configs = Vec::new();
    for (x, variant) in x_values.iter().flat_map(|x| variants.iter().map(move |variant| (x.or(variant.x), variant))) {
        for server_context in servers {
            trial_configs.push(TrialConfig {
                server_context,
                variant,
                x,
                server: format_server_name(server_context, servers),
                skip_reason: None,
            });
        }
    }
    Ok(trial_configs)
}

/// Returns the server's version and target. A connection string is omitted if the version is unique in `servers`.
pub fn format_server_name(context: &StepContext, servers: &[StepContext]) -> String {
    let get_version =
        |context: &StepContext| context.variables.get("server").and_then(Value::as_str).unwrap_or_default().to_owned();
    let is_unique = servers.iter().filter(|other| get_version(other) == get_version(context)).count() == 1;
    let target = context.execution_target.target.as_ref().filter(|target| !(is_unique && target.contains(['=', '/'])));
    target.map_or(get_version(context), |target| format!("{} at {target}", get_version(context)))
}
