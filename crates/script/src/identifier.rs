//! The lexical rules for identifiers, which SQL and variable names share.

/// Letters, `_` and all non-ASCII bytes.
pub fn is_identifier_start(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || !byte.is_ascii()
}

pub fn is_identifier_continuation(byte: u8) -> bool {
    is_identifier_start(byte) || byte.is_ascii_digit()
}

/// Returns the identifier at the start of `text`, or an empty string.
pub fn peek_identifier(text: &str) -> &str {
    let length = if text.bytes().next().is_some_and(is_identifier_start) {
        text.bytes().take_while(|&byte| is_identifier_continuation(byte)).count()
    } else {
        0
    };
    &text[..length]
}
