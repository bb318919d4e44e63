//! The objects that callers hold.
//!
//! Those that report events take a token, which comes back with each event and means nothing here.

pub mod ah;
pub mod allocation;
pub mod buffer;
pub mod channel;
pub mod context;
pub mod counter;
pub mod cq;
pub mod dm;
mod fabric;
pub mod handles;
pub mod mr;
mod multicast;
pub mod mw;
pub mod paging;
pub mod pd;
pub mod qp;
pub mod srq;
pub mod tags;
pub mod xrc;

use std::sync::Arc;

use crate::error::{Error, Object};

/// Whatever uses an object holds a reference to it.
fn check_unused<T>(object: &Arc<T>, what: Object) -> Result<(), Error> {
    if Arc::strong_count(object) == 1 { Ok(()) } else { Err(Error::InUse(what)) }
}
