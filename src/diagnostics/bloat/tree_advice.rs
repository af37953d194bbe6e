//! One statement for the bloated tables of a partition or inheritance tree, each of which may be too small for advice.

use common::error::Result;
use common::ids::Oid;
use common::quoting::quote_literal;
use common::units::format_size_rounded_down;
use serde::Deserialize;

use super::advice::{COMPACTION_MARGIN_PERCENT, MIN_RECLAIMED_BYTES, MIN_REWRITE_PERCENT, can_vacuum_truncate};
use crate::diagnostics::{action, logical_decoding};
use crate::pg::executor::spi;
use crate::pg::xact::Transaction;
use crate::pg::{server, version};

/// A heap or a TOAST relation.
#[derive(Deserialize)]
pub struct TreeMember {
    /// Quoted and qualified.
    pub table_name: String,
    pub size_bytes: i64,
    pub reclaimable_bytes: i64,
    pub held_bytes: Option<i64>,
    pub truncatable_bytes: Option<i64>,
    pub table_oid: Oid,
    /// The quoted and qualified root. `None` outside the extension's database, and if only a rewrite removes the cause.
    pub compactable_root: Option<String>,
}

#[derive(Default)]
struct TableList {
    names: Vec<String>,
    reclaimed_bytes: i64,
}

impl TableList {
    fn format_statement(&self, options: &str, action: &str) -> String {
        let (names, table_count) = (self.names.join(", "), self.names.len());
        let reclaimed_size = format_size_rounded_down(self.reclaimed_bytes as u64);
        format!("VACUUM ({options}) {names}; -- frees {reclaimed_size} in {table_count} tables; {action}")
    }
}

/// `run_maintenance` on the root, if it would compact each of `bloated_tables`.
fn build_online_advice(transaction: &Transaction, bloated_tables: &[&[TreeMember]]) -> Result<Option<String>> {
    let mut parts = bloated_tables.iter().copied().flatten();
    let (Some(root), true) = (
        parts.clone().find_map(|part| part.compactable_root.as_ref()),
        parts.all(|part| part.compactable_root.is_some()),
    ) else {
        return Ok(None);
    };
    if server::in_recovery() || !can_vacuum_truncate() {
        return Ok(None);
    }
    let mut reclaimed_bytes = 0;
    for parts in bloated_tables {
        let is_permanent_sql = "SELECT relpersistence <> 't' FROM pg_class WHERE oid = $1::oid";
        if spi::query_value(transaction, is_permanent_sql, &[parts[0].table_oid.into()])? != Some(true)
            || logical_decoding::find_consumer(transaction, parts[0].table_oid)?.is_some()
        {
            return Ok(None);
        }
        let get_margin =
            |part: &TreeMember| (part.size_bytes - part.reclaimable_bytes) * COMPACTION_MARGIN_PERCENT as i64 / 100;
        reclaimed_bytes += parts.iter().map(|part| part.reclaimable_bytes - get_margin(part)).sum::<i64>();
    }
    let schema = action::find_extension_schema(transaction)?.filter(|_| reclaimed_bytes >= MIN_RECLAIMED_BYTES);
    Ok(schema.map(|schema| {
        let (root, size) = (quote_literal(root), format_size_rounded_down(reclaimed_bytes as u64));
        format!(
            "CALL {schema}.run_maintenance({root}, min_gain_bytes => '0'); -- frees {size} in {} tables; {}",
            bloated_tables.len(),
            action::describe_online_cost()
        )
    }))
}

/// `None` unless several tables are bloated, because one table's own advice is more precise.
pub fn choose_tree_advice(transaction: &Transaction, mut members: Vec<TreeMember>) -> Result<Option<String>> {
    members.sort_by(|left, right| left.table_name.cmp(&right.table_name));
    let (mut truncations, mut rewrites) = (TableList::default(), TableList::default());
    let mut bloated_tables = Vec::new();
    for parts in members.chunk_by(|left, right| left.table_name == right.table_name) {
        let sum = |get_bytes: fn(&TreeMember) -> Option<i64>| parts.iter().filter_map(get_bytes).sum::<i64>();
        let (reclaimable_bytes, truncatable_bytes) =
            (sum(|part| Some(part.reclaimable_bytes)), sum(|part| part.truncatable_bytes));
        if reclaimable_bytes * 100 < sum(|part| Some(part.size_bytes)) * MIN_REWRITE_PERCENT
            || reclaimable_bytes <= sum(|part| part.held_bytes)
        {
            continue;
        }
        let (list, reclaimed_bytes) = if truncatable_bytes * 10 >= reclaimable_bytes * 9 && can_vacuum_truncate() {
            (&mut truncations, truncatable_bytes)
        } else {
            (&mut rewrites, reclaimable_bytes)
        };
        bloated_tables.push(parts);
        let only_keyword = if version::VACUUMS_INHERITANCE_CHILDREN { "ONLY " } else { "" };
        list.names.push(format!("{only_keyword}{}", parts[0].table_name));
        list.reclaimed_bytes += reclaimed_bytes;
    }
    if bloated_tables.len() > 1
        && !rewrites.names.is_empty()
        && let Some(advice) = build_online_advice(transaction, &bloated_tables)?
    {
        return Ok(Some(advice));
    }
    let (list, options, action) = if truncations.reclaimed_bytes >= rewrites.reclaimed_bytes {
        let action = "takes SHARE UPDATE EXCLUSIVE on each in turn, then ACCESS EXCLUSIVE during truncation, which blocks reads and \
                      writes; skips a truncation without a warning if that lock is not available within 5 s";
        (truncations, "TRUNCATE, INDEX_CLEANUP ON", action)
    } else {
        let action = "takes ACCESS EXCLUSIVE on each in turn, which blocks reads and writes; skips a table with a warning if it is in \
                      use, but would wait for a vacuum of its TOAST relation, so set lock_timeout first; requires free disk space \
                      for a copy of one table with its indexes and their sort files, and writes each copy to WAL";
        (rewrites, "FULL, SKIP_LOCKED", action)
    };
    Ok((list.names.len() > 1 && list.reclaimed_bytes >= MIN_RECLAIMED_BYTES)
        .then(|| list.format_statement(options, action)))
}
