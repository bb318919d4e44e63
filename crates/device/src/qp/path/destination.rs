//! Where an address leads.

use softverbs_management::Site;
use softverbs_proto::adapter::{Adapter, AddressError, Route};
use softverbs_proto::address::AddressVector;
use softverbs_proto::ids::{Lid, Pkey};
use softverbs_subnet::{Cause, Port};

use super::way::{Path, Reach};
use crate::node::Node;

/// Where an address says to send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Destination {
    /// The adapters that would take the packet, if it came to them.
    pub route: Route,
    /// Zero stands for the LID of the adapter that `route` names. If that names none, the packet
    /// goes round the subnet.
    pub dlid: Lid,
    pub(super) sl: u8,
    pub(super) path_bits: u8,
}

impl Destination {
    pub const ANYWHERE: Self = Self { route: Route::AnyAdapter, dlid: Lid(0), sl: 0, path_bits: 0 };

    pub fn of(
        node: &Node,
        adapter: Adapter,
        address: &AddressVector,
    ) -> Result<Self, AddressError> {
        let route = adapter.route(address)?;
        let Some(site) = node.site(adapter) else { return Ok(Self { route, ..Self::ANYWHERE }) };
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
            sl: address.sl & 15,
            path_bits: address.src_path_bits,
        })
    }

    /// For the copy of a multicast that goes to a member on this adapter.
    pub fn of_member(self, adapter: u16) -> Self {
        Self { route: Route::Adapter(adapter), ..self }
    }

    /// The id of the port that has the address, whether or not that can be reached.
    pub fn port(self, node: &Node, adapter: Adapter) -> Option<u16> {
        match self.route {
            Route::Adapter(id) => Some(id),
            _ => node.site(adapter)?.subnet().end_with_lid(self.dlid)?.id(),
        }
    }

    /// Whether a port has the address.
    pub fn exists(self, node: &Node, adapter: Adapter) -> bool {
        let path =
            |site| Path::find(Site::subnet(site), adapter, self, Pkey::DEFAULT, Reach::OneWay);
        node.site(adapter).map_or(self.route != Route::Nowhere, |site| path(site).exists())
    }
}

/// What would stop a connection in the partition that comes first in the port's table.
pub fn obstacle_between(site: &Site, from: Adapter, to: u16) -> Option<String> {
    let (subnet, destination) = (site.subnet(), Destination::ANYWHERE.of_member(to));
    let pkey = subnet.end(from.port.id).pkey(0);
    let obstacle = Path::find(subnet, from, destination, pkey, Reach::BothWays).obstacle?;
    // An address of the machine resolves to the port itself, which may be a limited member.
    (to != from.port.id || obstacle.cause == Cause::Link).then_some(obstacle.text)
}
