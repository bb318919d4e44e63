//! Address handles.

use softverbs_proto::address::{AddressVector, GlobalRoute, LinkLayer};
use softverbs_proto::grh::{GRH_LEN, Grh};
use softverbs_proto::ids::{Gid, Lid};

use super::context::Context;
use super::pd::Pd;
use crate::Error;
use crate::qp::path::Destination;
use crate::seam::faults::aims_at;
use crate::seam::strict;

pub struct Ah {
    pd: Pd,
    number: u32,
    grh: Option<Grh>,
    pub(crate) destination: Destination,
    pub(crate) group: Option<Gid>,
    /// What the receiver's completion says.
    pub(crate) reported_sl: u8,
}

impl Ah {
    pub fn new(pd: &Pd, address: &AddressVector) -> Result<Self, Error> {
        let adapter = pd.context().adapter;
        let node = pd.node()?;
        let destination = Destination::of(node, adapter, address)?;
        if !destination.exists(node, adapter) {
            node.memory.note_dead_end(address);
        }
        if node.settings.strict {
            strict::addressed(node, adapter, address, "ibv_create_ah".into());
        }
        // A subnet manager may have given the port another prefix.
        let with_prefix = |grh: Grh| Grh {
            sgid: node.port(adapter).end.map_or(grh.sgid, |end| end.gid()),
            ..grh
        };
        let grh = adapter.grh(address).map(with_prefix);
        let reported_sl = grh.map_or(address.sl, |grh| grh.reported_sl(adapter.link, address.sl));
        let group = grh.map(|grh| grh.dgid).filter(|&gid| adapter.is_group(gid, address.dlid));
        let number = node.numbers.ahs.take(Ok)?;
        Ok(Self { pd: pd.clone(), number, grh, destination, group, reported_sl })
    }

    /// Reaches a QP on any adapter of the fabric by its number alone, whatever state the subnet is in.
    pub fn out_of_band(pd: &Pd, address: &AddressVector) -> Result<Self, Error> {
        let mut ah = Self::new(pd, address)?;
        ah.destination = Destination::ANYWHERE;
        Ok(ah)
    }

    /// The network header of a datagram of `len` bytes, if it has one.
    pub(crate) fn header(&self, len: u64) -> Option<[u8; GRH_LEN]> {
        // A longer one fails before it is sent.
        let len = len.min(1 << 15) as u16;
        self.grh.map(|grh| grh.encode(self.pd.context().adapter.link, len))
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        if let Ok(node) = self.pd.node() {
            node.numbers.ahs.give_back(self.number);
        }
    }
}

impl Context {
    /// The way back to a datagram's sender, from its completion and, if that says so, its header.
    pub fn reply_address(
        &self,
        port_num: u8,
        slid: Lid,
        sl: u8,
        header: Option<&[u8; GRH_LEN]>,
    ) -> Result<AddressVector, Error> {
        let adapter = self.adapter();
        let reverse = |header| {
            let grh =
                Grh::parse(header).ok_or(Error::Invalid("the buffer holds no network header"))?;
            // A multicast address is not ours to send from, but one of its family is.
            let same_family = |&index: &u32| {
                adapter.gid(index).is_some_and(|gid| gid.ip().is_ipv4() == grh.sgid.ip().is_ipv4())
            };
            let index = adapter.gid_index(grh.dgid).or_else(|| (0..2).find(same_family));
            Ok::<_, Error>(GlobalRoute {
                dgid: grh.sgid,
                flow_label: grh.flow_label,
                sgid_index: index.unwrap_or(0) as u8,
                hop_limit: if adapter.link == LinkLayer::Ethernet { 0xff } else { grh.hop_limit },
                traffic_class: grh.traffic_class,
            })
        };
        let grh = header.map(reverse).transpose()?;
        Ok(AddressVector { grh, dlid: slid, sl, port_num, ..AddressVector::default() })
    }
}

aims_at!(Ah, pd);
