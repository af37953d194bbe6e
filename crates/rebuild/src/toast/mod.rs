//! Models of TOAST: which values are compressed or moved out of line, their chunks, and the index on the chunks.

pub mod chunks;
pub mod index;
pub mod simulator;
