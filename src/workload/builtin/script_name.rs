//! Distinguishes the name of a built-in script from script text.

use common::error::{Error, Result};
use common::quoting;

use super::list_scripts;

/// The SQL commands that are complete as one word.
const ONE_WORD_COMMANDS: &str = "abort analyse analyze begin checkpoint cluster commit end rollback select vacuum";
const MAX_NAME_BYTES: usize = 200;

/// Parses `argument` like pgbench's -b option: a case-insensitive name or name prefix, optionally followed by `@weight`.
/// Returns `None` if `argument` is script text.
pub fn resolve_name(argument: &str) -> Result<Option<(&'static str, Option<u32>)>> {
    let argument = quoting::strip_byte_order_mark(argument).trim();
    if argument.is_empty() || argument.len() > MAX_NAME_BYTES {
        return Ok(None);
    }
    let script_names: Vec<_> = list_scripts().map(|(_, script)| script.name).collect();
    let lowercase = argument.to_lowercase();
    let is_word = argument.chars().all(|character| character.is_alphanumeric() || "-_./@~".contains(character));
    let is_spaced_name = script_names.contains(&lowercase.replace(' ', "-").as_str());
    if !(is_word || is_spaced_name) || ONE_WORD_COMMANDS.split(' ').any(|command| command == lowercase) {
        return Ok(None);
    }
    let (prefix, weight) = lowercase.split_once('@').map_or((&*lowercase, None), |(name, weight)| (name, Some(weight)));
    let names: Vec<_> = script_names.iter().copied().filter(|name| name.starts_with(prefix)).collect();
    let name = match names[..] {
        [name] => name,
        [] if argument.contains(['.', '/']) => {
            return Err(Error::invalid(format!("script \"{argument}\" is a file name, not script text"))
                .hint("In psql, read the file with \\set script `cat FILE`, and specify :'script'."));
        }
        [] => {
            return Err(Error::invalid(format!("built-in script \"{argument}\" does not exist"))
                .hint(format!("Specify one of {}, or the script text.", script_names.join(", "))));
        }
        _ => {
            return Err(Error::invalid(format!("built-in script name \"{argument}\" is ambiguous"))
                .hint(format!("Specify one of {}.", names.join(", "))));
        }
    };
    let invalid_weight_error = |_| {
        Error::invalid(format!("the weight in \"{argument}\" is not a non-negative integer"))
            .hint(format!("Specify a weight such as {name}@9."))
    };
    Ok(Some((name, weight.map(str::parse).transpose().map_err(invalid_weight_error)?)))
}
