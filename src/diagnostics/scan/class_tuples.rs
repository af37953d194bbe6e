//! Reads every tuple on pg_class's pages, including those that no query can see.

use common::error::{Error, Result};
use common::ids::Oid;
use page::read_u32;
use page::visibility::TupleStatus;

use crate::pg::buffer::reader::PageReader;
use crate::pg::catalog::relation::Relation;
use crate::pg::utils::encoding;

pub const PG_CLASS: Oid = Oid(1259);

pub struct ClassTuple<'a> {
    pub status: TupleStatus,
    pub oid: Oid,
    name: &'a [u8],
    pub owner: Oid,
    /// 0 for a mapped catalog and for a relation without storage.
    pub filenode: Oid,
    /// 0 for the database's default.
    pub tablespace: Oid,
    pub is_temporary: bool,
    pub kind: u8,
}

impl ClassTuple<'_> {
    pub fn get_name(&self) -> String {
        encoding::decode_name_bytes(self.name)
    }
}

pub fn for_each_class_tuple(pg_class: &Relation, mut visit: impl FnMut(ClassTuple<'_>)) -> Result<()> {
    let columns = pg_class.get_columns();
    // The position of relpersistence differs between versions, and relkind follows it.
    let persistence_index = pg_class
        .find_column_index("relpersistence")
        .ok_or_else(|| Error::internal("pg_class has no relpersistence"))?;
    PageReader::new(pg_class).scan_classified_pages(pg_class.iter_blocks(), pg_class.get_current_horizon(), |page| {
        page.for_each_tuple(|tuple, status| {
            let values: [&[u8]; 20] = tuple.get_leading_values(&columns)?;
            let [oid, name, _, _, _, owner, _, filenode, tablespace, ..] = values;
            let [oid, owner, filenode, tablespace] =
                [oid, owner, filenode, tablespace].map(|value| Oid(read_u32(value, 0)));
            let get_character = |index: usize| values.get(index).and_then(|value| value.first()).copied().unwrap_or(0);
            let (is_temporary, kind) = (get_character(persistence_index) == b't', get_character(persistence_index + 1));
            visit(ClassTuple { status, oid, name, owner, filenode, tablespace, is_temporary, kind });
            Ok(())
        })
    })
}
