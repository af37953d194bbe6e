//! Splits a script into SQL commands and meta-commands, at the same boundaries as psql's lexer.

use std::ops::Range;

use crate::identifier::{is_identifier_continuation, is_identifier_start, peek_identifier};
use crate::parse_error::ParseError;

#[derive(Clone, Copy, PartialEq)]
pub enum SpanKind {
    Code,
    Quoted,
    Comment,
}

pub enum RawCommand {
    /// The spans of one SQL command. It starts with code or a quote.
    Sql(Vec<(SpanKind, Range<usize>)>),
    /// From the backslash to the end of the line, with its continuations.
    Meta(Range<usize>),
}

#[derive(Default)]
struct SqlCommandBuilder {
    spans: Vec<(SpanKind, Range<usize>)>,
    paren_depth: usize,
    /// Semicolons in the BEGIN ATOMIC body of a routine do not end its CREATE.
    begin_depth: usize,
    word_count: usize,
    may_be_routine: bool,
    is_routine: bool,
}

impl SqlCommandBuilder {
    fn push(&mut self, span_kind: SpanKind, range: Range<usize>) {
        match self.spans.last_mut() {
            Some((last_kind, last_range))
                if *last_kind == SpanKind::Code && span_kind == SpanKind::Code && last_range.end == range.start =>
            {
                last_range.end = range.end
            }
            None if span_kind == SpanKind::Comment => {}
            _ => self.spans.push((span_kind, range)),
        }
    }

    fn track_keyword(&mut self, word: &str) {
        let is_keyword = |keyword| word.eq_ignore_ascii_case(keyword);
        self.is_routine |= self.may_be_routine && (is_keyword("function") || is_keyword("procedure"));
        self.may_be_routine = if self.word_count == 0 {
            is_keyword("create")
        } else {
            self.may_be_routine && (is_keyword("or") || is_keyword("replace"))
        };
        self.word_count += 1;
        if self.is_routine && self.paren_depth == 0 {
            if is_keyword("begin") || is_keyword("case") && self.begin_depth > 0 {
                self.begin_depth += 1;
            } else if is_keyword("end") {
                self.begin_depth = self.begin_depth.saturating_sub(1);
            }
        }
    }

    fn finish(&mut self) -> Option<RawCommand> {
        Some(std::mem::take(self).spans).filter(|spans| !spans.is_empty()).map(RawCommand::Sql)
    }
}

