//! The word that holds the state of both ends of a link.

use softverbs_proto::numbered;
use softverbs_topology::{Speed, Width};

use crate::bits::{Bits, bits};

numbered! {
    #[derive(PartialOrd, Ord)]
    pub enum PortState {
        Down = 1,
        Init = 2,
        Armed = 3,
        Active = 4,
    }
}

numbered! {
    pub enum PhysicalState {
        Polling = 2,
        Disabled = 3,
        LinkUp = 5,
        Offline = 9,
    }
}

/// The adapter at one end has not been installed.
pub const ABSENT: Bits = bits(0, 0, 1);
pub const PULLED: Bits = bits(0, 1, 1);
/// The end with the lower index comes first.
pub const DISABLED: [Bits; 2] = [bits(0, 2, 1), bits(0, 3, 1)];
/// Zero while the link is down.
pub const STATE: [Bits; 2] = [bits(1, 0, 4), bits(1, 4, 4)];
pub const WIDTH: Bits = bits(2, 0, 4);
pub const SPEED: Bits = bits(2, 4, 4);
pub const FAILURES: Bits = bits(4, 0, 32);

pub(crate) fn decode(width: u64, speed: u64) -> (Width, Speed) {
    let (width, speed) = (Width::ALL.get(width as usize), Speed::ALL.get(speed as usize));
    (width.copied().unwrap_or_default(), speed.copied().unwrap_or_default())
}
