//! Compares the diagnostics with the server's own answers: VACUUM FULL, pgstattuple and pageinspect.

use super::session::Session;

/// Current size of a part. A rewrite preserves table and index OIDs, but TOAST must be looked up through reltoastrelid.
const ACTUAL_SIZE_SQL: &str = "coalesce(pg_relation_size(CASE part
    WHEN 'toast' THEN (SELECT reltoastrelid FROM pg_class WHERE oid = table_name)
    WHEN 'toast_index' THEN (SELECT indexrelid FROM pg_index JOIN pg_class c ON reltoastrelid = indrelid WHERE c.oid = table_name)
    ELSE relation::oid END), 0)";

/// Runs VACUUM FULL, or REPACK since 19, on the tables in the temporary table `predicted`, and returns the parts for which
/// `prediction_sql` is outside the tolerance.
pub fn find_prediction_errors(session: &mut Session, prediction_sql: &str) -> String {
    let command = if session.get_major_version() >= 19 { "REPACK" } else { "VACUUM FULL" };
    for table in session.query_rows("SELECT DISTINCT table_name FROM predicted") {
        session.execute(&format!("{command} {table}"));
    }
    session.query_text(&format!(
        "SELECT relation, part, status, method, guess / 8192, real / 8192, rebuilt_low_bytes / 8192, rebuilt_high_bytes / 8192
         FROM predicted, LATERAL (SELECT {prediction_sql} AS guess, {ACTUAL_SIZE_SQL} AS real) sizes
         WHERE CASE WHEN access_method IN ('heap', 'btree') THEN method = 'exact' AND abs(guess - real) <= greatest(8192, real / 100)
                    ELSE method = 'estimated' AND abs(guess - real) <= real * 0.3
                         AND real BETWEEN rebuilt_low_bytes - held_bytes AND rebuilt_high_bytes END IS NOT TRUE"
    ))
}

/// Calls tuple_stats first, because pgstattuple sets hint bits, which would bypass the visibility checks under test.
pub fn assert_relation_matches_reference(session: &mut Session, relation: &str, context: &str) {
    let actual = session.query_text(&format!("SELECT * FROM tuple_stats({relation}::regclass)"));
    let unaccounted_bytes_sql =
        format!("SELECT sum(bytes) - pg_relation_size({relation}::regclass) FROM space_usage({relation}::regclass)");
    assert_eq!(session.query_number(&unaccounted_bytes_sql), 0.0, "{context}");
    assert_eq!(actual, session.query_text(&format!("SELECT * FROM pgstattuple({relation}::regclass)")), "{context}");
    assert_eq!(
        session.query_text(&format!("SELECT * FROM scan_crosscheck({relation}::regclass) WHERE equal IS NOT TRUE")),
        "",
        "{context}"
    );
}
