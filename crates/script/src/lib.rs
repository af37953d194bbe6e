//! The parser and interpreter of pgbench's script language. Independent of the server and of how SQL is sent.
#![forbid(unsafe_code)]

mod ast;
mod distributions;
mod evaluator;
mod expression_parser;
mod hash;
mod identifier;
mod interpreter;
mod lexer;
pub mod normalize;
mod parse_error;
mod parser;
mod query_mode;
mod template;
mod value;
mod variables;

pub use interpreter::{Interpreter, ScriptStep};
pub use normalize::{normalize_query, split_commands};
pub use parser::{Script, Statement};
pub use query_mode::QueryMode;
pub use variables::VariableNames;

#[cfg(test)]
mod tests;
