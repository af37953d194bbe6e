//! Assigns each file of one database to a table, a catalog, an invalid index or the orphans.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use common::error::Result;
use common::ids::Oid;
use serde::{Deserialize, Serialize};

use super::orphans;
use super::row::{DiskCategory, DiskItem, WHOLE_DATABASE};
use crate::diagnostics::bloat::{self, BloatRow, BloatTotals, EstimationMethod, SamplingOptions, TableTree};
use crate::diagnostics::scan::databases::{DatabaseScan, InDatabase};
use crate::diagnostics::scan::files::{self, GLOBAL_TABLESPACE, RelationLocator};
use crate::pg::buffer::throttle::ScanDeadline;
use crate::pg::catalog::syscache;
use crate::pg::executor::spi;
use crate::pg::ipc::worker::export_worker;
use crate::pg::server;
use crate::pg::xact::MvccSnapshot;

/// FirstNormalObjectId: initdb assigns all lower OIDs.
const FIRST_USER_OID: Oid = Oid(16384);

const RELATIONS_SQL: &str = "
    SELECT pg_class.oid, CASE reltablespace WHEN 0 THEN dattablespace ELSE reltablespace END,
           CASE relfilenode WHEN 0 THEN pg_relation_filenode(pg_class.oid) ELSE relfilenode END, relpersistence = 't', relkind = 'S',
           relkind = 'i' AND pg_class.oid IN (SELECT indexrelid FROM pg_index WHERE NOT indisvalid)
    FROM pg_class, pg_database WHERE datname = current_database() AND relkind IN ('r', 'm', 't', 'i', 'S')";

#[derive(Deserialize)]
struct StoredRelation {
    oid: Oid,
    tablespace: Oid,
    filenode: Option<Oid>,
    is_temporary: bool,
    is_sequence: bool,
    is_invalid_index: bool,
}

/// The sizes of a database's files. Each is taken out once it is assigned to an item.
#[derive(Default)]
struct UnassignedFiles {
    relation_bytes: HashMap<RelationLocator, u64>,
    other_bytes: u64,
    other_shared_bytes: u64,
}

impl UnassignedFiles {
    fn measure(directories: Vec<(Oid, PathBuf)>) -> Self {
        let mut sizes = Self::default();
        for (tablespace, directory) in directories {
            for entry in files::iter_entries(directory) {
                *match RelationLocator::parse(tablespace, &files::get_entry_name(&entry)) {
                    Some(locator) => sizes.relation_bytes.entry(locator).or_default(),
                    None if tablespace == GLOBAL_TABLESPACE => &mut sizes.other_shared_bytes,
                    None => &mut sizes.other_bytes,
                } += files::measure_entry(&entry);
            }
        }
        sizes
    }

    fn take_relation(&mut self, relation: &StoredRelation) -> u64 {
        let (tablespace, is_temporary) = (relation.tablespace, relation.is_temporary);
        let locator = relation.filenode.map(|filenode| RelationLocator { tablespace, filenode, is_temporary });
        locator.and_then(|locator| self.relation_bytes.remove(&locator)).unwrap_or(0)
    }
}

#[derive(Serialize, Deserialize)]
pub struct MeasureDatabase {
    pub name: String,
    pub includes_shared_catalogs: bool,
    pub scans_tables: bool,
}

export_worker!(InDatabase<MeasureDatabase>);

impl DatabaseScan for MeasureDatabase {
    type Output = Vec<DiskItem>;

