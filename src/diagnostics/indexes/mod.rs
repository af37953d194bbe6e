//! Finds the indexes that can be dropped: invalid ones, those that another index covers, and unused ones.

pub mod definition;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs::Metadata;

use common::error::Result;
use common::ids::Oid;
use serde::Serialize;

use self::definition::IndexDefinition;
use super::action::{self, format_target_name};
use super::bloat::{self, Advice, RelationEntry, RelationPart};
use super::scan::{files, targets};
use crate::pg::executor::spi;
use crate::pg::server;
use crate::pg::utils::guc;
use crate::pg::xact::MvccSnapshot;

/// A database's stats_reset is NULL until its first reset, and a crash discards all counters, the archiver's included.
/// $2 is the time of the last promotion, before which the counters saw only a standby's queries. $3 is the index's creation.
const COUNTERS_START_SQL: &str = "
    SELECT since, format('%s (for %s)', since::timestamptz(0), date_trunc('second', clock_timestamp() - since)),
           created >= counted OR since < now() - interval '7 days'
    FROM coalesce(pg_stat_get_db_stat_reset_time($1::oid), (SELECT stats_reset FROM pg_stat_archiver), pg_postmaster_start_time()) reset,
         LATERAL (SELECT greatest(reset, epoch + $2 * interval '1 us'), epoch + $3 * interval '1 us'
                  FROM CAST('2000-01-01 00:00+00' AS timestamptz) epoch) times (counted, created),
         greatest(counted, created) since";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Redundancy {
    Invalid,
    Duplicate,
    Prefix,
    Unused,
}

#[derive(Serialize)]
pub struct RedundantIndex {
    index_name: Oid,
    table_name: Oid,
    reason: Redundancy,
    covered_by: Option<Oid>,
    size_bytes: u64,
    pub drop_sql: String,
    pub caveat: String,
    unused_since: Option<i64>,
    /// False if the counters cover neither the index's whole life nor a week.
    #[serde(skip)]
    is_conclusive: bool,
}

/// A partitioned index is dropped with all its partitions, so each finding must hold for its whole tree.
pub struct IndexTrees<'a> {
    indexes: &'a [IndexDefinition],
    roots: HashMap<Oid, Oid>,
    members: HashMap<Oid, Vec<&'a IndexDefinition>>,
    promoted_at: i64,
}

impl<'a> IndexTrees<'a> {
    pub fn new(indexes: &'a [IndexDefinition]) -> Self {
        let parents: HashMap<Oid, Oid> = indexes.iter().filter_map(|index| Some((index.oid, index.parent?))).collect();
        let (mut roots, mut members) = (HashMap::new(), HashMap::<Oid, Vec<_>>::new());
        for index in indexes {
            let root =
                std::iter::successors(Some(index.oid), |oid| parents.get(oid).copied()).last().unwrap_or(index.oid);
            roots.insert(index.oid, root);
            members.entry(root).or_default().push(index);
        }
        let history_files =
            files::iter_entries("pg_wal").filter(|entry| files::get_entry_name(entry).ends_with(".history"));
        let promoted_at = history_files
            .filter_map(|entry| files::read_file_time(entry.path(), Metadata::modified))
            .max()
            .unwrap_or(0);
        Self { indexes, roots, members, promoted_at }
    }

    fn get_root(&self, index: Oid) -> Oid {
        self.roots.get(&index).copied().unwrap_or(index)
    }

