//! Finds the standalone numbers in a text. Digits inside a hash, a UUID or a word are ignored.

const MIN_HASH_LENGTH: usize = 16;
const UUID_LENGTH: usize = 36;
const UUID_DASHES: [usize; 4] = [8, 13, 18, 23];

fn parse_number(token: &[u8]) -> Option<u32> {
    let add_digit = |number: u32, &byte: &u8| number.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?);
    token.iter().try_fold(0, add_digit).filter(|_| !token.is_empty())
}

fn starts_with_uuid(text: &[u8]) -> bool {
    let is_expected = |(index, byte): (usize, &u8)| {
        if UUID_DASHES.contains(&index) { *byte == b'-' } else { byte.is_ascii_hexdigit() }
    };
    text.get(..UUID_LENGTH).is_some_and(|start| start.iter().enumerate().all(is_expected))
}

/// How many bytes of `token` belong to an escape such as `%2F`, `\n` or `\u002f` that starts with the byte `previous`.
fn get_escape_length(previous: u8, token: &[u8]) -> usize {
    match (previous, token) {
        (b'%', _) => 2,
        (b'\\', [b'u', ..]) => 5,
        (b'\\', _) => 1,
        _ => 0,
    }
}

/// Whether `token`, which starts `text`, is a file name such as `scan16400.pdf`, and not a hash with an extension.
fn is_file_name(token: &[u8], text: &[u8]) -> bool {
    matches!(&text[token.len()..], [b'.', first, ..] if first.is_ascii_alphanumeric())
        && (token.len() < MIN_HASH_LENGTH || !token.iter().all(u8::is_ascii_hexdigit))
}

pub fn for_each_number(text: &[u8], mut visit: impl FnMut(u32)) {
    let mut start = 0;
    while let Some(skipped) = text[start..].iter().position(u8::is_ascii_alphanumeric) {
        start += skipped;
        let rest = &text[start..];
        let token = &rest[..rest.iter().position(|byte| !byte.is_ascii_alphanumeric()).unwrap_or(rest.len())];
        if token.len() == UUID_DASHES[0] && starts_with_uuid(rest) {
            start += UUID_LENGTH;
            continue;
        }
        if is_file_name(token, rest) {
            token.split(u8::is_ascii_alphabetic).filter_map(parse_number).for_each(&mut visit);
        } else {
            parse_number(token).into_iter().for_each(&mut visit);
        }
        let escape_length = start.checked_sub(1).map_or(0, |index| get_escape_length(text[index], token));
        if escape_length > 0 {
            token.get(escape_length..).and_then(parse_number).into_iter().for_each(&mut visit);
        }
        start += token.len();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_whole_tokens_are_numbers() {
        for (text, expected) in [
            ("16400", &[16400][..]),
            ("/files/16400.pdf?v=2", &[16400, 2]),
            ("scan16400.pdf f16401.7z v2scan16402.pdf 9e16403fa0c1d2e3f4.png", &[16400, 16401, 2, 16402]),
            ("lo_16400,-16401", &[16400, 16401]),
            ("9e16400fa0 file16400 16400px 99999999999", &[]),
            ("12345678-1234-1234-1234-000000016400 7", &[7]),
            (r"a\n16400 \u002f16401 %2F16402 %2016403", &[16400, 16401, 16402, 2016403, 16403]),
        ] {
            let mut actual = Vec::new();
            super::for_each_number(text.as_bytes(), |number| actual.push(number));
            assert_eq!(actual, expected, "{text}");
        }
    }
}
