//! What ports count.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// In units of four bytes, as is `RcvData`.
    XmitData,
    RcvData,
    XmitPackets,
    RcvPackets,
    UnicastXmitPackets,
    UnicastRcvPackets,
    MulticastXmitPackets,
    MulticastRcvPackets,
    LinkDowned,
    SwitchRelayErrors,
    XmitDiscards,
    /// In ticks of [`crate::cable::WAIT_TICK`].
    XmitWait,
    XmitConstraintErrors,
    RcvConstraintErrors,
}

impl Counter {
    pub(crate) const COUNT: usize = Self::RcvConstraintErrors as usize + 1;
}

/// Packets that went the same way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub packets: u64,
    /// With their headers.
    pub bytes: u64,
    pub is_multicast: bool,
    /// `None` for SMPs, which travel on no service level.
    pub sl: Option<u8>,
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Xmit,
    Rcv,
}
