//! Large objects.

use common::error::Result;
use common::validation::{check_range, parse_enum_argument};
use serde::Deserialize;

use crate::diagnostics::large_objects::search::{PageScope, ReferenceSearch};
use crate::diagnostics::large_objects::{census, dump, orphans};
use crate::maintenance::large_objects::unlink_orphans;
use crate::pg::fmgr::call::{FunctionCall, FunctionResult, export_functions};
use crate::pg::xact::lock_waiters::retry_after_lock_conflict;
use crate::pg::xact::procedure::NonAtomicContext;

export_functions!(lo_census, lo_dump_estimate, lo_orphans, lo_dangling_references, unlink_orphaned_large_objects);

#[derive(Deserialize)]
struct SearchArguments {
    search: Option<String>,
    exclude: Option<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SearchScope {
    #[default]
    All,
    Oid,
}

impl SearchArguments {
    fn searches_numbers(&self) -> Result<bool> {
        Ok(parse_enum_argument::<SearchScope>("search", self.search.clone(), "all or oid")? == SearchScope::All)
    }
}

fn lo_census(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_rows(retry_after_lock_conflict(|| census::summarize_by_owner(call.snapshot()))?)
}

fn lo_dump_estimate(call: &FunctionCall) -> Result<FunctionResult> {
    call.return_rows(retry_after_lock_conflict(|| dump::estimate_dump_costs(call.snapshot()))?)
}

fn lo_orphans(call: &FunctionCall) -> Result<FunctionResult> {
    let arguments: SearchArguments = call.parse_arguments()?;
    let search =
        ReferenceSearch::plan_search(call.snapshot(), arguments.searches_numbers()?, arguments.exclude.as_deref())?;
    let mut sink = call.create_ordered_sink(["loid", "owner", "bytes", "verdict", "seen_in"])?;
    orphans::find_orphans(
        call.snapshot(),
        search,
        &[PageScope::All],
        |orphans::UnreferencedObject { object, verdict, seen_in }| {
            let (bytes, verdict) = (object.logical_bytes.into(), verdict.get_name().into());
            sink.push_values(&[object.oid.into(), object.owner.into(), bytes, verdict, seen_in.into()]);
            Ok(())
        },
    )?;
    Ok(sink.into_reply())
}

fn unlink_orphaned_large_objects(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(Deserialize)]
    struct AgeArguments {
        min_age: i64,
    }
    let mut procedure = NonAtomicContext::enter(call, "unlink_orphaned_large_objects")?;
    let (AgeArguments { min_age }, arguments) = (call.parse_arguments()?, call.parse_arguments::<SearchArguments>()?);
    check_range("min_age, in days,", min_age as f64 / 86_400e6, 0.0..=36_500.0)?;
    call.return_row(unlink_orphans(
        &mut procedure,
        min_age as u64,
        arguments.searches_numbers()?,
        arguments.exclude.as_deref(),
    )?)
}

fn lo_dangling_references(call: &FunctionCall) -> Result<FunctionResult> {
    let SearchArguments { exclude, .. } = call.parse_arguments()?;
    let mut sink = call.create_ordered_sink(["relation", "column_name", "loid"])?;
    orphans::find_dangling_references(call.snapshot(), exclude.as_deref(), |row| sink.push_values(row))?;
    Ok(sink.into_reply())
}
