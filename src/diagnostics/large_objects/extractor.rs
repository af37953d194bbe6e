//! Extracts the numbers that may be large object OIDs from a value of any type.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;
use page::columns::{AttrLayout, Varlena, get_inline_bytes};
use page::jsonb::JsonbNode;
use page::numeric::Numeric;
use page::{containers, read_u32};
use serde::Deserialize;

use super::tokens;
use crate::pg::buffer::detoast::Detoaster;
use crate::pg::executor::spi;
use crate::pg::utils::guc;
use crate::pg::xact::Transaction;

/// Limits the recursion over domains, arrays and composites, to prevent a stack overflow.
const MAX_NESTING_DEPTH: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum MatchKind {
    /// In an oid-typed value.
    Reference,
    /// In a value of any other type.
    Number,
    /// In any value of a row that is not yet visible to the MVCC snapshot.
    Uncommitted,
}

pub enum OidExtractor {
    Oid,
    Integer,
    /// The stored bytes are the text.
    Text,
    Float,
    Name,
    Numeric,
    Jsonb,
    Hstore,
    Array(AttrLayout, Rc<OidExtractor>),
    Composite(Vec<(AttrLayout, Option<Rc<OidExtractor>>)>),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum TypeFamily {
    Oid,
    Integer,
    Text,
    Float,
    Name,
    Numeric,
    Jsonb,
    Hstore,
    Domain,
    Array,
    Composite,
    Other,
}

/// A type's family, with one of its parts: a domain's base, an array's element or a composite's member.
#[derive(Deserialize)]
struct TypePart {
    family: TypeFamily,
    part: Option<Oid>,
    length: i16,
    alignment: char,
}

pub struct ExtractorCache {
    /// If false, only oid-typed values are searched.
    searches_numbers: bool,
    by_type: HashMap<Oid, Option<Rc<OidExtractor>>>,
}

impl ExtractorCache {
    pub fn new(searches_numbers: bool) -> Self {
        Self { searches_numbers, by_type: HashMap::new() }
    }

    /// Returns `None` if the type cannot contain a searched value.
    pub fn get_extractor(&mut self, transaction: &Transaction, type_oid: Oid) -> Result<Option<Rc<OidExtractor>>> {
        self.build_extractor(transaction, type_oid, 0)
    }

    fn build_extractor(
        &mut self,
        transaction: &Transaction,
        type_oid: Oid,
        depth: usize,
    ) -> Result<Option<Rc<OidExtractor>>> {
        if let Some(cached) = self.by_type.get(&type_oid) {
            return Ok(cached.clone());
        }
        if depth > MAX_NESTING_DEPTH {
            return Err(Error::new(
                SqlState::PROGRAM_LIMIT_EXCEEDED,
                format!("type with OID {type_oid} is nested more than {MAX_NESTING_DEPTH} levels deep"),
            )
            .hint("Skip its column with the exclude argument."));
        }
        let parts: Vec<TypePart> = spi::query_rows(transaction, include_str!("type_parts.sql"), &[type_oid.into()])?;
        let mut components = Vec::new();
        for TypePart { part, length, alignment, .. } in &parts {
            let extractor = part.map(|part| self.build_extractor(transaction, part, depth + 1)).transpose()?.flatten();
            components.push((AttrLayout::from_type(*length, *alignment), extractor));
        }
        let if_searching_numbers = |extractor| self.searches_numbers.then(|| Rc::new(extractor));
        let extractor = match parts.first().map(|part| &part.family) {
            Some(TypeFamily::Oid) => Some(Rc::new(OidExtractor::Oid)),
            Some(TypeFamily::Integer) => if_searching_numbers(OidExtractor::Integer),
            Some(TypeFamily::Text) => if_searching_numbers(OidExtractor::Text),
            Some(TypeFamily::Float) => if_searching_numbers(OidExtractor::Float),
            Some(TypeFamily::Name) => if_searching_numbers(OidExtractor::Name),
            Some(TypeFamily::Numeric) => if_searching_numbers(OidExtractor::Numeric),
            Some(TypeFamily::Jsonb) => if_searching_numbers(OidExtractor::Jsonb),
            Some(TypeFamily::Hstore) => if_searching_numbers(OidExtractor::Hstore),
            Some(TypeFamily::Domain) => components.pop().and_then(|(_, base)| base),
            Some(TypeFamily::Array) => {
                components.pop().and_then(|(layout, element)| Some(Rc::new(OidExtractor::Array(layout, element?))))
            }
            Some(TypeFamily::Composite) if components.iter().any(|(_, member)| member.is_some()) => {
                Some(Rc::new(OidExtractor::Composite(components)))
            }
            _ => None,
        };
        self.by_type.insert(type_oid, extractor.clone());
        Ok(extractor)
    }
}

/// Detoasts one table's values, within maintenance_work_mem.
pub struct ValueReader<'tx> {
    detoaster: Detoaster<'tx>,
    max_bytes: usize,
    pub has_skipped_value: Cell<bool>,
}

