//! Explains why a row such as `t|f|0` differs from the expected one: which condition failed, and its operand's value.

/// Splits at each `separator` outside parentheses and quotes.
fn split_top_level<'a>(sql: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth, mut is_quoted) = (Vec::new(), 0, 0, false);
    for (offset, character) in sql.char_indices() {
        is_quoted ^= character == '\'';
        if !is_quoted && offset >= start {
            depth += i32::from("([".contains(character)) - i32::from(")]".contains(character));
            if depth == 0 && sql[offset..].starts_with(separator) {
                parts.push(&sql[start..offset]);
                start = offset + separator.len();
            }
        }
    }
    parts.push(&sql[start..]);
    parts
}

/// Returns one line per differing column. `query` executes SQL to evaluate the left operand of a comparison.
pub fn explain_mismatch(sql: &str, actual: &str, expected: &str, mut query: impl FnMut(&str) -> String) -> String {
    let Some(select) = sql.trim().strip_prefix("SELECT ") else { return String::new() };
    let select_list = split_top_level(select, " FROM ")[0];
    let mut lines = Vec::new();
    for (actual_row, expected_row) in actual.lines().zip(expected.lines()) {
        let columns = actual_row.split('|').zip(expected_row.split('|')).zip(split_top_level(select_list, ","));
        for ((actual, expected), expression) in columns.filter(|((actual, expected), _)| actual != expected) {
            let operators = [" BETWEEN ", " = ", " <> ", " < ", " <= ", " > ", " >= ", " ~ ", " LIKE ", " IS "];
            let operands = operators.iter().map(|operator| split_top_level(expression, operator));
            let operand = operands.filter(|parts| parts.len() > 1).map(|parts| parts[0]).min_by_key(|left| left.len());
            let value = operand.map(|left| {
                format!("; {} is {}", left.trim(), query(&format!("SELECT {left}{}", &select[select_list.len()..])))
            });
            lines.push(format!("{} is {actual}, expected {expected}{}", expression.trim(), value.unwrap_or_default()));
        }
    }
    lines.join("\n")
}

#[test]
fn mismatch_reports_condition_and_operand() {
    let sql = "SELECT max(a, 'x, y') > 0, count(*) BETWEEN 1 AND 2 FROM t";
    assert_eq!(
        explain_mismatch(sql, "t|f", "t|t", |sql| format!("[{sql}]")),
        "count(*) BETWEEN 1 AND 2 is f, expected t; count(*) is [SELECT  count(*) FROM t]"
    );
}
