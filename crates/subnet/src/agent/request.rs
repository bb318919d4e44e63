//! A request at the node that answers it.

use softverbs_proto::ids::Lid;

use crate::mad::{Status, method};
use crate::state::{Changes, Port};

/// A request at the node that answers it.
pub(crate) struct Request<'a, 'c> {
    /// The port that it came in by.
    pub input: Port<'a>,
    /// A program on that very port has sent it.
    pub is_local: bool,
    pub method: u8,
    pub source: Lid,
    pub now: u32,
    pub changes: &'c mut Changes,
}

impl<'a> Request<'a, '_> {
    /// `Ok(true)` for a Set.
    pub fn is_set(&self) -> Result<bool, Status> {
        match self.method {
            method::GET | method::SET => Ok(self.method == method::SET),
            _ => Err(Status::BAD_METHOD),
        }
    }

    /// On a host, port 0 means the one that the request came in by. So does port 1 to the host's own
    /// programs, which know each of its ports as port 1 of an adapter.
    pub fn port(&self, number: u32) -> Result<Port<'a>, Status> {
        match (self.input.node(), number as u8) {
            (node, number) if !node.is_switch() && number <= self.is_local.into() => Ok(self.input),
            (node, number) => node.port(number).ok_or(Status::INVALID),
        }
    }
}
