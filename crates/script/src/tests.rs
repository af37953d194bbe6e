use common::error::Result;
use common::rng::Random;
use common::sqlstate::SqlState;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::*;

/// Runs the script once in simple mode, and returns the SQL that it would send.
fn run_script(text: &str) -> Result<Vec<String>> {
    let mut names = VariableNames::default();
    let script = Script::parse(text, QueryMode::Simple, &mut names)?;
    let (mut interpreter, mut statements) = (Interpreter::new(&names, Random::new(1)), Vec::new());
    loop {
        match interpreter.advance(&script)? {
            ScriptStep::Sql(statement_index) => {
                statements.push(interpreter.substitute_variables(&script.statements[statement_index])?.to_owned())
            }
            ScriptStep::Sleep(duration) => statements.push(format!("{duration:?}")),
            ScriptStep::Pipeline(_) => {}
            ScriptStep::End => return Ok(statements),
        }
    }
}

fn get_error_message(text: &str) -> String {
    run_script(text).unwrap_err().message.clone()
}

#[test]
fn expression_edge_cases_match_pgbench() {
    for (expression, expected) in [
        ("int(4.5) + int(5.5)", "10"),
        ("-9 / 2", "-4"),
        ("-9 % 2", "-1"),
        ("9.6 % 4", "2"),
        ("4 | 2 & 1", "0"),
        ("~2 + 1", "-4"),
        ("NULL OR TRUE", "NULL"),
        ("FALSE AND 1 / 0 = 1", "false"),
        ("2 IS TRUE", "false"),
        ("not 1 > 2 is null", "true"),
        ("pow(10, 15)", "1e+15"),
        ("pow(2, 8)", "256"),
        ("2 / 3.0", "0.666666666666667"),
        ("0.00001", "1e-05"),
        ("-1.0 / 0", "-Infinity"),
        ("-9223372036854775808", "-9223372036854775808"),
        ("CASE WHEN 0.0 THEN 1 END", "NULL"),
    ] {
        assert_eq!(run_script(&format!("\\set v {expression}\n:v")).unwrap(), [expected], "{expression}");
    }
}

#[test]
fn command_boundaries_match_psql() {
    let body = "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END";
    let commands =
        ["SELECT ';', \"a;\", E'\\';', $x$ $$; $x$ /* ; /* ; */ ; */", "CREATE RULE r AS (a; b)", body, "SELECT a$b$"];
    assert_eq!(run_script(&commands.join(";\n;")).unwrap(), commands);
    assert_eq!(run_script("a \\; b\n\\sleep 5ms\n/* alone */; c -- d").unwrap(), ["a ; b", "5ms", "c -- d"]);
}

#[test]
fn variables_are_substituted_except_in_comments_and_casts() {
    assert_eq!(
        run_script("\\set n 4\nSELECT :n::n, ':n', ':other' /* :n */").unwrap(),
        ["SELECT 4::n, '4', ':other' /* :n */"]
    );
}

#[test]
fn conditional_executes_exactly_one_branch() {
    let script =
        |n| format!("\\set n {n}\n\\if :n = 1\na\n\\elif :n = 2\n\\if false\nb\n\\endif\nc\n\\else\nd\n\\endif\ne");
    assert_eq!([1, 2, 3].map(|n| run_script(&script(n)).unwrap().concat()), ["ae", "ce", "de"]);
}

#[test]
fn parse_error_reports_line_and_column() {
    assert_eq!(
        get_error_message("SELECT 1;\n\\set é 1 +* 2"),
        "script line 2, column 11: expected a value, but found \"*\""
    );
    assert_eq!(
        get_error_message("SELECT 1;\r\n  SELECT 'open"),
        "script line 2, column 10: unterminated quoted string"
    );
    assert_eq!(get_error_message("\\if true\nSELECT 1"), "script line 1, column 1: \\if without matching \\endif");
    assert_eq!(get_error_message("\\set a random(1)"), "script line 1, column 8: random takes 2 arguments, not 1");
    assert_eq!(get_error_message("\\shell ls"), "script line 1, column 1: \\shell is not allowed");
    let quoted =
        Script::parse("SELECT 1;\nSELECT 'x:tag'", QueryMode::Prepared, &mut VariableNames::default()).err().unwrap();
    assert!(quoted.message.starts_with("script line 2, column 10: :tag is inside quotes"));
}

#[test]
fn ambiguous_substitution_produces_warning() {
    let script = Script::parse(
        "\\set d 1\nSELECT 10-:d, 10 - :d, a[1:d], a[1:hi], a[:d]",
        QueryMode::Simple,
        &mut VariableNames::default(),
    )
    .unwrap();
    assert_eq!(script.get_warnings(|_| false).count(), 2);
}

#[test]
fn input_exceeding_limits_is_rejected() {
    for prefix in ["(", "-", "1+", "not ", "abs(", "case when "] {
        assert!(get_error_message(&format!("\\set v {}1", prefix.repeat(100_000))).contains("levels deep"), "{prefix}");
    }
    assert!(get_error_message(&"SELECT 1;".repeat(200_000)).contains("exceeds the maximum of 1 MB"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn arbitrary_text_does_not_panic(pieces in prop::collection::vec(prop::sample::select(FRAGMENTS), 0..14)) {
        if let Err(error) = run_script(&pieces.concat()) {
            prop_assert_ne!(error.state, SqlState::INTERNAL);
        }
    }
}

const FRAGMENTS: &[&str] = &[
    "\n\\set v ",
    "\n\\if ",
    "\n\\elif ",
    "\n\\else",
    "\n\\endif",
    "\n\\sleep ",
    "\\gset",
    "\\",
    "\n",
    "\r",
    " ",
    ";",
    ":",
    ":v",
    "'",
    "e'",
    "\"",
    "$",
    "$a$",
    "/*",
    "*/",
    "--",
    "(",
    ")",
    ",",
    "[",
    "-",
    "~",
    "<<",
    "/",
    "%",
    "1",
    ".",
    "1e",
    "9223372036854775807",
    "é",
    "\u{a0}",
    "random(",
    "permute(",
    "case when ",
    " then ",
    " end",
    " is ",
    "null",
    "ms",
];

#[test]
fn confusable_characters_are_rejected_outside_quotes_and_comments() {
    for (text, expected) in [
        ("SELECT 1;\nSELECT\u{a0}2", "script line 2, column 7: invalid character U+00A0"),
        ("\\set a 1\u{200b}", "script line 1, column 9: invalid character U+200B"),
        ("SELECT ‘a’", "script line 1, column 8: invalid character U+2018"),
        ("\u{1b}[32mSELECT 1", "script line 1, column 1: invalid character U+001B"),
    ] {
        assert_eq!(get_error_message(text), expected);
    }
    assert_eq!(run_script("-- it’s\nSELECT '\u{a0}’' AS \"“\"").unwrap(), ["SELECT '\u{a0}’' AS \"“\""]);
}

#[test]
fn normalized_statement_matches_pg_stat_statements_text() {
    let normalized =
        normalize_query("update \"T\" set é = é + :delta::int, b = 'x:y' /* c */ WHERE id2 IN (-1.5, :b, NULL);");
    assert_eq!(normalized, normalize_query("UPDATE \"T\" SET é = é + $1::int, b = $2 WHERE id2 IN ($3 /*, ... */)"));
    assert_ne!(normalized, normalize_query("UPDATE \"T\" SET é = é + $1::int, b = $2 WHERE id3 IN ($3)"));
}