pub fn split_script(text: &str) -> Result<Vec<RawCommand>, ParseError> {
    let (mut commands, mut builder, mut offset) = (Vec::new(), SqlCommandBuilder::default(), 0);
    while let Some(remaining) = text.get(offset..).filter(|remaining| !remaining.is_empty()) {
        let unterminated_error = |token_type| ParseError::syntax(offset, format!("unterminated {token_type}"));
        let (span_kind, length) = match remaining.as_bytes() {
            [b';', ..] if builder.paren_depth == 0 && builder.begin_depth == 0 => {
                commands.extend(builder.finish());
                (None, 1)
            }
            [b'\\', b';' | b':', ..] => {
                offset += 1;
                (Some(SpanKind::Code), 1)
            }
            [b'\\', ..] => {
                let length = scan_meta_command(remaining);
                reject_confusable_characters(&remaining[..length], offset)?;
                commands.extend(builder.finish());
                commands.push(RawCommand::Meta(offset..offset + length));
                (None, length)
            }
            [b'-', b'-', ..] => (Some(SpanKind::Comment), remaining.find('\n').unwrap_or(remaining.len())),
            [b'/', b'*', ..] => {
                // A leading block comment is kept, because it may be a planner hint.
                let length = scan_block_comment(remaining).ok_or_else(|| unterminated_error("/* comment"))?;
                builder.spans.push((SpanKind::Comment, offset..offset + length));
                (None, length)
            }
            [b'\'' | b'"', ..] => (
                Some(SpanKind::Quoted),
                scan_quoted_token(remaining, false).ok_or_else(|| unterminated_error("quoted string"))?,
            ),
            [b'e' | b'E', b'\'', ..] => (
                Some(SpanKind::Quoted),
                1 + scan_quoted_token(&remaining[1..], true).ok_or_else(|| unterminated_error("quoted string"))?,
            ),
            [b'$', ..] if let Some(tag) = peek_dollar_tag(remaining) => (
                Some(SpanKind::Quoted),
                2 * tag.len()
                    + remaining[tag.len()..].find(tag).ok_or_else(|| unterminated_error("dollar-quoted string"))?,
            ),
            [first, ..] if is_identifier_start(*first) => {
                let length =
                    remaining.bytes().take_while(|&byte| is_identifier_continuation(byte) || byte == b'$').count();
                builder.track_keyword(&remaining[..length]);
                (Some(SpanKind::Code), length)
            }
            [first, ..] if first.is_ascii_whitespace() && builder.spans.is_empty() => (None, 1),
            bytes => {
                builder.paren_depth += usize::from(bytes.starts_with(b"("));
                builder.paren_depth = builder.paren_depth.saturating_sub(usize::from(bytes.starts_with(b")")));
                (Some(SpanKind::Code), 1)
            }
        };
        if span_kind == Some(SpanKind::Code) {
            reject_confusable_characters(&text[offset..offset + length], offset)?;
        }
        if let Some(span_kind) = span_kind {
            builder.push(span_kind, offset..offset + length);
        }
        offset += length;
    }
    commands.extend(builder.finish());
    let is_blank = |(span_kind, range): &(SpanKind, Range<usize>)| {
        *span_kind == SpanKind::Comment || text[range.clone()].trim_ascii().is_empty()
    };
    commands.retain(|raw_command| !matches!(raw_command, RawCommand::Sql(spans) if spans.iter().all(is_blank)));
    Ok(commands)
}

/// Rejects characters that come from copying text out of a web page, a word processor or a terminal. The server would
/// treat them as part of an identifier, and they would be hard to see in its error message.
fn reject_confusable_characters(code: &str, start_offset: usize) -> Result<(), ParseError> {
    for (offset, character) in code.char_indices() {
        let hint = match character {
            '\u{1b}' => "Remove the terminal escape sequence.",
            '\u{200b}' | '\u{2060}' | '\u{feff}' => "Remove the zero-width character.",
            '‘' | '’' | '“' | '”' => "Replace it with an ASCII quote.",
            _ if character.is_whitespace() && !character.is_ascii() => "Replace it with an ASCII space.",
            _ => continue,
        };
        let message = format!("invalid character U+{:04X}", u32::from(character));
        return Err(ParseError::syntax(start_offset + offset, message).hint(hint));
    }
    Ok(())
}

fn scan_meta_command(text: &str) -> usize {
    let mut length = 0;
    for line in text.split_inclusive('\n') {
        length += line.len();
        if !line.trim_ascii_end().ends_with('\\') {
            break;
        }
    }
    length
}

fn scan_block_comment(text: &str) -> Option<usize> {
    let (mut depth, mut offset) = (1, 2);
    while depth > 0 {
        let (depth_delta, step) = match text.as_bytes().get(offset..offset + 2)? {
            b"/*" => (1, 2),
            b"*/" => (-1, 2),
            _ => (0, 1),
        };
        (depth, offset) = (depth + depth_delta, offset + step);
    }
    Some(offset)
}

fn scan_quoted_token(text: &str, has_escapes: bool) -> Option<usize> {
    let (bytes, mut offset) = (text.as_bytes(), 1);
    loop {
        offset += match *bytes.get(offset)? {
            b'\\' if has_escapes => 2,
            quote if quote == bytes[0] && bytes.get(offset + 1) == Some(&quote) => 2,
            quote if quote == bytes[0] => return Some(offset + 1),
            _ => 1,
        };
    }
}

/// `$$` or `$tag$`.
fn peek_dollar_tag(text: &str) -> Option<&str> {
    let end = 1 + peek_identifier(&text[1..]).len();
    text[end..].starts_with('$').then(|| &text[..=end])
}
