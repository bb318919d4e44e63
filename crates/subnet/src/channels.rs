//! Omni-Path's service channels, as a host sees them.
//!
//! A host maps a packet's service level to a channel. Each switch may move it to another, and each
//! port maps the channel to a lane. The receiver maps the last channel back to a service level.

use softverbs_proto::address::Mtu;
use softverbs_proto::attributes::OPA_DATA_LANES;

use crate::layout::opa::{MANAGEMENT, MAP_LEN, Map, MapKind, info};
use crate::state::Port;
use crate::travel::channel_to;

/// A copy of the tables by which a host's port sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channels {
    pub sl_to_sc: [u8; MAP_LEN],
    pub sc_to_vl: [u8; MAP_LEN],
    /// For lanes 0 to 15. One that is not in use has none.
    pub lane_mtus: [Option<Mtu>; 16],
}

impl Channels {
    /// As they are at power-on.
    pub fn initial() -> Self {
        Self::new(Map::initial, |lane| match lane {
            ..OPA_DATA_LANES => Some(Mtu::B10240),
            MANAGEMENT => Some(Mtu::B2048),
            _ => None,
        })
    }

    /// `None` on InfiniBand.
    pub fn of(end: Port<'_>) -> Option<Self> {
        let mtu = |lane| Mtu::from_raw(info::lane_mtu(lane).load(end.opa_words()) as u32);
        end.subnet.is_omni_path().then(|| Self::new(|kind| end.opa_map(kind), mtu))
    }

    fn new<'a>(map: impl Fn(MapKind) -> Map<'a>, mtu: impl Fn(u8) -> Option<Mtu>) -> Self {
        let entries = |kind| std::array::from_fn(|index| map(kind).get(index as u8));
        Self {
            sl_to_sc: entries(MapKind::SlToSc),
            sc_to_vl: entries(MapKind::ScToVlt),
            lane_mtus: std::array::from_fn(|lane| mtu(lane as u8)),
        }
    }

    /// The channel of a service level, unless that is the one for management. A manager maps every
    /// level that it does not use to that one.
    pub fn data_channel(&self, sl: u8) -> Option<u8> {
        self.sl_to_sc.get(usize::from(sl)).copied().filter(|&channel| channel != MANAGEMENT)
    }

    /// The MTU of the lane on which a channel leaves.
    pub fn mtu(&self, channel: u8) -> Option<Mtu> {
        *self.lane_mtus.get(usize::from(*self.sc_to_vl.get(usize::from(channel))?))?
    }
}

/// The service level that the receiver sees, of a packet that was sent on `sl` and has left by each
/// of `hops`. `None` on InfiniBand, where it does not change.
pub fn arriving_level<'a>(
    from: Port<'a>,
    sl: u8,
    hops: impl Iterator<Item = Port<'a>>,
) -> Option<u8> {
    if !from.subnet.is_omni_path() {
        return None;
    }
    let (mut at, mut channel) = (from, from.opa_map(MapKind::SlToSc).get(sl));
    for output in hops {
        channel = if at == from { channel } else { channel_to(at, output, channel) };
        at = output.peer()?;
    }
    Some(at.end().opa_map(MapKind::ScToSl).get(channel))
}
