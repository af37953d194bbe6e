//! Ranks the columns that contain an object's OID. A column of references contains object OIDs and few nearby numbers.
//! A column that matches by coincidence also contains the nearby numbers, which are not object OIDs.

use std::ops::RangeInclusive;

/// All but one are reported. A new source replaces the lowest-scoring one, since its own score is not known yet.
const SOURCES_PER_OBJECT: usize = 4;
const NO_SOURCE: u32 = u32::MAX;
const MIN_MARGIN: u32 = 1000;

#[derive(Clone, Copy, Default)]
struct MatchCounts {
    hits: u64,
    near_misses: u64,
}

pub struct SourceRanking {
    nearby_oids: RangeInclusive<u32>,
    counts: Vec<MatchCounts>,
    lists: Vec<[u32; SOURCES_PER_OBJECT]>,
}

impl SourceRanking {
    /// `min_oid` and `max_oid` are the bounds of the objects' OIDs.
    pub fn new(min_oid: u32, max_oid: u32, source_count: usize) -> Self {
        let margin = (max_oid - min_oid).max(MIN_MARGIN);
        let nearby_oids = min_oid.saturating_sub(margin)..=max_oid.saturating_add(margin);
        Self { nearby_oids, counts: vec![MatchCounts::default(); source_count], lists: Vec::new() }
    }

    /// Returns the index of a new, empty list of sources.
    pub fn add_list(&mut self) -> u32 {
        self.lists.push([NO_SOURCE; SOURCES_PER_OBJECT]);
        self.lists.len() as u32 - 1
    }

    #[inline]
    pub fn add_miss(&mut self, source: usize, number: u32) {
        self.counts[source].near_misses += u64::from(self.nearby_oids.contains(&number));
    }

    /// `list` is `None` for an object that is already referenced.
    pub fn add_hit(&mut self, source: usize, list: Option<u32>) {
        self.counts[source].hits += 1;
        let Some(list) = list.map(|list| list as usize).filter(|&list| !self.lists[list].contains(&(source as u32)))
        else {
            return;
        };
        let get_score = |&slot: &usize| self.get_score(self.lists[list][slot]);
        let lowest_slot = (0..SOURCES_PER_OBJECT).min_by(|left, right| get_score(left).total_cmp(&get_score(right)));
        self.lists[list][lowest_slot.unwrap_or(0)] = source as u32;
    }

    fn get_score(&self, source: u32) -> f64 {
        let compute_score = |counts: &MatchCounts| counts.hits as f64 / (counts.hits + counts.near_misses + 1) as f64;
        self.counts.get(source as usize).map_or(-1.0, compute_score)
    }

    /// Sorted by descending score.
    pub fn list_sources(&self, list: u32) -> impl Iterator<Item = usize> {
        let mut sources = self.lists[list as usize];
        sources.sort_by(|&left, &right| self.get_score(right).total_cmp(&self.get_score(left)));
        sources
            .into_iter()
            .take(SOURCES_PER_OBJECT - 1)
            .filter(|&source| source != NO_SOURCE)
            .map(|source| source as usize)
    }
}
