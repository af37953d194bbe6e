//! What update scripts call.

use common::error::Result;

use crate::pg::executor::spi;
use crate::pg::fmgr::call::{FunctionCall, FunctionResult, export_functions};
use crate::pg::xact::transaction::run_outside_extension_script;

export_functions!(execute_outside_extension);

/// For update scripts. A GRANT inside one is recorded in pg_init_privs, so pg_dump omits it.
fn execute_outside_extension(call: &FunctionCall) -> Result<FunctionResult> {
    #[derive(serde::Deserialize)]
    struct Arguments {
        statement: String,
    }
    let Arguments { statement } = call.parse_arguments()?;
    run_outside_extension_script(|| spi::execute(call.transaction(), &statement, &[]))?;
    call.return_value("")
}
