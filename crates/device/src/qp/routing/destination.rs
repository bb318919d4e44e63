//! Where an address leads.

use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::AddressVector;
use softverbs_proto::ids::Lid;
use softverbs_proto::route::{self, AddressError, Route, without_side};
use softverbs_subnet::Port;

use crate::process::Process;

/// Where an address says to send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Destination {
    /// The adapters that would take the packet, if it came to them.
    pub route: Route,
    /// Zero stands for the LID of the adapter that `route` names. If that names none, the packet
    /// goes round the subnet. On EFA, it is the number of the other host that the packet goes to.
    pub dlid: Lid,
    pub(super) sl: u8,
    pub(super) path_bits: u8,
}

impl Destination {
    pub const ANYWHERE: Self = Self { route: Route::AnyAdapter, dlid: Lid(0), sl: 0, path_bits: 0 };

    pub fn of(
        process: &Process,
        adapter: Adapter,
        address: &AddressVector,
    ) -> Result<Self, AddressError> {
        let route = route::route(adapter, address)?;
        let Some(site) = process.subnet.site(adapter) else {
            return Ok(Self { route, ..Self::ANYWHERE });
        };
        let route = match address.grh {
            Some(grh) => site
                .subnet()
                .end_with_gid(grh.dgid)
                .and_then(Port::id)
                .map_or(Route::Nowhere, Route::Adapter),
            None if address.dlid == Lid(0) => Route::Nowhere,
            None => route,
        };
        Ok(Self {
            route,
            dlid: address.dlid,
            sl: address.sl % site.subnet().architecture().service_levels(),
            path_bits: address.src_path_bits,
        })
    }

    pub fn sl(self) -> u8 {
        self.sl
    }

    /// For the copy of a multicast that goes to a member on this adapter.
    pub fn of_member(self, adapter: u16) -> Self {
        Self { route: Route::Adapter(adapter), ..self }
    }

    /// The id of the port that has the address, whether or not that can be reached.
    pub fn port(self, process: &Process, adapter: Adapter) -> Option<u16> {
        match self.route {
            Route::Adapter(id) => Some(without_side(id)),
            _ => process.subnet.site(adapter)?.subnet().end_with_lid(self.dlid)?.id(),
        }
    }
}
