//! Parses the expressions of `\set`, `\if` and `\elif`, by precedence climbing.

use common::error::Error;
use common::sqlstate::SqlState;

use crate::ast::{Expression, Function, Operator};
use crate::identifier::peek_identifier;
use crate::parse_error::ParseError;
use crate::value::Value;
use crate::variables::VariableNames;

/// Bounds the recursion of parsing, evaluating and dropping: a stack overflow would restart the server.
const MAX_DEPTH: usize = 200;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Lowest,
    Or,
    And,
    Not,
    Is,
    Comparison,
    Bitwise,
    Additive,
    Multiplicative,
    Unary,
}

/// Longer tokens precede their prefixes. `true` swaps the operands, so the right one consumes random numbers first.
const INFIX_OPERATORS: [(&str, Precedence, Operator, bool); 19] = [
    ("or", Precedence::Or, Operator::Or, false),
    ("and", Precedence::And, Operator::And, false),
    ("<<", Precedence::Bitwise, Operator::ShiftLeft, false),
    (">>", Precedence::Bitwise, Operator::ShiftRight, false),
    ("<=", Precedence::Comparison, Operator::LessOrEqual, false),
    (">=", Precedence::Comparison, Operator::LessOrEqual, true),
    ("<>", Precedence::Comparison, Operator::NotEqual, false),
    ("!=", Precedence::Comparison, Operator::NotEqual, false),
    ("<", Precedence::Comparison, Operator::Less, false),
    (">", Precedence::Comparison, Operator::Less, true),
    ("=", Precedence::Comparison, Operator::Equal, false),
    ("|", Precedence::Bitwise, Operator::BitOr, false),
    ("#", Precedence::Bitwise, Operator::BitXor, false),
    ("&", Precedence::Bitwise, Operator::BitAnd, false),
    ("+", Precedence::Additive, Operator::Add, false),
    ("-", Precedence::Additive, Operator::Subtract, false),
    ("*", Precedence::Multiplicative, Operator::Multiply, false),
    ("/", Precedence::Multiplicative, Operator::Divide, false),
    ("%", Precedence::Multiplicative, Operator::Modulo, false),
];

/// `text` starts at byte `start_offset` of the script.
pub(super) fn parse_expression(
    text: &str,
    start_offset: usize,
    names: &mut VariableNames,
) -> Result<Expression, ParseError> {
    let mut parser =
        ExpressionParser { remaining: text.trim_ascii_start(), end_offset: start_offset + text.len(), names, depth: 0 };
    let expression = parser.parse_with_precedence(Precedence::Lowest)?;
    if parser.remaining.is_empty() { Ok(expression) } else { Err(parser.unexpected_token_error("an operator")) }
}

struct ExpressionParser<'a> {
    remaining: &'a str,
    end_offset: usize,
    names: &'a mut VariableNames,
    depth: usize,
}

fn build_binary(operator: Operator, left: Expression, right: Expression) -> Expression {
    Expression::Binary(operator, Box::new([left, right]))
}

fn build_not(operand: Expression) -> Expression {
    Expression::Call(Function::Not, vec![operand])
}

