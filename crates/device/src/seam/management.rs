//! The connection manager's messages, which travel between stand-ins for QP1 and not by their path.

use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::AddressVector;
use softverbs_proto::ids::{Psn, Qpn};
use softverbs_wire::capture::exchange;
use softverbs_wire::mad::Mad;

use crate::Context;
use crate::qp::path::Destination;

impl Context {
    /// Whether anyone looks at the traffic, so that [`Self::lets_pass`] has to be asked.
    pub fn is_watched(&self) -> bool {
        self.shared.node.is_ours() && self.shared.node.faults.are_on()
    }

    /// Records a message to the manager `peer` as if `adapter` sent it by `address`, and says
    /// whether the ports on that way are up.
    pub fn lets_pass(
        &self,
        (adapter, address): (Adapter, &AddressVector),
        peer: Qpn,
        mad: &Mad,
        psn: Psn,
    ) -> bool {
        let node = &self.shared.node;
        node.follow_outages();
        let far_port =
            Destination::of(node, adapter, address).ok().and_then(|it| it.port(node, adapter));
        let passes = !node.port_is_down(adapter.index) && !node.is_unplugged(peer, far_port);
        if let Some(audience) = node.audience(node.member_with(peer)) {
            let path = node.link_path(adapter, address, [Qpn::new(1); 2]);
            let comment = if passes { "" } else { super::capture::PORT_DOWN };
            audience.record(|file| file.add_noted(&path, &exchange::management(mad, psn), comment));
        }
        passes
    }
}
