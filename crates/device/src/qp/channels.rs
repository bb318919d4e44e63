//! What hfi1 checks of an address's service level, against the tables that its port has now.

use softverbs_observe::Error;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::Mtu;
use softverbs_proto::qp::{AttrMask, QpAttr};

use crate::process::Process;

const NO_CHANNEL: Error = Error::Invalid(
    "the port maps the service level to no data channel; use one that `opasmaquery -o slsc` does \
     not map to 15",
);

/// What the lane of a service level can carry.
#[derive(Clone, Copy)]
pub enum LaneLimit {
    /// Other adapters find a fault only when they come to send the datagram.
    Unchecked,
    NoChannel,
    Longest(Mtu),
}

impl LaneLimit {
    pub fn of(process: &Process, adapter: Adapter, sl: u8) -> Result<Self, Error> {
        let Some(channels) = process.subnet.port(adapter).channels() else {
            return Ok(Self::Unchecked);
        };
        let architecture = adapter.profile.port.architecture;
        if sl >= architecture.service_levels() {
            return Err(Error::Invalid("Omni-Path's service levels are 0 to 31"));
        }
        let most = architecture.path_mtu();
        let longest =
            |channel| Self::Longest(channels.mtu(channel).map_or(most, |it| it.min(most)));
        Ok(channels.data_channel(sl).map_or(Self::NoChannel, longest))
    }

    #[inline]
    pub fn check(self, len: u32) -> Result<(), Error> {
        match self {
            Self::NoChannel => Err(NO_CHANNEL),
            Self::Longest(mtu) if len > mtu.bytes() => Err(Error::Invalid(
                "a datagram must fit the MTU of its lane, and 8192 bytes; split it",
            )),
            _ => Ok(()),
        }
    }
}

/// Refuses a QP's new address if that has no channel, and lowers its new MTU to that of its lane.
pub fn fit(
    process: &Process,
    adapter: Adapter,
    attr: QpAttr,
    mask: AttrMask,
) -> Result<QpAttr, Error> {
    if !mask.contains(AttrMask::AV) {
        return Ok(attr);
    }
    match LaneLimit::of(process, adapter, attr.address.sl)? {
        LaneLimit::Unchecked => Ok(attr),
        LaneLimit::NoChannel => Err(NO_CHANNEL),
        LaneLimit::Longest(mtu) => Ok(QpAttr { path_mtu: attr.path_mtu.min(mtu), ..attr }),
    }
}
