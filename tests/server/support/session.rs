//! A connection that uses the simple query protocol, and panics on an unexpected result.

use postgres::SimpleQueryMessage;
use postgres::error::DbError;

use super::mismatch::explain_mismatch;

pub struct Session(pub postgres::Client);

impl Session {
    /// Returns each row as `a|b|c`, with NULL as the empty string.
    pub fn try_query_rows(&mut self, sql: &str) -> Result<Vec<String>, postgres::Error> {
        let row = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|index| row.get(index).unwrap_or("")).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        };
        Ok(self.0.simple_query(sql)?.into_iter().filter_map(row).collect())
    }

    #[track_caller]
    pub fn query_rows(&mut self, sql: &str) -> Vec<String> {
        match self.try_query_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql}\n{error:?}"),
        }
    }

    #[track_caller]
    pub fn execute(&mut self, sql: &str) {
        self.query_rows(sql);
    }

    /// Splits `script` at each semicolon that ends a line and sends the parts separately, so that it may contain
    /// VACUUM and CALL.
    #[track_caller]
    pub fn execute_script(&mut self, script: &str) {
        for statement in script.split(";\n") {
            self.execute(statement);
        }
    }

    #[track_caller]
    pub fn query_text(&mut self, sql: &str) -> String {
        self.query_rows(sql).join("\n")
    }

    #[track_caller]
    pub fn query_number(&mut self, sql: &str) -> f64 {
        let text = self.query_text(sql);
        text.parse().unwrap_or_else(|_| panic!("{sql}\nexpected a number, got {text:?}"))
    }

    #[track_caller]
    pub fn assert_query(&mut self, sql: &str, expected: &str) {
        let actual = self.query_text(sql);
        if actual != expected {
            let query = |sql: &str| self.try_query_rows(sql).map_or("unknown".to_owned(), |rows| rows.join(", "));
            panic!(
                "{sql}\nactual: {actual:?}\nexpected: {expected:?}\n{}",
                explain_mismatch(sql, &actual, expected, query)
            );
        }
    }

    /// Asserts that `sql` fails with `sqlstate` and a message that contains `message_fragment`.
    #[track_caller]
    pub fn assert_error(&mut self, sql: &str, sqlstate: &str, message_fragment: &str) -> DbError {
        let error = self.try_query_rows(sql).expect_err(sql).as_db_error().expect(sql).clone();
        assert!(error.code().code() == sqlstate && error.message().contains(message_fragment), "{sql}\n{error:?}");
        error
    }

    pub fn get_major_version(&mut self) -> u32 {
        self.query_number("SELECT current_setting('server_version_num')::int / 10000") as u32
    }

    /// For tests that depend on the compression method. Since 19, the default is lz4.
    pub fn use_pglz(&mut self) {
        if self.has_lz4() {
            self.execute("SET default_toast_compression = pglz");
        }
    }

    pub fn has_lz4(&mut self) -> bool {
        self.query_number(
            "SELECT count(*) FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)",
        ) == 1.0
    }

    /// Opens a REPEATABLE READ transaction, whose MVCC snapshot holds back the xmin horizon.
    pub fn hold_snapshot(&mut self) {
        self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    }

    /// Returns the peak increase of the backend's RssAnon while it executes `sql`, in kB.
    pub fn measure_memory_growth(&mut self, sql: &str) -> u64 {
        let status = format!("/proc/{}/status", self.query_text("SELECT pg_backend_pid()"));
        let read_private_kb = || {
            let status = std::fs::read_to_string(&status).unwrap();
            status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap()
        };
        let (initial_kb, mut peak_kb) = (read_private_kb(), 0);
        std::thread::scope(|scope| {
            let query = scope.spawn(|| self.execute(sql));
            while !query.is_finished() {
                peak_kb = peak_kb.max(read_private_kb());
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        });
        peak_kb.max(read_private_kb()).saturating_sub(initial_kb)
    }
}
