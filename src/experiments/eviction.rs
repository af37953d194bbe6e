//! Evicts a scratch table from shared buffers and the OS page cache.

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;

use super::arguments::JsonObject;
use super::context::not_applicable_error;
use crate::jobs::execution_target::ExecutionTarget;
use crate::jobs::session::run_in_cancelable_transaction;
use crate::pg::executor::spi;
use crate::pg::os::page_cache;
use crate::remote::verification::ScratchArea;

pub fn evict_table(execution_target: &ExecutionTarget, table: &str) -> Result<JsonObject> {
    let (None, Some(ScratchArea::Schema(schema))) = (&execution_target.target, &execution_target.scratch) else {
        return Err(not_applicable_error("evict requires a scratch schema on the local server"));
    };
    let path = run_in_cancelable_transaction(|transaction| {
        let relations: Vec<(String, Oid)> = spi::query_tuples(
                transaction,
                "SELECT pg_relation_filepath(oid), relfilenode FROM pg_class
                 WHERE relname::text = $2 AND relnamespace = $1::regnamespace AND relfilenode <> 0 AND pg_has_role(relowner, 'USAGE')",
                &[schema.as_str().into(), table.into()],
            )?;
        let format_message = || format!("evict: the scratch schema has no table \"{table}\" owned by the current role");
        let (path, filenode) =
            relations.into_iter().next().ok_or_else(|| Error::new(SqlState::UNDEFINED_TABLE, format_message()))?;
        page_cache::evict_buffers(filenode);
        Ok(path)
    })?;
    let (mut cached_pages, mut total_pages) = (0, 0);
    for segment_number in 0.. {
        let Ok(file) =
            std::fs::File::open(if segment_number == 0 { path.clone() } else { format!("{path}.{segment_number}") })
        else {
            break;
        };
        let (segment_cached_pages, segment_total_pages) = page_cache::evict_file(&file)?;
        (cached_pages, total_pages) = (cached_pages + segment_cached_pages, total_pages + segment_total_pages);
    }
    Ok(JsonObject::from_iter([(
        "cached_percent".to_owned(),
        (100.0 * cached_pages as f64 / total_pages as f64).into(),
    )]))
}
