//! Address handles.

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering};

use softverbs_observe::Error;
use softverbs_observe::scoped_by;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::{AddressVector, GlobalRoute, LinkLayer};
use softverbs_proto::efa;
use softverbs_proto::gids::GidType;
use softverbs_proto::grh::{GRH_LEN, Grh};
use softverbs_proto::ids::Lid;
use softverbs_proto::route::Route;

use super::pd::Pd;
use crate::process::quotas::{Resource, Share};
use crate::qp::Address;
use crate::qp::routing::Destination;

pub struct Ah {
    pd: Pd,
    number: u32,
    address: Address,
    vector: AddressVector,
    _share: Share,
}

impl Ah {
    pub fn new(pd: &Pd, address: &AddressVector) -> Result<Self, Error> {
        let (process, vector) = (pd.process()?, *address);
        let mut address =
            Address::resolve(process, pd.context().port(address.port_num.into())?, address)?;
        if let (true, Route::Wire, Some(grh), Some(udp)) =
            (address.is_efa, address.destination.route, address.grh, &pd.runtime()?.endpoint.udp)
        {
            address.destination.dlid = (udp.efa_hosts.number_of(grh.dgid))
                .ok_or(Error::Exhausted("hosts that an EFA adapter knows", efa::PEERS as u32))?;
        }
        let _share = pd.take(Resource::Ah)?;
        let ah =
            Self { pd: pd.clone(), number: process.numbers.ahs.take(Ok)?, address, vector, _share };
        ah.efa_count().inspect(|count| _ = count.fetch_add(1, Ordering::Relaxed));
        Ok(ah)
    }

    /// On EFA, the number that it shares with all handles for its GID.
    pub fn efa_number(&self) -> Option<u16> {
        match self.address.destination.route {
            _ if !self.address.is_efa => None,
            Route::Adapter(id) => Some(id),
            _ => Some(self.address.destination.dlid.0),
        }
    }

    fn efa_count(&self) -> Option<&AtomicU32> {
        self.pd.process().ok()?.segment.address_handles(self.pd.id(), self.efa_number()?)
    }

    /// What it was made of.
    pub fn vector(&self) -> &AddressVector {
        &self.vector
    }

    /// Reaches a QP on any adapter of the fabric by its number alone, whatever state the subnet is in.
    pub fn out_of_band(pd: &Pd, address: &AddressVector) -> Result<Self, Error> {
        let mut ah = Self::new(pd, address)?;
        ah.address.destination = Destination::ANYWHERE;
        Ok(ah)
    }
}

impl Deref for Ah {
    type Target = Address;

    fn deref(&self) -> &Address {
        &self.address
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        self.efa_count().inspect(|count| _ = count.fetch_sub(1, Ordering::Relaxed));
        if let Ok(process) = self.pd.process() {
            process.numbers.ahs.give_back(self.number);
        }
    }
}

/// The way back to a datagram's sender, from its completion and, if that says so, its header.
pub fn reply_address(
    adapter: Adapter,
    slid: Lid,
    sl: u8,
    header: Option<&[u8; GRH_LEN]>,
) -> Result<AddressVector, Error> {
    let reverse = |header| {
        let grh = Grh::parse(header).ok_or(Error::Invalid("the buffer holds no network header"))?;
        // A multicast address is not ours to send from, but one of its family is.
        let kind = if Grh::is_infiniband(header) { GidType::RoceV1 } else { GidType::RoceV2 };
        let own = if grh.dgid.is_multicast() { grh.sgid } else { grh.dgid };
        let index = adapter.source_for(own, kind).map(|entry| entry.index);
        Ok::<_, Error>(GlobalRoute {
            dgid: grh.sgid,
            flow_label: grh.flow_label,
            sgid_index: index.unwrap_or(0) as u8,
            hop_limit: if adapter.link == LinkLayer::Ethernet { 0xff } else { grh.hop_limit },
            traffic_class: grh.traffic_class,
        })
    };
    let grh = header.map(reverse).transpose()?;
    Ok(AddressVector {
        grh,
        dlid: slid,
        sl,
        port_num: adapter.port_num(),
        ..AddressVector::default()
    })
}

scoped_by!(Ah, pd);
