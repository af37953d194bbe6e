//! An SQL command with the positions of its variable references.

use std::ops::Range;

use common::error::{Error, Result};
use common::query_result::check_text_size;
use common::sqlstate::SqlState;

use crate::identifier::{is_identifier_continuation, peek_identifier};
use crate::lexer::SpanKind;
use crate::parse_error::ParseError;
use crate::query_mode::QueryMode;
use crate::variables::{VariableId, VariableNames, Variables};

const MAX_PARAMETERS: usize = 255;

pub struct VariableReference {
    pub variable: VariableId,
    /// The byte range in the template's text, including the colon.
    span: Range<usize>,
    /// The byte offset in the script.
    pub offset: usize,
    is_quoted: bool,
    is_in_brackets: bool,
}

pub struct SqlTemplate {
    /// References are `:name` in simple mode, and `$1`, `$2` and so on in the other modes.
    pub text: String,
    pub references: Vec<VariableReference>,
}

impl SqlTemplate {
    pub(super) fn new(
        script: &str,
        spans: &[(SpanKind, Range<usize>)],
        mode: QueryMode,
        names: &mut VariableNames,
    ) -> Result<Self, ParseError> {
        let mut template = Self { text: String::new(), references: Vec::new() };
        for (span_kind, range) in spans {
            let mut remaining = &script[range.clone()];
            while let Some(colon_offset) = remaining.find(':').filter(|_| *span_kind != SpanKind::Comment) {
                let after_colons = remaining[colon_offset..].trim_start_matches(':');
                // Consecutive colons are a cast.
                let name = if after_colons.len() + 1 == remaining.len() - colon_offset {
                    peek_identifier(after_colons)
                } else {
                    ""
                };
                if name.is_empty() {
                    template.text += &remaining[..remaining.len() - after_colons.len()];
                } else {
                    template.text += &remaining[..colon_offset];
                    template.add_reference(name, range.end - after_colons.len() - 1, *span_kind, mode, names)?;
                }
                remaining = &after_colons[name.len()..];
            }
            template.text += remaining;
        }
        template.text.truncate(template.text.trim_ascii_end().len());
        Ok(template)
    }

    fn add_reference(
        &mut self,
        name: &str,
        offset: usize,
        span_kind: SpanKind,
        mode: QueryMode,
        names: &mut VariableNames,
    ) -> Result<(), ParseError> {
        let (start, is_quoted) = (self.text.len(), span_kind == SpanKind::Quoted);
        // Only the text since the last reference is searched, which keeps parsing linear.
        let (search_start, was_in_brackets) =
            self.references.last().map_or((0, false), |last| (last.span.end, last.is_in_brackets));
        let last_bracket = self.text[search_start..].bytes().rfind(|byte| b"[]".contains(byte));
        let is_in_brackets = last_bracket.map_or(was_in_brackets, |bracket| bracket == b'[');
        self.text += &match mode {
            QueryMode::Simple => format!(":{name}"),
            _ if is_quoted => {
                return Err(ParseError::syntax(
                    offset,
                    format!(":{name} is inside quotes, where it cannot be a parameter"),
                )
                .hint("Move it outside the quotes, as in 'a' || :name, or use mode => 'simple'."));
            }
            _ if self.references.len() == MAX_PARAMETERS => {
                let message = format!("statement has more than {MAX_PARAMETERS} variable references");
                return Err(ParseError { offset, error: Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message) });
            }
            _ => format!("${}", self.references.len() + 1),
        };
        self.references.push(VariableReference {
            variable: names.intern(name),
            span: start..self.text.len(),
            offset,
            is_quoted,
            is_in_brackets,
        });
        Ok(())
    }

    /// Returns a warning if substituting a value for `reference` may change the statement's meaning.
    pub(super) fn get_substitution_warning(&self, reference: &VariableReference) -> Option<&'static str> {
        match self.text[..reference.span.start].bytes().next_back().filter(|_| !reference.is_quoted)? {
            b'-' => Some("follows a minus sign, so a negative value would start a comment"),
            byte if is_identifier_continuation(byte) && reference.is_in_brackets => {
                Some("looks like the upper bound of an array slice, but substitution would remove the colon")
            }
            _ => None,
        }
    }

    /// Writes the text for simple mode to `output`. A reference to an undefined variable is left unchanged.
    pub(super) fn substitute_variables(&self, variables: &mut Variables<'_>, output: &mut String) -> Result<()> {
        output.clear();
        let mut copied_length = 0;
        for VariableReference { variable, span, .. } in &self.references {
            if variables.ensure_text(*variable) {
                *output += &self.text[copied_length..span.start];
                *output += variables.text(*variable);
                copied_length = span.end;
                check_text_size("statement with its variable values", output.len())?;
            }
        }
        *output += &self.text[copied_length..];
        Ok(())
    }

    /// Returns an error if a variable outside quotes is undefined.
    pub(super) fn check_defined(&self, variables: &mut Variables<'_>) -> Result<()> {
        let missing =
            self.references.iter().find(|reference| !reference.is_quoted && !variables.ensure_text(reference.variable));
        missing.map_or(Ok(()), |reference| Err(variables.undefined_error(reference.variable)))
    }
}
