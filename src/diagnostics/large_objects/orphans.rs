//! Finds unreferenced large objects and dangling references.

use common::error::Result;
use common::ids::Oid;
use serde_json::Value;

use super::extractor::MatchKind;
use super::objects::{self, LargeObject};
use super::ranking::SourceRanking;
use super::search::{PageScope, ReferenceSearch};
use super::window::KeyWindow;
use crate::pg::utils::elog;
use crate::pg::xact::MvccSnapshot;

/// An object's `mark` is 0 until its OID is matched. Then it is this, or 1 + the index of its list in the `SourceRanking`.
const REFERENCED: u32 = u32::MAX;
/// Set if the OID occurs only in a row that is not visible to the MVCC snapshot. The other bits are 1 + the source's index.
const UNCOMMITTED: u32 = 1 << 31;
const MAX_LISTED_SKIP_REASONS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum OrphanVerdict {
    Orphan,
    Maybe,
    Unknown,
}

impl OrphanVerdict {
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Orphan => "orphan",
            Self::Maybe => "maybe",
            Self::Unknown => "unknown",
        }
    }
}

/// An object that no oid-typed value refers to.
pub struct UnreferencedObject<'a> {
    pub object: &'a LargeObject,
    pub verdict: OrphanVerdict,
    pub seen_in: Option<&'a str>,
}

fn summarize_skipped_relations(skipped_relations: &[String]) -> String {
    let listed = skipped_relations[..skipped_relations.len().min(MAX_LISTED_SKIP_REASONS)].join("; ");
    if skipped_relations.len() > MAX_LISTED_SKIP_REASONS {
        format!("{listed}; and {} more", skipped_relations.len() - MAX_LISTED_SKIP_REASONS)
    } else {
        listed
    }
}

/// Removes the referenced objects, marks those whose OID occurs as a number, and returns why relations were skipped.
fn mark_objects(
    snapshot: &MvccSnapshot,
    search: &mut ReferenceSearch,
    page_scope: PageScope,
    window: &mut KeyWindow<LargeObject>,
    ranking: &mut SourceRanking,
) -> Result<Vec<String>> {
    let skipped_relations = search.scan_sources(snapshot, page_scope, |source, match_kind, number| {
        let is_covered = window.covers_key(number.0.into());
        let Some(object) = window.find(number.0.into()) else {
            if is_covered {
                ranking.add_miss(source, number.0);
            }
            return;
        };
        let is_unmatched = object.mark == 0 || (object.mark != REFERENCED && object.mark & UNCOMMITTED != 0);
        match match_kind {
            MatchKind::Reference => object.mark = REFERENCED,
            MatchKind::Number => {
                if is_unmatched {
                    object.mark = ranking.add_list() + 1;
                }
                ranking.add_hit(source, (object.mark != REFERENCED).then(|| object.mark - 1));
            }
            MatchKind::Uncommitted if is_unmatched => object.mark = (source as u32 + 1) | UNCOMMITTED,
            MatchKind::Uncommitted => {}
        }
    })?;
    window.entries.retain(|object| object.mark != REFERENCED);
    Ok(skipped_relations)
}

/// Each of `passes` searches for the objects that the previous pass left unreferenced.
pub fn find_orphans(
    snapshot: &MvccSnapshot,
    mut search: ReferenceSearch,
    passes: &[PageScope],
    mut emit: impl FnMut(UnreferencedObject<'_>) -> Result<()>,
) -> Result<()> {
    objects::for_each_window(snapshot, |window| {
        let Some((first, last)) = window.entries.first().zip(window.entries.last()) else { return Ok(()) };
        let (mut skipped_relations, mut ranking) =
            (Vec::new(), SourceRanking::new(first.oid.0, last.oid.0, search.count_sources()));
        for (index, &page_scope) in passes.iter().enumerate() {
            if !window.entries.is_empty() && skipped_relations.is_empty() {
                skipped_relations = mark_objects(snapshot, &mut search, page_scope, window, &mut ranking)?;
            }
            // This reads all of pg_largeobject, so the later passes must follow it.
            if index == 0 && !window.entries.is_empty() {
                objects::add_sizes(snapshot, window)?;
            }
        }
        let skipped_relations =
            (!skipped_relations.is_empty()).then(|| summarize_skipped_relations(&skipped_relations));
        for object in &window.entries {
            let (verdict, seen_in) = match (object.mark & !UNCOMMITTED).checked_sub(1) {
                Some(source) if object.mark & UNCOMMITTED != 0 => {
                    let source = search.describe_source(source as usize);
                    (OrphanVerdict::Unknown, Some(format!("{source} contains its OID in uncommitted rows")))
                }
                Some(list_index) => {
                    let sources: Vec<_> =
                        ranking.list_sources(list_index).map(|source| search.describe_source(source)).collect();
                    (OrphanVerdict::Maybe, Some(sources.join(", ")))
                }
                None if skipped_relations.is_some() => (OrphanVerdict::Unknown, skipped_relations.clone()),
                None => (OrphanVerdict::Orphan, None),
            };
            emit(UnreferencedObject { object, verdict, seen_in: seen_in.as_deref() })?;
        }
        Ok(())
    })
}

/// Calls `emit` with relation, column_name and loid.
pub fn find_dangling_references(
    snapshot: &MvccSnapshot,
    exclude: Option<&str>,
    mut emit: impl FnMut(&[Value; 3]),
) -> Result<()> {
    let (mut search, mut skipped_relations) = (ReferenceSearch::plan_search(snapshot, false, exclude)?, Vec::new());
    let source_columns: Vec<_> =
        search.columns.iter().map(|(column, _)| (column.relation, column.name.clone())).collect();
    objects::for_each_window(snapshot, |window| {
        skipped_relations = search.scan_sources(snapshot, PageScope::All, |source_index, match_kind, number| {
            let is_reference = match_kind == MatchKind::Reference && number != Oid::INVALID;
            if is_reference && window.covers_key(number.0.into()) && window.find(number.0.into()).is_none() {
                emit(&[
                    source_columns[source_index].0.into(),
                    source_columns[source_index].1.as_str().into(),
                    number.into(),
                ]);
            }
        })?;
        Ok(())
    })?;
    if !skipped_relations.is_empty() {
        elog::report_notice(format!(
            "some values were not checked: {}",
            summarize_skipped_relations(&skipped_relations)
        ));
    }
    Ok(())
}
