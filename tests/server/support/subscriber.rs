//! A logical subscriber to a publication for all tables.

use super::cluster::{Cluster, WAIT_TIMEOUT, get_env_directory, wait_until};
use super::session::Session;

/// Required on the publisher and the subscriber. A replicated row shows that all earlier changes have been applied.
pub const HEARTBEAT_TABLE_SQL: &str = "CREATE TABLE heartbeat (id serial PRIMARY KEY)";

pub struct Subscriber {
    pub cluster: Cluster,
    pub session: Session,
}

impl Subscriber {
    /// `schema_sql` creates the subscriber's tables. The extension is installed only if `schema_sql` creates it.
    pub fn start(publisher: &Cluster, database: &str, schema_sql: &str) -> Self {
        let cluster = Cluster::start_without_extension(
            get_env_directory("PG_BENCH_LAB_BIN"),
            "wal_retrieve_retry_interval = 50ms",
        );
        let mut session = cluster.connect();
        session.execute(schema_sql);
        let path = publisher.path().display();
        session.execute(&format!(
            "CREATE SUBSCRIPTION everything CONNECTION 'host={path} user=postgres dbname={database}' PUBLICATION everything"
        ));
        Self { cluster, session }
    }

    pub fn refresh_publication(&mut self) {
        self.session.execute("ALTER SUBSCRIPTION everything REFRESH PUBLICATION");
    }

    #[track_caller]
    pub fn assert_caught_up(&mut self, publisher: &mut Session) {
        let heartbeat_id = publisher.query_text("INSERT INTO public.heartbeat DEFAULT VALUES RETURNING id");
        let is_applied_sql = format!(
            "SELECT EXISTS (SELECT FROM heartbeat WHERE id = {heartbeat_id}) AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate NOT IN ('r', 's'))"
        );
        wait_until("the subscriber has caught up", WAIT_TIMEOUT, || {
            assert_eq!(self.cluster.read_log().lines().find(|line| line.contains("ERROR")), None);
            self.session.query_text(&is_applied_sql) == "t"
        });
    }
}
