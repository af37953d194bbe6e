//! Coverage-guided fuzzing of the pure modules, run by `scripts/fuzz`. FUZZ selects the target: pages or scripts.
#![no_main]

use std::sync::LazyLock;

use common::error;
use common::rng::Random;
use rebuild::fuzzing;
use script::{Interpreter, QueryMode, Script, ScriptStep, VariableNames};

static IS_PAGES: LazyLock<bool> = LazyLock::new(|| std::env::var("FUZZ").is_ok_and(|target| target == "pages"));

fn run_script(text: &str, mode: QueryMode) -> error::Result<()> {
    let mut names = VariableNames::default();
    let script = Script::parse(text, mode, &mut names)?;
    let mut interpreter = Interpreter::new(&names, Random::new(1));
    loop {
        match interpreter.advance(&script)? {
            ScriptStep::Sql(number) => {
                _ = script::normalize_query(interpreter.substitute_variables(&script.statements[number])?)
            }
            ScriptStep::End => return Ok(()),
            _ => {}
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if !*IS_PAGES {
        let text = String::from_utf8_lossy(bytes);
        _ = (run_script(&text, QueryMode::Simple), run_script(&text, QueryMode::Prepared));
    } else if !bytes.is_empty() {
        // Each page repeats the input, so that a short input also fills the special space.
        let fill_page = |input: &[u8]| std::array::from_fn(|index| input[index % input.len()]);
        fuzzing::decode_pages([bytes, &bytes[bytes.len() / 2..], bytes].into_iter().map(fill_page));
    }
});
