//! Renders and checks HTML reports.

use super::session::Session;

/// Creates one indexed table per name, in which most tuples are dead.
pub fn create_special_character_tables(session: &mut Session) {
    session.execute("CREATE TABLE kept ()");
    for name in SPECIAL_CHARACTER_NAMES.map(|name| format!("\"{}\"", name.replace('"', "\"\""))) {
        session.execute(&format!(
            "CREATE TABLE {name} ({name} int UNIQUE); INSERT INTO {name} SELECT generate_series(1, 70000)"
        ));
        session.execute(&format!("DELETE FROM {name} WHERE {name} % 9 > 0"));
    }
}

#[track_caller]
pub fn render_and_check_report(session: &mut Session, arguments: &str, expected_fragments: &[&str]) -> String {
    let page = session.query_text(&format!("SELECT html_report({arguments})"));
    assert!(page.starts_with("<!DOCTYPE html>") && page.is_ascii());
    for forbidden in ["<script", "<img", "href=", "src=", "url(", "NaN", "inf%", "-inf"] {
        assert!(!page.contains(forbidden), "{arguments}: {forbidden}");
    }
    for expected in expected_fragments.iter().chain(&["class=\"finding\"", "cores", "Settings that differ"]) {
        assert!(page.contains(expected), "{arguments}: {expected}");
    }
    page
}

pub const SPECIAL_CHARACTER_NAMES: [&str; 5] =
    ["<script>alert(1)</script>", "\"; DROP TABLE kept; --", "line\nbreak", "Größe 表", "it's %s \\"];
