//! Normalizes statements, to match a script's statements with their text in pg_stat_statements.

use crate::identifier::{is_identifier_continuation, is_identifier_start};
use crate::lexer::{RawCommand, SpanKind, split_script};

/// Returns `sql` in lower case, without comments or whitespace, and with `?` for each constant, variable or list of them.
pub fn normalize_query(sql: &str) -> String {
    let mut normalized = String::new();
    for command in split_script(sql).unwrap_or_default() {
        let RawCommand::Sql(spans) = command else { continue };
        for (context, range) in spans {
            match (context, &sql[range]) {
                (SpanKind::Comment, _) => {}
                (SpanKind::Quoted, name) if name.starts_with('"') => normalized += name,
                (SpanKind::Quoted, _) => push_placeholder(&mut normalized),
                (_, code) => push_code(&mut normalized, code),
            }
        }
    }
    normalized
}

/// Splits a statement that combines several commands with `\;`.
pub fn split_commands(sql: &str) -> Vec<&str> {
    let get_text = |command| match command {
        RawCommand::Sql(spans) => Some(&sql[spans.first()?.1.start..spans.last()?.1.end]),
        RawCommand::Meta(_) => None,
    };
    split_script(sql).unwrap_or_default().into_iter().filter_map(get_text).collect()
}

fn push_code(normalized: &mut String, mut code: &str) {
    while let Some(&first_byte) = code.as_bytes().first() {
        let is_word = is_identifier_continuation(first_byte)
            || (b"$:".contains(&first_byte) && code.as_bytes().get(1).copied().is_some_and(is_identifier_continuation));
        let length = match first_byte {
            _ if code.starts_with("::") => 2,
            _ if is_word => {
                1 + code
                    .bytes()
                    .skip(1)
                    .take_while(|&byte| {
                        is_identifier_continuation(byte) || (byte == b'.' && first_byte.is_ascii_digit())
                    })
                    .count()
            }
            _ => 1,
        };
        let token = code[..length].to_ascii_lowercase();
        if is_word && (!is_identifier_start(first_byte) || ["true", "false", "null"].contains(&token.as_str())) {
            push_placeholder(normalized);
        } else if !first_byte.is_ascii_whitespace() && first_byte != b';' {
            *normalized += &token;
        }
        code = &code[length..];
    }
}

/// A minus sign may be part of the constant, and from version 18 on pg_stat_statements squashes a list of constants.
fn push_placeholder(normalized: &mut String) {
    normalized.truncate(normalized.trim_end_matches('-').len());
    if normalized.ends_with("?,") {
        normalized.pop();
    } else if !normalized.ends_with('?') {
        normalized.push('?');
    }
}
