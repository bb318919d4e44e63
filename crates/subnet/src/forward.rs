//! What switches forward a packet by, and why they drop one (IBA 18.2.4).

use softverbs_proto::ids::{Lid, Pkey};

/// What switches look at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heading {
    pub dlid: Lid,
    pub sl: u8,
    /// `None` for an SMP, which belongs to no partition and needs no link to be active.
    pub pkey: Option<Pkey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The port's link is not in a state to carry the packet.
    Link,
    /// The switch that it came into has no port for the LID.
    NoRoute(Lid),
    /// It came to an end port that has another LID.
    Misdelivered(Lid),
    Loop(Lid),
    /// The multicast tables do not lead to the port.
    OutsideGroup(Lid),
    /// The service level is mapped to no data lane.
    NoLane(u8),
    /// The port's table has no key that admits this one.
    PartitionIn(Pkey),
    PartitionOut(Pkey),
    /// An SMP lacks the port's M_Key.
    ManagementKey,
    /// A request to an Omni-Path agent lacks the P_Key of a full member of the management partition.
    ManagementPartition(Pkey),
    /// A directed route that leads nowhere, or a request that its agent ignores.
    Malformed,
}