impl ExpressionParser<'_> {
    fn position(&self) -> usize {
        self.end_offset - self.remaining.len()
    }

    fn skip(&mut self, length: usize) {
        self.remaining = self.remaining[length..].trim_ascii_start();
    }

    fn peek_token(&self, token: &str) -> bool {
        if peek_identifier(token).is_empty() {
            self.remaining.starts_with(token)
        } else {
            peek_identifier(self.remaining).eq_ignore_ascii_case(token)
        }
    }

    fn consume_token(&mut self, token: &str) -> bool {
        let is_match = self.peek_token(token);
        if is_match {
            self.skip(token.len());
        }
        is_match
    }

    fn expect_token(&mut self, token: &str) -> Result<(), ParseError> {
        if self.consume_token(token) { Ok(()) } else { Err(self.unexpected_token_error(&format!("\"{token}\""))) }
    }

    fn unexpected_token_error(&self, expected: &str) -> ParseError {
        let found = match self.remaining.split_ascii_whitespace().next() {
            Some(word) => format!("\"{}\"", word.chars().take(20).collect::<String>().escape_debug()),
            None => "the end of the line".to_owned(),
        };
        ParseError::syntax(self.position(), format!("expected {expected}, but found {found}"))
    }

    fn increment_depth(&mut self) -> Result<(), ParseError> {
        self.depth += 1;
        if self.depth <= MAX_DEPTH {
            return Ok(());
        }
        let error = Error::new(
            SqlState::PROGRAM_LIMIT_EXCEEDED,
            format!("expression is nested more than {MAX_DEPTH} levels deep"),
        );
        Err(ParseError { offset: self.position(), error }.hint("Split it over several \\set commands."))
    }

    /// Parses an expression whose operators bind more tightly than `min_precedence`.
    fn parse_with_precedence(&mut self, min_precedence: Precedence) -> Result<Expression, ParseError> {
        let outer_depth = self.depth;
        self.increment_depth()?;
        let mut left = self.parse_operand()?;
        let mut previous_precedence = Precedence::Lowest;
        loop {
            if let Some(&(token, precedence, operator, is_swapped)) =
                INFIX_OPERATORS.iter().find(|(token, ..)| self.peek_token(token))
            {
                if precedence <= min_precedence {
                    break;
                }
                if precedence == Precedence::Comparison && previous_precedence == precedence {
                    return Err(ParseError::syntax(self.position(), "comparisons cannot be chained"));
                }
                self.skip(token.len());
                let right = self.parse_with_precedence(precedence)?;
                left =
                    if is_swapped { build_binary(operator, right, left) } else { build_binary(operator, left, right) };
                previous_precedence = precedence;
            } else if Precedence::Is > min_precedence
                && let Some((value, is_negated)) = self.parse_is_test()?
            {
                left = build_binary(Operator::Is, left, Expression::Constant(value));
                left = if is_negated { build_not(left) } else { left };
                previous_precedence = Precedence::Is;
            } else {
                break;
            }
            // A chain of operators also deepens the tree.
            self.depth = outer_depth + left.height() - 1;
            self.increment_depth()?;
        }
        self.depth = outer_depth;
        Ok(left)
    }

    fn parse_is_test(&mut self) -> Result<Option<(Value, bool)>, ParseError> {
        Ok(if self.consume_token("isnull") {
            Some((Value::Null, false))
        } else if self.consume_token("notnull") {
            Some((Value::Null, true))
        } else if self.consume_token("is") {
            let is_negated = self.consume_token("not");
            Some((
                self.parse_keyword_constant().ok_or_else(|| self.unexpected_token_error("NULL, TRUE or FALSE"))?,
                is_negated,
            ))
        } else {
            None
        })
    }

    fn parse_keyword_constant(&mut self) -> Option<Value> {
        let constants = [("null", Value::Null), ("true", Value::Bool(true)), ("false", Value::Bool(false))];
        constants.into_iter().find(|(word, _)| self.consume_token(word)).map(|(_, value)| value)
    }

    fn parse_operand(&mut self) -> Result<Expression, ParseError> {
        let int = |number| Expression::Constant(Value::Int(number));
        Ok(if self.consume_token("(") {
            let inner = self.parse_with_precedence(Precedence::Lowest)?;
            self.expect_token(")")?;
            inner
        } else if self.consume_token("+") {
            self.parse_with_precedence(Precedence::Unary)?
        } else if self.consume_token("-") {
            if self.peek_number() == "9223372036854775808" {
                self.skip(self.peek_number().len());
                return Ok(int(i64::MIN));
            }
            build_binary(Operator::Subtract, int(0), self.parse_with_precedence(Precedence::Unary)?)
        } else if self.consume_token("~") {
            build_binary(Operator::BitXor, int(-1), self.parse_with_precedence(Precedence::Bitwise)?)
        } else if self.consume_token("not") {
            build_not(self.parse_with_precedence(Precedence::Not)?)
        } else if self.consume_token("case") {
            self.parse_case()?
        } else if let Some(value) = self.parse_keyword_constant() {
            Expression::Constant(value)
        } else if let Some(name) = self.remaining.strip_prefix(':').map(peek_identifier).filter(|name| !name.is_empty())
        {
            self.skip(name.len() + 1);
            Expression::Variable(self.names.intern(name))
        } else if !peek_identifier(self.remaining).is_empty() {
            self.parse_call()?
        } else {
            self.parse_number()?
        })
    }

    fn peek_number(&self) -> &str {
        let bytes = self.remaining.as_bytes();
        let skip_digits =
            |offset: usize| offset + bytes.iter().skip(offset).take_while(|byte| byte.is_ascii_digit()).count();
        let mut end = skip_digits(0);
        if bytes.get(end) == Some(&b'.') {
            end = skip_digits(end + 1);
        }
        let exponent = end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-')));
        if end > 0 && matches!(bytes.get(end), Some(b'e' | b'E')) && skip_digits(exponent) > exponent {
            end = skip_digits(exponent);
        }
        &self.remaining[..end]
    }

    fn parse_number(&mut self) -> Result<Expression, ParseError> {
        let text = self.peek_number();
        if text.is_empty()
            || text.starts_with('.') && !text[1..].starts_with(|character: char| character.is_ascii_digit())
        {
            return Err(self.unexpected_token_error("a value"));
        }
        let value = Value::parse(text).filter(|value| value.to_double().is_ok_and(f64::is_finite));
        let value = value.ok_or_else(|| ParseError::syntax(self.position(), "numeric constant is out of range"))?;
        self.skip(text.len());
        Ok(Expression::Constant(value))
    }

    fn parse_case(&mut self) -> Result<Expression, ParseError> {
        let mut branches = Vec::new();
        self.expect_token("WHEN")?;
        while branches.is_empty() || self.consume_token("when") {
            let condition = self.parse_with_precedence(Precedence::Lowest)?;
            self.expect_token("THEN")?;
            branches.push([condition, self.parse_with_precedence(Precedence::Lowest)?]);
        }
        let else_result = if self.consume_token("else") {
            self.parse_with_precedence(Precedence::Lowest)?
        } else {
            Expression::Constant(Value::Null)
        };
        self.expect_token("END")?;
        Ok(Expression::Case(branches, Box::new(else_result)))
    }

    fn parse_call(&mut self) -> Result<Expression, ParseError> {
        let (offset, name) = (self.position(), peek_identifier(self.remaining));
        let Some((function, argument_counts)) = Function::from_name(name) else {
            return Err(ParseError::syntax(offset, format!("unknown function \"{}\"", name.escape_debug()))
                .hint("Write a variable as :name. Expressions do not support strings."));
        };
        self.skip(name.len());
        self.expect_token("(")?;
        let mut arguments = Vec::new();
        while !self.consume_token(")") {
            if !arguments.is_empty() && !self.consume_token(",") {
                return Err(self.unexpected_token_error("\",\" or \")\""));
            }
            arguments.push(self.parse_with_precedence(Precedence::Lowest)?);
        }
        if !argument_counts.contains(&arguments.len()) {
            let expected = if argument_counts.start() == argument_counts.end() {
                argument_counts.end().to_string()
            } else {
                format!("{} to {}", argument_counts.start(), argument_counts.end())
            };
            return Err(ParseError::syntax(
                offset,
                format!("{name} takes {expected} arguments, not {}", arguments.len()),
            ));
        }
        if function.takes_seed() && arguments.len() < *argument_counts.end() {
            arguments.push(Expression::Variable(self.names.intern("default_seed")));
        }
        Ok(Expression::Call(function, arguments))
    }
}

impl Expression {
    fn height(&self) -> usize {
        let max_child_height = match self {
            Self::Constant(_) | Self::Variable(_) => None,
            Self::Binary(_, operands) => operands.iter().map(Self::height).max(),
            Self::Call(_, arguments) => arguments.iter().map(Self::height).max(),
            Self::Case(branches, else_result) => {
                branches.iter().flatten().chain([&**else_result]).map(Self::height).max()
            }
        };
        1 + max_child_height.unwrap_or(0)
    }
}
