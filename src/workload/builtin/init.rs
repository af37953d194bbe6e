//! Creates and populates a built-in workload's tables, locally or on a target. The rows are generated server-side.

use std::time::{Duration, Instant};

use common::error::{Error, Result};
use common::quoting;
use common::sqlstate::SqlState;
use common::text_map::TextMap;
use serde::{Deserialize, Serialize};

use super::DEFAULT_WORKLOAD;
use super::definition::BuiltinWorkload;
use super::init_options::{InitArguments, InitOptions};
use crate::jobs::execution_target::{ExecutionTarget, LocalSqlJob};
use crate::jobs::launch;
use crate::jobs::session::get_inherited_settings;
use crate::jobs::sql_job::{SqlExecutor, SqlJob};
use crate::pg::ipc::worker::export_worker;
use crate::pg::xact::procedure::NonAtomicContext;

#[derive(Serialize, Deserialize)]
pub struct InitJob(pub InitOptions);

/// A field is `None` if its steps did not run.
#[derive(Default, Serialize, Deserialize)]
pub struct InitSummary {
    pub row_count: Option<i64>,
    pub create_time: Option<Duration>,
    pub generate_time: Option<Duration>,
    pub keys_time: Option<Duration>,
    pub vacuum_time: Option<Duration>,
    pub total_time: Duration,
}

pub fn initialize_tables(procedure: &mut NonAtomicContext, arguments: &InitArguments) -> Result<InitSummary> {
    let options = InitOptions::new(arguments)?;
    launch::check_can_start_workers(procedure.transaction(), 1)?;
    let settings =
        if arguments.target.is_none() { get_inherited_settings(procedure.transaction())? } else { TextMap::new() };
    procedure.release_snapshot();
    ExecutionTarget::new(arguments.target.clone(), settings).run_job(InitJob(options))
}

export_worker!(LocalSqlJob<InitJob>);

impl SqlJob for InitJob {
    type Output = InitSummary;

    fn execute(&self, executor: &mut SqlExecutor<'_>) -> Result<InitSummary> {
        let Some(schema) = executor.query_value("SELECT pg_catalog.quote_ident(pg_catalog.current_schema())")? else {
            return Err(Error::new(SqlState(*b"3F000"), "no schema has been selected to create in")
                .hint("Add a schema to search_path."));
        };
        Loader { workload: DEFAULT_WORKLOAD, options: &self.0, schema, executor }.run_steps()
    }
}

struct Loader<'a, 'session> {
    workload: &'a dyn BuiltinWorkload,
    options: &'a InitOptions,
    /// A quoted identifier.
    schema: String,
    executor: &'a mut SqlExecutor<'session>,
}

impl Loader<'_, '_> {
    /// The steps between VACUUMs form one transaction, so an error or a cancel leaves the existing tables unchanged.
    fn run_steps(&mut self) -> Result<InitSummary> {
        self.check_tables_absent()?;
        let (start_time, mut summary) = (Instant::now(), InitSummary::default());
        self.executor.execute("BEGIN")?;
        for step in self.options.steps.chars() {
            if step == 'g' {
                self.check_not_published()?;
                summary.row_count = Some(self.workload.count_rows(self.options.scale));
            }
            let (phase, phase_time) = match step {
                'd' | 't' => ("create", &mut summary.create_time),
                'g' => ("generate", &mut summary.generate_time),
                'p' | 'f' => ("keys", &mut summary.keys_time),
                _ => ("vacuum", &mut summary.vacuum_time),
            };
            let (statements, step_start_time) = (self.build_step_sql(step), Instant::now());
            for (statement_index, sql) in statements.iter().enumerate() {
                self.executor.report_phase(&format!("{phase}: {}%", 100 * statement_index / statements.len()));
                self.executor.execute(sql)?;
            }
            *phase_time.get_or_insert_default() += step_start_time.elapsed();
            if step == 't' {
                self.check_not_published()?;
            }
        }
        self.executor.execute("COMMIT")?;
        summary.total_time = start_time.elapsed();
        Ok(summary)
    }