    fn run(self, snapshot: &MvccSnapshot, budget: Duration) -> Result<Vec<DiskItem>> {
        let (deadline, start_time) = (ScanDeadline::start(Some(budget)), Instant::now());
        let orphaned_files = orphans::find_orphaned_files(snapshot)?.unwrap_or_default();
        let mut directories = files::list_database_directories(server::get_database_oid());
        if self.includes_shared_catalogs {
            directories.push((GLOBAL_TABLESPACE, PathBuf::from("global")));
        }
        let mut unassigned = UnassignedFiles::measure(directories);
        if !self.scans_tables {
            return Ok(self.list_remaining_files(unassigned, 0, &orphaned_files));
        }
        let relations: Vec<StoredRelation> = spi::query_tuples(snapshot, RELATIONS_SQL, &[])?;
        let relations: HashMap<Oid, StoredRelation> =
            relations.into_iter().map(|relation| (relation.oid, relation)).collect();
        let is_shared = |oid| relations.get(&oid).is_some_and(|relation| relation.tablespace == GLOBAL_TABLESPACE);
        let mut entries = bloat::list_schema_relations(snapshot, "%")?;
        entries.retain(|entry| self.includes_shared_catalogs || !is_shared(entry.table));
        deadline.reserve_time(start_time.elapsed());
        let rows = bloat::estimate_bloat(snapshot, &entries, SamplingOptions::new(None, None)?, 0, &deadline)?;

        let (invalid_rows, rows): (Vec<BloatRow>, Vec<BloatRow>) = rows
            .into_iter()
            .partition(|row| relations.get(&row.relation).is_some_and(|relation| relation.is_invalid_index));
        let mut items = Vec::new();
        let invalid_indexes = invalid_rows.into_iter().map(|row| (TableTree::new(row.relation, vec![row]), true));
        for (tree, is_invalid_index) in
            bloat::group_by_root(snapshot, rows)?.into_iter().map(|tree| (tree, false)).chain(invalid_indexes)
        {
            let stored_parts = tree.rows.iter().filter_map(|row| relations.get(&row.relation));
            let size_bytes = stored_parts.map(|relation| unassigned.take_relation(relation)).sum();
            let category = match () {
                () if is_invalid_index => DiskCategory::InvalidIndex,
                () if tree.root < FIRST_USER_OID => DiskCategory::Catalog,
                () => DiskCategory::Table,
            };
            if size_bytes > 0 || category != DiskCategory::Catalog {
                items.push(DiskItem {
                    database: (!is_shared(tree.root)).then(|| self.name.clone()),
                    status: tree.get_status(),
                    totals: tree.get_totals(),
                    advice: tree.choose_advice(snapshot)?,
                    ..DiskItem::new(category, syscache::get_qualified_name(snapshot, tree.root), size_bytes)
                });
            }
        }
        let sequences = relations.values().filter(|relation| relation.is_sequence);
        let sequence_bytes = sequences.map(|sequence| unassigned.take_relation(sequence)).sum();
        items.extend(self.list_remaining_files(unassigned, sequence_bytes, &orphaned_files));
        Ok(items)
    }
}

fn build_orphan_advice(RelationLocator { tablespace, filenode, .. }: RelationLocator) -> String {
    format!(
        "-- no pg_class row refers to this file, or to its segments (.1, .2, ...) and forks (_fsm, _vm, _init); a crash may have left them: \
         confirm that SELECT pg_filenode_relation({tablespace}, {filenode}) returns NULL in that database, then move them out of the cluster"
    )
}

impl MeasureDatabase {
    fn list_remaining_files(
        &self,
        mut unassigned: UnassignedFiles,
        sequence_bytes: u64,
        orphaned_files: &[orphans::OrphanedFile],
    ) -> Vec<DiskItem> {
        let mut items = Vec::new();
        let mut add_item = |item: DiskItem| items.push(DiskItem { database: Some(self.name.clone()), ..item });
        // The first file of a relation has the shortest path, and gives the item its name.
        for file in orphaned_files {
            let Some(size_bytes) = unassigned.relation_bytes.remove(&file.locator) else { continue };
            let bytes = Some(size_bytes);
            add_item(DiskItem {
                totals: BloatTotals {
                    reclaimable_bytes: bytes,
                    reclaimable_low_bytes: bytes,
                    reclaimable_high_bytes: bytes,
                    held_bytes: None,
                    method: Some(EstimationMethod::Exact),
                },
                advice: Some(build_orphan_advice(file.locator)),
                ..DiskItem::new(DiskCategory::OrphanedFiles, &file.path, size_bytes)
            });
        }
        for (object, size_bytes) in [
            ("sequences", sequence_bytes),
            (
                if self.scans_tables { "files of no visible relation" } else { WHOLE_DATABASE },
                unassigned.relation_bytes.values().sum(),
            ),
            ("other files", unassigned.other_bytes),
        ] {
            if size_bytes > 0 {
                add_item(DiskItem::new(DiskCategory::Other, object, size_bytes));
            }
        }
        if unassigned.other_shared_bytes > 0 {
            items.push(DiskItem::new(DiskCategory::Other, "global", unassigned.other_shared_bytes));
        }
        items
    }
}
