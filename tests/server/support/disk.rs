//! Fixtures that waste disk space.

use super::session::Session;

/// The table `events`, with `count` partitions of about 40 MB in total, of which 80% is bloat.
pub fn create_bloated_partitions(session: &mut Session, count: u32) {
    session.execute(&format!(
        "CREATE TABLE events (id int, payload text) PARTITION BY RANGE (id);
         DO $$ BEGIN FOR n IN 0..{count} - 1 LOOP
             EXECUTE format('CREATE TABLE events_%s PARTITION OF events FOR VALUES FROM (%s) TO (%s)', n, n * 45000 / {count}, (n + 1) * 45000 / {count});
         END LOOP; END $$;
         INSERT INTO events SELECT n, repeat('x', 1000) FROM generate_series(0, 44999) n"
    ));
    session.execute("DELETE FROM events WHERE id % 5 <> 4");
}

/// The table `keys`, with the invalid index `failed`.
pub fn create_invalid_index(session: &mut Session) {
    session.execute("CREATE TABLE keys AS SELECT n % 10 AS id FROM generate_series(1, 1000) n");
    session.assert_error("CREATE UNIQUE INDEX CONCURRENTLY failed ON keys (id)", "23505", "failed");
}
