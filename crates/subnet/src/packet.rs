//! A MAD with the addresses that it travels under.

use softverbs_proto::ids::{Lid, Pkey};

use crate::mad::{self, MAD_LEN};
use crate::state::Port;

/// A MAD, or all the segments of one RMPP transfer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    /// The far end: the destination of one that is sent, and the source of one that has arrived.
    pub lid: Lid,
    /// The low bits of this end's LID.
    pub path_bits: u8,
    pub sl: u8,
    pub pkey: Pkey,
    pub mad: Vec<u8>,
}

impl Packet {
    /// Makes a request that has come to this end port the start of its response.
    pub fn turn_around(&mut self, end: Port<'_>) {
        self.pkey = end.key_for(self.pkey).unwrap_or(self.pkey);
        match mad::opa::is_opa(&self.mad) {
            true => self.mad.truncate(mad::opa::MAD_LEN),
            false => self.mad.resize(MAD_LEN, 0),
        }
        mad::turn_around(&mut self.mad);
    }
}
