//! What two queue pairs must know of each other.

use std::fmt;
use std::str::FromStr;

use softverbs_proto::address::{AddressVector, GlobalRoute};
use softverbs_proto::ids::{Gid, Lid, Psn, Qpn};
use softverbs_proto::limits::PORT;

use crate::{Error, Result};

/// Where a queue pair is, for its peer to [connect](crate::QueuePair::connect) to.
///
/// To pass it to another process, display it and parse it there. The text is `LID:QPN:PSN:GID` in
/// hexadecimal, so the peer may as well be a C program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Endpoint {
    pub(crate) lid: Lid,
    pub(crate) qpn: Qpn,
    pub(crate) psn: Psn,
    pub(crate) gid: Gid,
}

impl Endpoint {
    pub(crate) fn address(self, sgid_index: u8) -> AddressVector {
        let route =
            GlobalRoute { dgid: self.gid, sgid_index, hop_limit: 64, ..GlobalRoute::default() };
        // Ethernet has no LIDs.
        let grh = (self.lid == Lid(0)).then_some(route);
        AddressVector { grh, dlid: self.lid, port_num: PORT, ..AddressVector::default() }
    }

    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(':');
        let mut field = |most_digits| {
            let fits = |field: &&str| field.len() <= most_digits && !field.starts_with('+');
            u128::from_str_radix(fields.next().filter(fits)?, 16).ok()
        };
        let endpoint = Self {
            lid: Lid(field(4)? as u16),
            qpn: Qpn::new(field(6)? as u32),
            psn: Psn::new(field(6)? as u32),
            gid: Gid(field(32)?.to_be_bytes()),
        };
        fields.next().is_none().then_some(endpoint)
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let expected = "an endpoint: LID:QPN:PSN:GID in hexadecimal";
        Self::parse(text).ok_or_else(|| Error::invalid(format_args!("{text:?} is not {expected}")))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gid = u128::from_be_bytes(self.gid.0);
        write!(f, "{:04x}:{:06x}:{:06x}:{gid:032x}", self.lid.0, self.qpn.get(), self.psn.get())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Endpoint({self})")
    }
}
