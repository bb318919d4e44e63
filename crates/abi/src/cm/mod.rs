//! librdmacm.

pub mod names;
