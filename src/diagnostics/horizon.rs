//! The xmin horizon and its holders, following `ComputeXidHorizons` (procarray.c).

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use common::error::Result;
use common::ids::Xid;
use common::quoting::quote_literal;
use page::horizon::{RewriteHorizon, VacuumHorizon};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::pg::catalog::acl;
use crate::pg::catalog::relation::Relation;
use crate::pg::executor::spi;
use crate::pg::os::clock;
use crate::pg::xact::Transaction;
use crate::pg::xact::xact_status;
use crate::pg::{server, version};

/// It also runs on the target of a benchmark, which may be as old as PostgreSQL 10.
pub const HOLDERS_SQL: &str = include_str!("horizon.sql");
/// What the statistics views return as the query of another role.
pub const HIDDEN_QUERY: &str = "<insufficient privilege>";
/// Without the cache, listing the holders would dominate a call over many small tables.
const CACHE_LIFETIME: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum HolderKind {
    Session,
    Standby,
    Prepared,
    Slot,
    Setting,
}

/// The relations in which a holder prevents the removal of dead tuples. Each scope includes the later ones.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum HorizonScope {
    All,
    Catalogs,
    SharedCatalogs,
}

impl HorizonScope {
    /// A holder retains dead tuples in `relation` if its scope is at most this one.
    fn find_widest(relation: &Relation) -> Self {
        match () {
            () if relation.is_shared() => Self::SharedCatalogs,
            () if relation.is_catalog() => Self::Catalogs,
            () => Self::All,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct HolderCandidate {
    kind: HolderKind,
    holder: String,
    #[serde(skip_serializing)]
    scope: HorizonScope,
    own_xid: Option<Xid>,
    xmin: Option<Xid>,
    process_id: Option<i32>,
    can_be_ended: bool,
    /// Its MVCC snapshot is likely to be released soon.
    is_short_lived: bool,
    /// The other columns of `vacuum_horizon`.
    #[serde(flatten)]
    description: Map<String, Value>,
}

#[derive(Serialize)]
pub struct HorizonHolder {
    #[serde(flatten)]
    candidate: HolderCandidate,
    scope: HorizonScope,
    pub xid: Xid,
    pub xid_age: i64,
    /// Its xmin is the XID of another transaction that is still running.
    is_inherited: bool,
    /// How to release it, whether or not that would advance the horizon.
    pub remedy: String,
    advice: String,
}

impl HolderCandidate {
    fn get_oldest_xid(&self) -> Option<Xid> {
        find_oldest(self.own_xid.into_iter().chain(self.xmin))
    }

    fn build_remedy(&self) -> String {
        let name = &self.holder;
        match self.kind {
            HolderKind::Session => {
                format!("SELECT pg_terminate_backend({name}); -- rolls back its transaction; if possible, commit it instead")
            }
            HolderKind::Prepared => format!(
                "ROLLBACK PREPARED {}; -- or COMMIT PREPARED, in its own database, as its transaction manager decides",
                quote_literal(name)
            ),
            HolderKind::Slot if version::HAS_INTERNAL_SLOTS && name == "pg_conflict_detection" => {
                "-- this slot serves subscriptions with retain_dead_tuples: enable them and let them catch up, or set their \
                 max_retention_duration"
                    .to_owned()
            }
            HolderKind::Slot if version::HAS_INTERNAL_SLOTS && name.starts_with("pg_repack_") && !self.can_be_ended => {
                "-- a running REPACK (CONCURRENTLY) uses this slot until it ends: see pg_stat_progress_repack".to_owned()
            }
            HolderKind::Slot if self.can_be_ended => format!(
                "SELECT pg_drop_replication_slot({}); -- only if its consumer will never reconnect: a dropped slot cannot be restored",
                quote_literal(name)
            ),
            HolderKind::Slot => {
                "-- this slot is active; if xid_age keeps growing, its consumer is lagging or is a standby with a long-running query"
                    .to_owned()
            }
            HolderKind::Standby => {
                "-- cancel the long-running query on this standby, or set hot_standby_feedback = off there, which allows recovery conflicts to cancel queries"
                    .to_owned()
            }
            HolderKind::Setting => "-- lower this parameter in the server configuration".to_owned(),
        }
    }
}

impl HorizonHolder {
    pub fn is_standby_feedback(&self) -> bool {
        self.candidate.kind == HolderKind::Standby
            || self.candidate.kind == HolderKind::Slot && !self.candidate.can_be_ended
    }

    pub fn format_label(&self) -> String {
        format!("{} {}", serde_json::json!(self.candidate.kind).as_str().unwrap_or_default(), self.candidate.holder)
    }

    /// Whether `remedy` is a statement, and not only a comment.
    pub fn can_be_ended(&self) -> bool {
        self.candidate.can_be_ended
    }

    /// True of a session that is not known to be idle.
    pub fn may_be_executing(&self) -> bool {
        self.candidate.kind == HolderKind::Session
            && !self.get_text("state").is_some_and(|state| state.starts_with("idle"))
    }

    pub fn get_age_seconds(&self) -> Option<i64> {
        Some((server::get_current_timestamp() - self.candidate.description.get("since")?.as_i64()?) / 1_000_000)
    }

    /// The text of a column of `vacuum_horizon`, if the caller may see it.
    pub fn get_text(&self, column: &str) -> Option<&str> {
        let text = self.candidate.description.get(column)?.as_str()?;
        Some(text).filter(|&text| !text.is_empty() && text != HIDDEN_QUERY)
    }

    /// Returns a statement only if releasing this holder advances the horizon, and otherwise an SQL comment.
    fn choose_advice(&self, holders: &[Self]) -> String {
        let is_older = |other: &Self| other.scope <= self.scope && other.xid_age > self.xid_age;
        let has_table_holder = holders.iter().any(|other| other.scope == HorizonScope::All && other.xid_age > 0);
        match self.scope {
            _ if self.xid_age <= 0 => "-- it does not hold back the xmin horizon yet".to_owned(),
            _ if self.is_inherited => "-- its xmin is the XID of an open transaction: end that transaction".to_owned(),
            HorizonScope::SharedCatalogs if self.candidate.own_xid.is_some() => {
                "-- in this database it holds back only shared catalogs and VACUUM FULL: call vacuum_horizon() in its database"
                    .to_owned()
            }
            HorizonScope::SharedCatalogs => {
                "-- in this database it holds back only shared catalogs: call vacuum_horizon() in its database".to_owned()
            }
            _ if holders.iter().any(is_older) => "-- ending it does not advance the xmin horizon while an older holder remains".to_owned(),
            // A slot name cannot contain a newline, so the statement stays inside the comment.
            HorizonScope::Catalogs if has_table_holder && self.candidate.can_be_ended => {
                format!("-- it holds back only the system catalogs; to release those: {}", self.remedy)
            }
            HorizonScope::Catalogs => format!("{}; it holds back only the system catalogs", self.remedy),
            HorizonScope::All => self.remedy.clone(),
        }
    }
}

fn find_oldest(xids: impl Iterator<Item = Xid>) -> Option<Xid> {
    xids.reduce(|oldest, xid| if xid.precedes(oldest) { xid } else { oldest })
}

fn list_candidates(transaction: &Transaction) -> Result<Vec<HolderCandidate>> {
    spi::execute(transaction, "SELECT pg_stat_clear_snapshot()", &[])?;
    let mut candidates: Vec<HolderCandidate> = spi::query_rows(transaction, HOLDERS_SQL, &[])?;
    candidates.retain(|candidate| candidate.process_id.is_none_or(xact_status::is_horizon_participant));
    // On a standby, one horizon applies to all databases.
    if server::in_recovery() {
        for candidate in candidates.iter_mut().filter(|candidate| candidate.scope == HorizonScope::SharedCatalogs) {
            candidate.scope = HorizonScope::All;
        }
    }
    Ok(candidates)
}

/// Runs as the extension's owner, so that the result does not depend on the caller's pg_read_all_stats privileges.
fn mark_short_statements(transaction: &Transaction, candidates: &mut [HolderCandidate]) -> Result<()> {
    let sql =
        "SELECT pid FROM pg_stat_activity WHERE state = 'active' AND query_start > clock_timestamp() - interval '10 s'";
    let process_ids: Vec<i32> = acl::run_as_superuser(transaction, || spi::query_column(transaction, sql, &[]))?;
    for candidate in candidates {
        candidate.is_short_lived |= candidate.process_id.is_some_and(|pid| process_ids.contains(&pid));
    }
    Ok(())
}

/// Oldest first, and a transaction before the snapshots that have its XID as their xmin.
pub fn list_holders(transaction: &Transaction) -> Result<Vec<HorizonHolder>> {
    let mut candidates = list_candidates(transaction)?;
    // `is_short_lived` matters only if a transaction in another database has an XID.
    if candidates.iter().any(|entry| entry.scope == HorizonScope::SharedCatalogs && entry.own_xid.is_some()) {
        mark_short_statements(transaction, &mut candidates)?;
    }
    let mut holders = find_holders(&candidates);
    for index in 0..holders.len() {
        holders[index].advice = holders[index].choose_advice(&holders);
    }
    Ok(holders)
}

/// The holders that retain dead tuples in `table`, oldest first.
pub fn list_table_holders(table: &Relation) -> Result<Vec<HorizonHolder>> {
    let (mut holders, widest_scope) = (list_holders(table.snapshot())?, HorizonScope::find_widest(table));
    holders.retain(|holder| holder.scope <= widest_scope && holder.xid_age > 0 && !holder.is_inherited);
    Ok(holders)
}

#[derive(Serialize)]
pub struct DatabaseHolder {
    /// The database whose horizon it holds back.
    affected_database: String,
    #[serde(flatten)]
    holder: HorizonHolder,
}

/// What `list_holders` would return in each of `databases`, without the advice.
pub fn list_database_holders(transaction: &Transaction, databases: Vec<String>) -> Result<Vec<DatabaseHolder>> {
    let (mut candidates, mut rows) = (list_candidates(transaction)?, Vec::new());
    if candidates.iter().any(|entry| entry.own_xid.is_some()) {
        mark_short_statements(transaction, &mut candidates)?;
    }
    for database in databases {
        for candidate in &mut candidates {
            if matches!(candidate.kind, HolderKind::Session | HolderKind::Prepared) && !server::in_recovery() {
                let is_local = candidate.description.get("database").is_some_and(|name| *name == *database);
                candidate.scope = if is_local { HorizonScope::All } else { HorizonScope::SharedCatalogs };
            }
        }
        let holders = find_holders(&candidates).into_iter();
        rows.extend(holders.map(|holder| DatabaseHolder { affected_database: database.clone(), holder }));
    }
    Ok(rows)
}

fn find_holders(candidates: &[HolderCandidate]) -> Vec<HorizonHolder> {
    let next_xid = xact_status::get_next_xid();
    let writers: HashMap<Xid, HorizonScope> =
        candidates.iter().filter_map(|entry| Some((entry.own_xid?, entry.scope))).collect();
    // VACUUM ignores a writer in another database, so a long-lived local snapshot with that XID as xmin is itself a holder.
    let is_inherited = |candidate: &HolderCandidate, xid: Xid| {
        candidate.own_xid != Some(xid)
            && writers.get(&xid).is_some_and(|&scope| scope <= candidate.scope || candidate.is_short_lived)
    };
    let build_holder = |candidate: &HolderCandidate, scope, xid: Xid| HorizonHolder {
        candidate: candidate.clone(),
        scope,
        xid,
        xid_age: xid.get_age(next_xid).into(),
        is_inherited: is_inherited(candidate, xid),
        remedy: candidate.build_remedy(),
        advice: String::new(),
    };
    let (other_database_candidates, local_candidates): (Vec<_>, Vec<_>) =
        candidates.iter().partition(|entry| entry.scope == HorizonScope::SharedCatalogs);
    let to_holder = |entry: &&HolderCandidate| Some(build_holder(entry, entry.scope, entry.get_oldest_xid()?));
    let mut holders: Vec<HorizonHolder> = local_candidates.iter().filter_map(to_holder).collect();
    let local_age = holders.iter().map(|holder| holder.xid_age).max().unwrap_or(0);
    let other_database_holders: Vec<HorizonHolder> = other_database_candidates.iter().filter_map(to_holder).collect();
    let other_database_age = other_database_holders.iter().map(|holder| holder.xid_age).max().unwrap_or(0);
    for holder in other_database_holders {
        // A writer in another database holds back this database through the xmin of local MVCC snapshots.
        let own_xid = holder.candidate.own_xid;
        let inherited_xid = own_xid.filter(|&xid| {
            local_candidates
                .iter()
                .any(|entry| entry.scope == HorizonScope::All && entry.is_short_lived && entry.xmin == Some(xid))
        });
        holders.extend(inherited_xid.map(|xid| build_holder(&holder.candidate, HorizonScope::All, xid)));
        let is_oldest = holder.xid_age == other_database_age && other_database_age > local_age && !holder.is_inherited;
        if inherited_xid != Some(holder.xid) && (is_oldest || own_xid.is_some() && inherited_xid.is_none()) {
            holders.push(holder);
        }
    }
    holders.sort_by_key(|holder| (-holder.xid_age, holder.is_inherited));
    holders
}

/// The oldest holder of this database's tables, or if there is none, of its catalogs.
pub fn find_main_holder(transaction: &Transaction) -> Result<Option<HorizonHolder>> {
    let holders = list_holders(transaction)?.into_iter().filter(|holder| holder.scope != HorizonScope::SharedCatalogs);
    Ok(holders.min_by_key(|holder| (holder.xid_age <= 0, holder.scope != HorizonScope::All)))
}

#[derive(Clone, Copy, PartialEq)]
enum HorizonOperation {
    Vacuum,
    Rewrite,
}

struct CachedCandidates {
    read_at: Duration,
    statement_start: i64,
    next_xid: Xid,
    candidates: Vec<HolderCandidate>,
}

thread_local! {
    static CACHE: RefCell<Option<CachedCandidates>> = const { RefCell::new(None) };
}

/// The horizon that `operation` would use if it started now. The server's value includes the calling statement's MVCC
/// snapshot, which is released by then, so if that snapshot is the oldest, the horizon is computed from the other holders.
fn find_horizon(relation: &Relation, operation: HorizonOperation) -> Result<Xid> {
    let server_horizon = relation.get_current_horizon().0;
    let is_latest = server_horizon == xact_status::get_next_xid();
    if is_latest || xact_status::get_statement_only_xmin() != Some(server_horizon) || server::in_recovery() {
        return Ok(server_horizon);
    }
    let now = clock::get_coarse_time();
    let is_fresh = |cached: &CachedCandidates| {
        now - cached.read_at < CACHE_LIFETIME && cached.statement_start == xact_status::get_statement_start()
    };
    let cached = match CACHE.take().filter(is_fresh) {
        Some(cached) => cached,
        None => CachedCandidates {
            read_at: now,
            statement_start: xact_status::get_statement_start(),
            next_xid: xact_status::get_next_xid(),
            candidates: list_candidates(relation.snapshot())?,
        },
    };
    let widest_scope = HorizonScope::find_widest(relation);
    let xids = cached.candidates.iter().filter_map(|candidate| match candidate.scope <= widest_scope {
        true => candidate.get_oldest_xid(),
        false => candidate.own_xid.filter(|_| operation == HorizonOperation::Rewrite),
    });
    let horizon = find_oldest(xids.chain([cached.next_xid])).filter(|&xid| server_horizon.precedes(xid));
    CACHE.set(Some(cached));
    Ok(horizon.unwrap_or(server_horizon))
}

pub fn find_vacuum_horizon(relation: &Relation) -> Result<VacuumHorizon> {
    find_horizon(relation, HorizonOperation::Vacuum).map(VacuumHorizon)
}

pub fn find_rewrite_horizon(relation: &Relation) -> Result<RewriteHorizon> {
    find_horizon(relation, HorizonOperation::Rewrite).map(RewriteHorizon)
}