    fn iter_members(&self, root: &IndexDefinition) -> impl Iterator<Item = &'a IndexDefinition> {
        self.members.get(&root.oid).into_iter().flatten().copied()
    }

    fn can_be_dropped(&self, index: &IndexDefinition) -> bool {
        index.parent.is_none() && !self.iter_members(index).any(|member| member.is_required)
    }

    /// A standby's counters say nothing about the primary.
    fn is_unused(&self, index: &IndexDefinition) -> bool {
        let is_needed = |member: &IndexDefinition| member.is_used || member.is_unique || member.serves_foreign_key;
        !self.iter_members(index).any(is_needed) && !server::in_recovery() && guc::get_setting(c"track_counts") == "on"
    }

    /// Describes the roots of `indexes`. `None` unless all of them are unused and can be dropped.
    pub fn find_all_unused(&self, snapshot: &MvccSnapshot, indexes: &[Oid]) -> Result<Option<Vec<RedundantIndex>>> {
        let roots: HashSet<Oid> = indexes.iter().map(|&index| self.get_root(index)).collect();
        let mut findings = Vec::new();
        for index in self.indexes.iter().filter(|index| roots.contains(&index.oid)) {
            let finding = match () {
                () if !self.can_be_dropped(index) || !self.is_unused(index) => None,
                () if index.is_valid => Some(self.describe_unused(snapshot, index)?),
                () => self.describe_invalid(snapshot, index)?,
            };
            let Some(finding) = finding.filter(|finding| finding.is_conclusive) else { return Ok(None) };
            findings.push(finding);
        }
        Ok((findings.len() == roots.len()).then_some(findings))
    }

    /// Returns each covered index with one that covers it and is kept. Of equal indexes, the used and older one is kept.
    fn find_covered(&self) -> HashMap<Oid, &'a IndexDefinition> {
        let mut covered: HashMap<Oid, &IndexDefinition> = HashMap::new();
        let mut tables: Vec<&[IndexDefinition]> =
            self.indexes.chunk_by(|left, right| left.table_oid == right.table_oid).collect();
        // A partition's index is kept only if its root is, so the roots are decided first.
        tables.sort_by_key(|indexes| indexes.iter().any(|index| index.parent.is_some()));
        for indexes in tables {
            let mut candidates: Vec<_> =
                indexes.iter().filter(|index| index.is_valid && self.can_be_dropped(index)).collect();
            candidates.sort_by_key(|index| (self.iter_members(index).any(|member| member.is_used), Reverse(index.oid)));
            let find_cover = |index: &IndexDefinition, covered: &HashMap<Oid, &IndexDefinition>| {
                let is_kept = |other: &&IndexDefinition| {
                    other.oid != index.oid && !covered.contains_key(&self.get_root(other.oid))
                };
                // An index in use is not replaced by a wider one that is itself unused.
                let is_used = self.iter_members(index).any(|member| member.is_used);
                let is_worth_keeping =
                    |other: &&IndexDefinition| !(is_used && self.can_be_dropped(other) && self.is_unused(other));
                let covers =
                    indexes.iter().filter(is_kept).filter(is_worth_keeping).filter(|other| index.is_covered_by(other));
                covers.min_by_key(|other| !index.has_same_keys(other))
            };
            for index in &candidates {
                if let Some(cover) = find_cover(index, &covered) {
                    covered.insert(index.oid, cover);
                }
            }
            // A cover may itself have been covered later. Covering is transitive, so another one remains.
            for index in &candidates {
                if covered.contains_key(&index.oid)
                    && let Some(cover) = find_cover(index, &covered)
                {
                    covered.insert(index.oid, cover);
                }
            }
        }
        covered
    }

    /// The largest index is first.
    fn find_redundant(&self, snapshot: &MvccSnapshot) -> Result<Vec<RedundantIndex>> {
        let covered = self.find_covered();
        let covers: HashSet<Oid> = covered.values().map(|cover| self.get_root(cover.oid)).collect();
        let mut findings = Vec::new();
        for index in self.indexes.iter().filter(|index| self.can_be_dropped(index)) {
            if !index.is_valid {
                findings.extend(self.describe_invalid(snapshot, index)?);
            } else if let Some(cover) = covered.get(&index.oid) {
                findings.push(self.describe_covered(snapshot, index, cover));
            } else if !covers.contains(&index.oid) && self.is_unused(index) {
                findings.push(self.describe_unused(snapshot, index)?);
            }
        }
        findings.sort_by_key(|finding| Reverse(finding.size_bytes));
        Ok(findings)
    }

    fn measure_size(&self, index: &IndexDefinition) -> u64 {
        self.iter_members(index).filter_map(|member| files::measure_fork(member.path.as_ref()?)).sum()
    }

    fn build_finding(
        &self,
        snapshot: &MvccSnapshot,
        index: &IndexDefinition,
        reason: Redundancy,
        mut caveat: String,
    ) -> RedundantIndex {
        let drop_sql = if index.is_partitioned {
            caveat += &format!(
                "; a partitioned index cannot be dropped concurrently: the statement takes ACCESS EXCLUSIVE on every partition, and {}",
                action::describe_lock_timeout()
            );
            let statement = format!("DROP INDEX {}", format_target_name(snapshot, index.oid));
            action::build_do_block(&[action::add_lock_timeout(&statement)])
        } else {
            action::build_drop_index_sql(snapshot, index.oid)
        };
        RedundantIndex {
            index_name: index.oid,
            table_name: index.table_oid,
            reason,
            covered_by: None,
            size_bytes: self.measure_size(index),
            drop_sql,
            caveat,
            unused_since: None,
            is_conclusive: true,
        }
    }

    /// `None` while the index may be under construction. A partitioned index is invalid until each partition is attached.
    fn describe_invalid(&self, snapshot: &MvccSnapshot, index: &IndexDefinition) -> Result<Option<RedundantIndex>> {
        if index.is_partitioned {
            return Ok(None);
        }
        let entry =
            RelationEntry { table: index.table_oid, relation: index.oid, part: RelationPart::Index, catalog_pages: 0 };
        let Ok(table) = targets::try_open(snapshot, index.table_oid) else { return Ok(None) };
        let is_droppable = matches!(bloat::build_invalid_index_row(&table, &entry)?.advice, Some(Advice::Run(_)));
        let caveat = match index.is_unique {
            true => {
                "no query can use it, but it may still reject duplicates: if uniqueness is intended, REINDEX it instead"
            }
            false => "no query can use it; if it was meant to exist, REINDEX it instead",
        };
        Ok(is_droppable.then(|| self.build_finding(snapshot, index, Redundancy::Invalid, caveat.to_owned())))
    }

    fn describe_covered(
        &self,
        snapshot: &MvccSnapshot,
        index: &IndexDefinition,
        cover: &IndexDefinition,
    ) -> RedundantIndex {
        let reason = if index.has_same_keys(cover) { Redundancy::Duplicate } else { Redundancy::Prefix };
        let mut caveat = "its queries will use covered_by, which must be kept".to_owned();
        if cover.columns.len() > index.columns.len() {
            caveat += "; that index has more columns, so they may read more pages";
        }
        RedundantIndex { covered_by: Some(cover.oid), ..self.build_finding(snapshot, index, reason, caveat) }
    }

    fn describe_unused(&self, snapshot: &MvccSnapshot, index: &IndexDefinition) -> Result<RedundantIndex> {
        // The catalogs record no creation time. A rebuild creates a new file, which only shortens the stated period.
        let get_creation_time =
            |member: &IndexDefinition| files::read_file_time(member.path.as_ref()?, Metadata::created);
        let created_at = self.iter_members(index).filter_map(get_creation_time).min().unwrap_or(0);
        let parameters = [server::get_database_oid().into(), self.promoted_at.into(), created_at.into()];
        let (since, since_text, is_conclusive): (i64, String, bool) =
            spi::query_tuples(snapshot, COUNTERS_START_SQL, &parameters)?.pop().unwrap_or_default();
        let statistics_note =
            if index.expressions.is_some() { ", and the planner uses the statistics of its expressions" } else { "" };
        let caveat = format!(
            "not scanned on this server since {since_text}; a standby or a rare job may use it{statistics_note}: check idx_scan on each standby"
        );
        Ok(RedundantIndex {
            unused_since: Some(since),
            is_conclusive,
            ..self.build_finding(snapshot, index, Redundancy::Unused, caveat)
        })
    }
}

pub fn find_redundant_indexes(snapshot: &MvccSnapshot) -> Result<Vec<RedundantIndex>> {
    IndexTrees::new(&definition::list_index_definitions(snapshot, None)?).find_redundant(snapshot)
}
