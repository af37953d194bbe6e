//! Models of index builds, with a file for each access method. A B-tree build is simulated; the others are estimated.

mod brin;
pub mod btree;
mod gin;
mod gist;
mod hash;
mod model;
mod spgist;

pub use model::{IndexModel, IndexModelInput, TidRetention};

type ModelConstructor = fn(IndexModelInput<'_>) -> Box<dyn IndexModel + '_>;

/// The estimated access methods, by `pg_am.amname`. The fuzzer runs each of them.
pub(crate) const MODELS: &[(&str, ModelConstructor)] = &[
    ("brin", brin::create_model),
    ("gin", gin::create_model),
    ("gist", gist::create_model),
    ("hash", hash::create_model),
    ("spgist", spgist::create_model),
];

/// `None` if `access_method` has no model.
pub fn create_model<'a>(access_method: &str, input: IndexModelInput<'a>) -> Option<Box<dyn IndexModel + 'a>> {
    let (_, create) = MODELS.iter().find(|(name, _)| *name == access_method)?;
    Some(create(input))
}
