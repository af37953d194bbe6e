//! Finds the numeric constants in views, defaults and functions, which may be large object OIDs.

use common::error::Result;
use common::ids::Oid;
use serde::Deserialize;

use super::extractor::{ExtractorCache, ValueReader};
use crate::pg::buffer::detoast::Detoaster;
use crate::pg::executor::spi;
use crate::pg::xact::MvccSnapshot;

#[derive(Deserialize)]
struct DefinitionConstant {
    /// NULL if the object was dropped concurrently.
    description: Option<String>,
    /// If `type_oid` and `byte_count` are set, `value` lists the bytes of a datum. Otherwise it is a decimal number.
    type_oid: Option<Oid>,
    byte_count: Option<usize>,
    value: String,
}

/// Returns each number with the description of a database object that contains it.
pub fn find_numbers(snapshot: &MvccSnapshot, extractors: &mut ExtractorCache) -> Result<Vec<(Oid, String)>> {
    let (reader, mut numbers) = (ValueReader::new(Detoaster::for_inline_values(snapshot)), Vec::new());
    for DefinitionConstant { description, type_oid, byte_count, value } in
        spi::query_rows(snapshot, include_str!("constants.sql"), &[])?
    {
        let Some(description) = description else { continue };
        let mut add_number = |number| numbers.push((number, description.clone()));
        let Some((type_oid, byte_count)) = type_oid.zip(byte_count) else {
            value.parse().map(Oid).into_iter().for_each(add_number);
            continue;
        };
        if let Some(extractor) = extractors.get_extractor(snapshot, type_oid)? {
            // outDatum writes each byte as a char, signed or not, and pads a by-value datum to eight.
            let bytes = value.split_whitespace().filter_map(|byte| byte.parse::<i16>().ok()).map(|byte| byte as u8);
            extractor.extract_oids(&bytes.take(byte_count).collect::<Vec<_>>(), &reader, &mut |_, number| {
                add_number(number)
            })?;
        }
    }
    Ok(numbers)
}
