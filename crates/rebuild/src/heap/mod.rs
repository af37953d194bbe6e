//! The model of a table rewrite.

mod column_order;
mod output;
mod rewrite;

pub use column_order::ColumnOrder;
pub use output::RewriteOutput;
pub use rewrite::{BloatBreakdown, HeapRewrite};