    fn build_step_sql(&self, step: char) -> Vec<String> {
        let Self { workload, options, schema, .. } = self;
        let tables: Vec<String> = workload.list_tables().iter().map(|table| format!("{schema}.{table}")).collect();
        match step {
            'd' => vec![format!("DROP TABLE IF EXISTS {}", tables.join(", "))],
            't' => workload.build_create_sql(schema, options),
            'g' => [vec![format!("TRUNCATE {}", tables.join(", "))], workload.build_load_sql(schema, options)].concat(),
            'p' => workload.build_primary_key_sql(schema),
            'f' => workload.build_foreign_key_sql(schema),
            _ => {
                let mut statements = vec!["COMMIT".to_owned()];
                statements.extend(tables.iter().map(|table| format!("VACUUM ANALYZE {table}")));
                statements.push("BEGIN".to_owned());
                statements
            }
        }
    }

    /// Runs in the open transaction, so it sees the new tables and its error rolls them back before they are published.
    /// It avoids pg_publication_tables, which would lock every published table.
    fn check_not_published(&mut self) -> Result<()> {
        if self.options.may_publish {
            return Ok(());
        }
        let has_schema_publications = self
            .executor
            .query_value("SELECT pg_catalog.to_regclass('pg_catalog.pg_publication_namespace')")?
            .is_some();
        let covers_schema = if has_schema_publications {
            "EXISTS (SELECT FROM pg_catalog.pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = n.oid)"
        } else {
            "false"
        };
        let sql = format!(
            "SELECT pubname FROM pg_catalog.pg_publication p, pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
             WHERE nspname = pg_catalog.current_schema() AND relpersistence = 'p'
               AND relname ~ '^({})(_[0-9]+)?$' AND relkind IN ('r', 'p')
               AND (EXISTS (SELECT FROM pg_catalog.pg_publication_rel WHERE prpubid = p.oid AND prrelid = c.oid)
                    OR (puballtables OR {covers_schema}) AND (relkind = 'r' OR pg_catalog.to_jsonb(p) ->> 'pubviaroot' = 'true'))
             LIMIT 1",
            self.workload.list_tables().join("|")
        );
        let Some(publication) = self.executor.query_value(&sql)? else { return Ok(()) };
        Err(Error::new(
            SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
            format!(
                "cannot create or populate the {} tables because publication \"{publication}\" includes them",
                self.workload.name()
            ),
        )
        .detail("Replication would stop on a subscriber that does not have these tables.")
        .hint(
            "Use another database, specify unlogged => true, or create the same tables on every subscriber and \
                 SET pg_bench_lab.publish_pgbench_tables = on.",
        ))
    }

    fn check_tables_absent(&mut self) -> Result<()> {
        let Self { workload, options, schema, executor } = self;
        if options.replace || !options.steps.contains(['d', 't', 'g']) {
            return Ok(());
        }
        let mut existing_tables = Vec::new();
        for &table in workload.list_tables() {
            let name = format!("{schema}.{table}");
            let mut returns_value = |sql: String| executor.query_value(&sql).map(|value| value.is_some());
            if returns_value(format!("SELECT pg_catalog.to_regclass({})", quoting::quote_literal(&name)))?
                && (options.steps.contains(['d', 't']) || returns_value(format!("SELECT 1 FROM {name} LIMIT 1"))?)
            {
                existing_tables.push(table);
            }
        }
        if existing_tables.is_empty() {
            return Ok(());
        }
        Err(Error::new(
            SqlState::DUPLICATE_TABLE,
            format!("schema {schema} already contains {}", existing_tables.join(", ")),
        )
        .hint(format!("Specify replace => true to drop and re-create the {} tables.", workload.name())))
    }
}
