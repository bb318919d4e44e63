//! An Ethernet fabric, which is one switch with a cable to each adapter.

use crate::cable::Cable;
use crate::path::{Hop, Leg};

/// One direction of an adapter's cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EthernetPort {
    pub adapter: u16,
    /// The switch sends, and not the adapter.
    pub is_switch: bool,
}

impl EthernetPort {
    /// The port that a [`Hop`] names.
    pub fn of(port: u32) -> Self {
        Self { adapter: (port / 2) as u16, is_switch: port % 2 == 1 }
    }

    fn number(self) -> u32 {
        2 * u32::from(self.adapter) + u32::from(self.is_switch)
    }
}

/// The way from one adapter to another. Each is given by its id and its cable, and both have ports of
/// `megabits`.
pub fn ethernet_leg(ends: [(u16, Cable); 2], megabits: u32) -> Leg {
    let mut leg = Leg::default();
    for ((adapter, cable), is_switch) in ends.into_iter().zip([false, true]) {
        let port = EthernetPort { adapter, is_switch }.number();
        leg.push(Hop::new(port, cable.bits(megabits)), cable.delay);
    }
    leg
}
