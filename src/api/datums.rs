//! Functions that work on raw datums, and so are implemented in `pg`.

use crate::pg::fmgr::call::export_functions;

export_functions!(
    uncompressed = crate::pg::buffer::detoast::uncompressed,
    quantity_in = crate::pg::fmgr::quantity::quantity_in
);
