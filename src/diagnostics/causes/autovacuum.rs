//! The reasons why autovacuum leaves dead tuples, and the settings that would suffice. Follows `relation_needs_vacanalyze`.

use std::ffi::CStr;

use page::PAGE_SIZE;

use super::finding::{Finding, Remedy, RootCause};
use super::observation::VacuumBlocker;
use super::profile::{HeapStatistics, MIN_BLOAT_FRACTION, TableProfile, format_count, format_percent, format_size};
use crate::pg::utils::guc;
use crate::pg::{server, version};

/// Dead tuples up to this fraction of the rows are normal. The default threshold is 0.2.
const TOLERATED_DEAD_FRACTION: f64 = 0.3;
/// A threshold that tolerates more dead space is too high even if it is the default.
const TOLERATED_DEAD_BYTES: f64 = (1u64 << 30) as f64;
/// A remedy's threshold is between these fractions of the rows.
const MIN_THRESHOLD_FRACTION: f64 = 0.01;
const MAX_THRESHOLD_FRACTION: f64 = 0.1;
const MIN_THRESHOLD: f64 = 50.0;
/// A remedy's vacuum ends before this fraction of the rows has died again, and within these times.
const TARGET_DEAD_FRACTION: f64 = 0.05;
const TARGET_SECONDS: (f64, f64) = (0.5, 30.0);
const DEFAULT_COST_DELAY_MS: f64 = 2.0;
const COST_LIMIT_RANGE: (f64, f64) = (200.0, 10_000.0);
/// A tenth of the default rate.
const MIN_COST_PER_SECOND: f64 = 10_000.0;
/// Less bloat does not justify a setting for the whole cluster.
const MIN_NAPTIME_BYTES: f64 = (8 << 20) as f64;
const ALTER_COMMENT: &str =
    "takes SHARE UPDATE EXCLUSIVE, which blocks no query, and cancels a running autovacuum of the table";

/// A heap or a TOAST relation, each of which autovacuum processes on its own.
pub struct VacuumTarget<'a> {
    pub profile: &'a TableProfile<'a>,
    pub statistics: &'a HeapStatistics,
    pub is_toast: bool,
    pub live_count: f64,
    pub dead_count: f64,
    /// The tuples that died during the observation, and that only VACUUM can remove.
    pub observed_dead_count: f64,
    pub tuple_bytes: f64,
    pub unvacuumed_bytes: f64,
    pub index_bytes: f64,
    /// The bloat that timely vacuums would have limited.
    pub bloat_bytes: f64,
}

fn get_server_setting(name: &CStr) -> f64 {
    guc::get_setting(name).parse().unwrap_or(0.0)
}

