//! The syntax tree of an expression.

use std::ops::RangeInclusive;

use crate::value::Value;
use crate::variables::VariableId;

pub const MAX_ARGUMENTS: usize = 16;

pub enum Expression {
    Constant(Value),
    Variable(VariableId),
    Binary(Operator, Box<[Expression; 2]>),
    Call(Function, Vec<Expression>),
    /// The pairs of a condition and its result, and the ELSE result.
    Case(Vec<[Expression; 2]>, Box<Expression>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Or,
    And,
    Is,
    Less,
    LessOrEqual,
    Equal,
    NotEqual,
    BitOr,
    BitXor,
    BitAnd,
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    Not,
    Abs,
    Debug,
    Double,
    Exp,
    Fnv1a,
    Greatest,
    Int,
    Least,
    Ln,
    Mod,
    Murmur2,
    Permute,
    Pi,
    Pow,
    Sqrt,
    Uniform,
    Exponential,
    Gaussian,
    Zipfian,
}

impl Function {
    /// Returns the function and its valid argument counts.
    pub fn from_name(name: &str) -> Option<(Self, RangeInclusive<usize>)> {
        Some(match name.to_ascii_lowercase().as_str() {
            "abs" => (Self::Abs, 1..=1),
            "debug" => (Self::Debug, 1..=1),
            "double" => (Self::Double, 1..=1),
            "exp" => (Self::Exp, 1..=1),
            "greatest" => (Self::Greatest, 1..=MAX_ARGUMENTS),
            "hash" | "hash_murmur2" => (Self::Murmur2, 1..=2),
            "hash_fnv1a" => (Self::Fnv1a, 1..=2),
            "int" => (Self::Int, 1..=1),
            "least" => (Self::Least, 1..=MAX_ARGUMENTS),
            "ln" => (Self::Ln, 1..=1),
            "mod" => (Self::Mod, 2..=2),
            "permute" => (Self::Permute, 2..=3),
            "pi" => (Self::Pi, 0..=0),
            "pow" | "power" => (Self::Pow, 2..=2),
            "random" => (Self::Uniform, 2..=2),
            "random_exponential" => (Self::Exponential, 3..=3),
            "random_gaussian" => (Self::Gaussian, 3..=3),
            "random_zipfian" => (Self::Zipfian, 3..=3),
            "sqrt" => (Self::Sqrt, 1..=1),
            _ => return None,
        })
    }

    /// Whether the last argument is a seed, which defaults to `:default_seed`.
    pub fn takes_seed(self) -> bool {
        matches!(self, Self::Murmur2 | Self::Fnv1a | Self::Permute)
    }
}
