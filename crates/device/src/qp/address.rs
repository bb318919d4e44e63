//! What an address handle holds.

use softverbs_observe::{Error, strict};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::{AddressVector, LinkLayer};
use softverbs_proto::grh::{GRH_LEN, Grh};
use softverbs_proto::ids::Gid;
use softverbs_proto::route::{ROCE_V1_SIDE, side};

use super::channels::LaneLimit;
use super::routing::{self, Destination};
use crate::process::Process;

/// An address that has been resolved for datagrams.
pub struct Address {
    /// Whose network header it has. RoCE v1 has InfiniBand's.
    link: LinkLayer,
    pub(crate) is_efa: bool,
    pub(crate) grh: Option<Grh>,
    pub(crate) sl: u8,
    pub(super) limit: LaneLimit,
    pub(crate) destination: Destination,
    /// What [`side`] has given for it.
    side: u16,
    pub(crate) group: Option<Gid>,
    /// The service level that the receiver's completion shows.
    pub(crate) reported_sl: u8,
}

impl Address {
    pub(crate) fn resolve(
        process: &Process,
        adapter: Adapter,
        address: &AddressVector,
    ) -> Result<Self, Error> {
        let adapter = process.outages.present(adapter);
        let destination = Destination::of(process, adapter, address)?;
        if !routing::exists(process, adapter, destination) {
            process.explainer.note_unreachable(address);
        }
        if process.settings.strict {
            strict::addressed(&process.log, adapter, address, "ibv_create_ah".into());
        }
        let grh = adapter.grh(address).map(|grh| process.subnet.with_present_gid(adapter, grh));
        let destination_sl = address.sl % adapter.profile.port.architecture.service_levels();
        let limit = LaneLimit::of(process, adapter, address.sl)?;
        let side = side(adapter, address);
        let (link, sl) = match side {
            ROCE_V1_SIDE => (LinkLayer::InfiniBand, 0),
            _ => (adapter.link, destination_sl),
        };
        let reported_sl = grh.map_or(sl, |grh| grh.reported_sl(link, sl));
        let group = grh.map(|grh| grh.dgid).filter(|&gid| adapter.is_group(gid, address.dlid));
        Ok(Self {
            link,
            is_efa: adapter.is_efa(),
            grh,
            sl: destination_sl,
            limit,
            destination,
            side,
            group,
            reported_sl,
        })
    }

    /// Where a connection by it leads. Unlike a datagram, that reaches only QPs of its RoCE version.
    pub(crate) fn connected_destination(&self) -> Destination {
        let mut destination = self.destination;
        destination.route = destination.route.on_side(self.side);
        destination
    }

    /// The network header of a datagram of `len` bytes, if it has one.
    pub(crate) fn header(&self, len: u32) -> Option<[u8; GRH_LEN]> {
        // A longer one fails before it is sent.
        self.grh.filter(|_| !self.is_efa).map(|grh| grh.encode(self.link, len.min(1 << 15) as u16))
    }
}