impl VacuumTarget<'_> {
    fn get_option(&self, name: &CStr) -> Option<f64> {
        self.statistics.options.get(name.to_str().ok()?)?.parse().ok()
    }

    fn get_setting(&self, name: &CStr) -> f64 {
        self.get_option(name).unwrap_or_else(|| get_server_setting(name))
    }

    /// The prefix of its storage parameters. Setting one on a TOAST relation would end its use of the table's others.
    fn get_prefix(&self) -> &'static str {
        if self.is_toast && !self.statistics.has_inherited_options { "toast." } else { "" }
    }

    fn build_finding(&self, cause: RootCause, parameter: &str, evidence: String) -> Finding {
        let location = if self.is_toast { "the TOAST relation" } else { "the heap" };
        let rate = self.profile.format_rate(self.observed_dead_count);
        let (dead_count, live_count) =
            (format_count(self.dead_count + self.observed_dead_count), format_count(self.live_count));
        let evidence = format!("{location} has {dead_count} dead tuples{rate} and {live_count} live ones; {evidence}");
        Finding::new(cause, parameter.to_owned(), self.bloat_bytes, evidence)
    }

    /// `None` for a catalog, which takes no storage parameters.
    fn set_options(&self, prefix: &str, options: &[(&str, String)]) -> Option<Remedy> {
        let assignments: Vec<String> =
            options.iter().map(|(name, value)| format!("{prefix}{name} = {value}")).collect();
        let table = self.profile.table;
        (!table.is_catalog())
            .then(|| Remedy::set_options(&table.get_qualified_name(), &assignments.join(", "), ALTER_COMMENT))
    }

    /// Dead tuples per second: as observed, or else on average since the last vacuum.
    fn get_rate(&self) -> f64 {
        let observed_rate = self.profile.observation.compute_rate(self.observed_dead_count).filter(|&rate| rate > 0.0);
        observed_rate.unwrap_or(self.dead_count / self.statistics.seconds_since_vacuum.max(1.0))
    }

    fn get_threshold(&self) -> f64 {
        let threshold = self.get_setting(c"autovacuum_vacuum_threshold")
            + self.get_setting(c"autovacuum_vacuum_scale_factor") * self.statistics.estimated_rows;
        let max_threshold =
            version::HAS_AUTOVACUUM_MAX_THRESHOLD.then(|| self.get_setting(c"autovacuum_vacuum_max_threshold"));
        max_threshold.filter(|&maximum| maximum >= 0.0).map_or(threshold, |maximum| threshold.min(maximum))
    }

    /// The cost units of one vacuum, if it reads and dirties each page with a dead tuple, and reads each index.
    fn estimate_vacuum_cost(&self) -> f64 {
        let [heap_pages, index_pages] = [self.unvacuumed_bytes, self.index_bytes].map(|bytes| bytes / PAGE_SIZE as f64);
        let dead_count = self.dead_count + self.observed_dead_count;
        (heap_pages + index_pages) * get_server_setting(c"vacuum_cost_page_miss")
            + (heap_pages.min(dead_count) + index_pages.min(dead_count)) * get_server_setting(c"vacuum_cost_page_dirty")
    }

    /// The cost limit and the delay in milliseconds. The workers share a limit that the table does not set.
    fn get_throttle(&self) -> (f64, f64) {
        let [limit, delay_ms] = [
            (c"autovacuum_vacuum_cost_limit", c"vacuum_cost_limit"),
            (c"autovacuum_vacuum_cost_delay", c"vacuum_cost_delay"),
        ]
        .map(|(name, fallback)| {
            match self.get_option(name).filter(|&value| value >= 0.0).unwrap_or_else(|| get_server_setting(name)) {
                ..0.0 => get_server_setting(fallback),
                value => value,
            }
        });
        let is_shared = [c"autovacuum_vacuum_cost_limit", c"autovacuum_vacuum_cost_delay"]
            .iter()
            .all(|name| self.get_option(name).is_none());
        (if is_shared { limit / self.statistics.worker_count.max(1.0) } else { limit }, delay_ms)
    }

    /// The time that one vacuum sleeps.
    fn estimate_vacuum_seconds(&self) -> f64 {
        let (limit, delay_ms) = self.get_throttle();
        self.estimate_vacuum_cost() / limit.max(1.0) * delay_ms / 1000.0
    }

    /// The dead tuples that accumulate between two vacuums under the current settings.
    pub fn estimate_normal_dead_count(&self) -> f64 {
        let rate = self.profile.observation.compute_rate(self.observed_dead_count).unwrap_or(0.0);
        self.get_threshold() + rate * (get_server_setting(c"autovacuum_naptime") + self.estimate_vacuum_seconds())
    }

    pub fn find_causes(&self, blocker: Option<&VacuumBlocker>) -> Vec<Finding> {
        let dead_count = self.dead_count + self.observed_dead_count;
        let is_dead_significant = dead_count > MIN_THRESHOLD
            && (dead_count >= MIN_BLOAT_FRACTION * self.live_count
                || dead_count * self.tuple_bytes >= TOLERATED_DEAD_BYTES);
        if let Some(finding) = self.find_disabled() {
            return if is_dead_significant { vec![finding] } else { Vec::new() };
        }
        if server::in_recovery() {
            return Vec::new();
        }
        let is_due = self.dead_count > self.get_threshold();
        let mut findings = Vec::new();
        if is_dead_significant {
            findings.extend(
                blocker.filter(|_| dead_count > self.get_threshold()).and_then(|blocker| self.find_blocked(blocker)),
            );
            if is_due || self.statistics.is_being_vacuumed {
                findings.extend(self.find_throttled().or_else(|| self.find_delayed().filter(|_| findings.is_empty())));
            }
        }
        // Right after a vacuum, only the free space shows how many dead tuples the threshold allows.
        if is_dead_significant
            || self.observed_dead_count > 0.0
                && self.bloat_bytes > TOLERATED_DEAD_FRACTION * self.live_count * self.tuple_bytes
        {
            findings.extend(self.find_high_threshold());
        }
        findings
    }

    fn find_disabled(&self) -> Option<Finding> {
        let cause = RootCause::AutovacuumDisabled;
        let is_false = |value: &String| value.starts_with(['f', 'n', '0']) || value.starts_with("of");
        if self.profile.table.is_temporary() {
            let evidence =
                "autovacuum cannot process a temporary table, so its session must run VACUUM or TRUNCATE".to_owned();
            return Some(self.build_finding(cause, "temporary table", evidence));
        }
        if self.statistics.options.get("autovacuum_enabled").is_some_and(is_false) {
            let parameter = format!("{}autovacuum_enabled", self.get_prefix());
            let finding = self.build_finding(
                cause,
                &parameter,
                format!("the table has {parameter} = off, so nothing removes them"),
            );
            return Some(finding.with_remedy(self.set_options("", &[(&parameter, "on".to_owned())])));
        }
        // A standby has its own settings and counters.
        if server::in_recovery() {
            return None;
        }
        let name = [c"autovacuum", c"track_counts"]
            .into_iter()
            .find(|name| guc::get_setting(name) == "off")?
            .to_string_lossy();
        let finding = self.build_finding(cause, &name, format!("the server has {name} = off, so nothing removes them"));
        Some(finding.with_remedy(Remedy::set_system(&name, "on")))
    }

    fn find_blocked(&self, blocker: &VacuumBlocker) -> Option<Finding> {
        let sample_count = self.profile.observation.sample_count;
        if blocker.sample_count < sample_count.min(2) {
            return None;
        }
        let (object, description, remedy) = describe_blocker(blocker, sample_count);
        let evidence = format!("a vacuum is due at {}, but {description}", format_count(self.get_threshold()));
        Some(self.build_finding(RootCause::AutovacuumBlocked, &object, evidence).with_remedy(remedy))
    }

    fn find_throttled(&self) -> Option<Finding> {
        let ((limit, delay_ms), seconds, rate) = (self.get_throttle(), self.estimate_vacuum_seconds(), self.get_rate());
        let target_seconds =
            (TARGET_DEAD_FRACTION * self.live_count / rate.max(1e-9)).clamp(TARGET_SECONDS.0, TARGET_SECONDS.1);
        let falls_behind = rate * seconds > TOLERATED_DEAD_FRACTION * self.live_count
            || limit * 1000.0 < MIN_COST_PER_SECOND * delay_ms && seconds > TARGET_SECONDS.1;
        if !falls_behind || seconds < 4.0 * target_seconds {
            return None;
        }
        let new_delay_ms = delay_ms.min(DEFAULT_COST_DELAY_MS);
        let required_limit = self.estimate_vacuum_cost() * new_delay_ms / 1000.0 / target_seconds;
        let new_limit = ((required_limit / 100.0).ceil() * 100.0).clamp(COST_LIMIT_RANGE.0, COST_LIMIT_RANGE.1);
        let evidence = format!(
            "with a cost limit of {limit:.0} and a cost delay of {delay_ms} ms, one vacuum takes up to {} s, in which {} more die",
            format_count(seconds),
            format_count(rate * seconds)
        );
        let options = [
            ("autovacuum_vacuum_cost_limit", new_limit.to_string()),
            ("autovacuum_vacuum_cost_delay", new_delay_ms.to_string()),
        ];
        let parameter = options[usize::from(delay_ms / new_delay_ms > new_limit / limit)].0;
        let finding =
            self.build_finding(RootCause::AutovacuumTooSlow, &format!("{}{parameter}", self.get_prefix()), evidence);
        Some(finding.with_remedy(self.set_options(self.get_prefix(), &options)))
    }

    /// For a vacuum that is due, but has not started.
    fn find_delayed(&self) -> Option<Finding> {
        let (naptime, worker_count) = (get_server_setting(c"autovacuum_naptime"), self.statistics.worker_count);
        if self.statistics.is_being_vacuumed || self.dead_count < TOLERATED_DEAD_FRACTION * self.live_count {
            return None;
        }
        if worker_count >= get_server_setting(c"autovacuum_max_workers") {
            let evidence = format!(
                "a vacuum is due, but all {worker_count} autovacuum workers are busy with other tables: raise autovacuum_max_workers and \
                 autovacuum_vacuum_cost_limit, or schedule VACUUM for this table"
            );
            return Some(self.build_finding(RootCause::AutovacuumTooSlow, "autovacuum_max_workers", evidence));
        }
        let rate = self.profile.observation.compute_rate(self.observed_dead_count)?;
        let new_naptime = (TOLERATED_DEAD_FRACTION * self.live_count / rate).clamp(1.0, naptime).floor();
        if rate * naptime < self.live_count || self.bloat_bytes < MIN_NAPTIME_BYTES || new_naptime * 2.0 > naptime {
            return None;
        }
        let evidence = format!(
            "autovacuum checks the table every {naptime} s, in which {} more die",
            format_count(rate * naptime)
        );
        let finding = self.build_finding(RootCause::AutovacuumTooSlow, "autovacuum_naptime", evidence);
        Some(finding.with_remedy(Remedy::set_system("autovacuum_naptime", &format!("{new_naptime}s"))))
    }

    fn find_high_threshold(&self) -> Option<Finding> {
        let (threshold, base) = (self.get_threshold(), self.get_setting(c"autovacuum_vacuum_threshold"));
        // Vacuums cannot start more often than the launcher checks, and should leave the worker free half of the time.
        let period = get_server_setting(c"autovacuum_naptime").max(2.0 * self.estimate_vacuum_seconds());
        let scaled_count = MIN_THRESHOLD_FRACTION * self.live_count;
        let new_count = (self.get_rate() * period).clamp(scaled_count, MAX_THRESHOLD_FRACTION * self.live_count);
        let new_base = (new_count - scaled_count).max(MIN_THRESHOLD).round();
        let is_high = threshold
            > TOLERATED_DEAD_FRACTION * self.live_count.max(self.statistics.estimated_rows) + 20.0 * MIN_THRESHOLD
            || threshold * self.tuple_bytes > TOLERATED_DEAD_BYTES;
        if !is_high || threshold < 1.9 * (new_base + scaled_count) {
            return None;
        }
        let evidence = format!(
            "autovacuum starts only at {}, which is {} of the live tuples, or about {}",
            format_count(threshold),
            format_percent(threshold / self.live_count.max(1.0)),
            format_size(threshold * self.tuple_bytes)
        );
        let options = [
            ("autovacuum_vacuum_scale_factor", MIN_THRESHOLD_FRACTION.to_string()),
            ("autovacuum_vacuum_threshold", new_base.to_string()),
        ];
        let parameter = format!("{}{}", self.get_prefix(), options[usize::from(2.0 * base > threshold)].0);
        Some(
            self.build_finding(RootCause::AutovacuumThreshold, &parameter, evidence)
                .with_remedy(self.set_options(self.get_prefix(), &options)),
        )
    }
}

/// Returns the object, the evidence and the remedy.
pub fn describe_blocker(blocker: &VacuumBlocker, sample_count: usize) -> (String, String, Option<Remedy>) {
    let object = blocker.pid.map_or("prepared transaction".to_owned(), |pid| format!("session {pid}"));
    let mut evidence = format!(
        "autovacuum skips a locked table, and is canceled by a lock request: in {} of {sample_count} samples the table had such a lock, \
         last a {} of {object}",
        blocker.sample_count, blocker.mode
    );
    if let Some(application) = blocker.application_name.as_ref().filter(|name| !name.is_empty()) {
        evidence += &format!(", application {application}");
    }
    if let Some(query) = &blocker.query {
        evidence += &format!(", query: {query}");
    }
    let remedy = blocker.pid.filter(|_| blocker.is_idle && blocker.own_sample_count == sample_count).map(|pid| {
        Remedy::from_statement(format!(
            "SELECT pg_terminate_backend({pid}); -- rolls back its transaction; if possible, let it finish instead"
        ))
    });
    if remedy.is_none() {
        evidence += "; let that command finish; if it repeats, the application must take that lock less often, or run VACUUM itself";
    }
    (object, evidence, remedy)
}
