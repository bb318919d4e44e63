//! libefa.

mod arguments;
pub mod cq;
pub mod qp;
pub mod query;