impl<'tx> ValueReader<'tx> {
    pub fn new(detoaster: Detoaster<'tx>) -> Self {
        Self { detoaster, max_bytes: guc::get_maintenance_memory(), has_skipped_value: Cell::new(false) }
    }

    fn with_detoasted_value(&self, field: &[u8], visit: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        if let Some(bytes) = get_inline_bytes(field)? {
            return visit(bytes);
        }
        let value = Varlena::new(field)?;
        if value.raw_bytes + value.compression.map_or(0, |_| value.stored_bytes) > self.max_bytes {
            self.has_skipped_value.set(true);
            return Ok(());
        }
        self.detoaster.with_value(field, usize::MAX, |value| visit(value.as_bytes()))?
    }
}

fn report_numeric(number: Option<Numeric<'_>>, on_match: &mut dyn FnMut(MatchKind, Oid)) {
    if let Some(number) = number.and_then(|number| number.get_integer_part()) {
        on_match(MatchKind::Number, Oid(number));
    }
}

fn for_each_number(text: &[u8], on_match: &mut dyn FnMut(MatchKind, Oid)) {
    tokens::for_each_number(text, |number| on_match(MatchKind::Number, Oid(number)));
}

impl OidExtractor {
    #[inline]
    pub fn extract_oids(
        &self,
        field: &[u8],
        reader: &ValueReader,
        on_match: &mut dyn FnMut(MatchKind, Oid),
    ) -> Result<()> {
        match (self, field) {
            (Self::Oid, _) => on_match(MatchKind::Reference, Oid(read_u32(field, 0))),
            (Self::Integer, &[low, high]) => on_match(MatchKind::Number, Oid(u16::from_le_bytes([low, high]).into())),
            // A cast to int wraps OIDs of 2^31 and above around to negative numbers.
            (Self::Integer, _) if read_u32(field, 4) == 0 || read_u32(field, 4) == u32::MAX && field[3] >= 0x80 => {
                on_match(MatchKind::Number, Oid(read_u32(field, 0)));
            }
            (Self::Integer, _) => {}
            (Self::Float, _) => {
                let read_float4 = || f32::from_bits(read_u32(field, 0)).into();
                let number = field.try_into().map_or_else(|_| read_float4(), f64::from_le_bytes);
                if number == f64::from(number as u32) {
                    on_match(MatchKind::Number, Oid(number as u32));
                }
            }
            (Self::Name, _) => for_each_number(field, on_match),
            _ => reader.with_detoasted_value(field, |bytes| self.extract_from_contents(bytes, reader, on_match))?,
        }
        Ok(())
    }

    fn extract_from_contents(
        &self,
        bytes: &[u8],
        reader: &ValueReader,
        on_match: &mut dyn FnMut(MatchKind, Oid),
    ) -> Result<()> {
        match self {
            Self::Array(layout, extractor) => {
                let (mut elements, element_count) = containers::deform_array(bytes)?;
                for _ in 0..element_count {
                    if let Some(element) = elements.next_value(*layout)? {
                        extractor.extract_oids(element, reader, on_match)?;
                    }
                }
            }
            Self::Composite(members) => {
                for (value, (_, extractor)) in
                    containers::deform_record(bytes, members.iter().map(|member| member.0))?.zip(members)
                {
                    if let (Some(value), Some(extractor)) = (value?, extractor) {
                        extractor.extract_oids(value, reader, on_match)?;
                    }
                }
            }
            Self::Numeric => report_numeric(Numeric::new(bytes), on_match),
            Self::Jsonb => JsonbNode::new(bytes)?.for_each_scalar(|scalar| match scalar {
                JsonbNode::Number(number) => report_numeric(Some(number), on_match),
                JsonbNode::String(text) => for_each_number(text, on_match),
                _ => {}
            })?,
            Self::Hstore => containers::for_each_hstore_string(bytes, |text| for_each_number(text, on_match))?,
            _ => for_each_number(bytes, on_match),
        }
        Ok(())
    }
}
