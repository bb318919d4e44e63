//! The process's ids, as `rdma resource show cm_id` lists them.

use std::net::SocketAddr;

use softverbs_device::status::ListedId;
use softverbs_netlink::{CmId, CmState};
use softverbs_proto::profile::Features;

use super::state::Manager;
use crate::Address;
use crate::endpoint::{Endpoint, Phase};

/// As with Linux, an id is listed once it has a device, and a listener without one is on them all.
pub(super) fn list(manager: &Manager) -> Vec<ListedId> {
    let mut listed = Vec::new();
    for (&key, endpoint) in manager.endpoints.iter().filter(|(_, it)| !it.is_removed) {
        let (Some(state), addresses) = (state_of(endpoint), endpoint.addresses) else { continue };
        for device in manager.devices.iter().map(|(device, _)| device.adapter()) {
            let port = match addresses.adapter {
                Some(adapter) if adapter.device_index() == device.index => adapter.port_num(),
                None if state == CmState::Listen
                    && device.profile.has(Features::CONNECTION_MANAGER) =>
                {
                    0
                }
                _ => continue,
            };
            let id = CmId {
                number: key as u32,
                port,
                qp: endpoint.qpn.map(|qpn| (qpn, endpoint.transport)),
                port_space: endpoint.space as u32,
                state,
                source: addresses.local.map(socket_address),
                destination: addresses.peer.map(socket_address),
            };
            listed.push((device, id));
        }
    }
    listed
}

fn state_of(endpoint: &Endpoint) -> Option<CmState> {
    Some(match endpoint.phase {
        Phase::Idle => return None,
        Phase::Bound => CmState::AddressBound,
        Phase::Listening { .. } => CmState::Listen,
        Phase::Resolved if endpoint.addresses.is_routed => CmState::RouteResolved,
        Phase::Resolved => CmState::AddressResolved,
        _ if endpoint.is_disconnected => CmState::Disconnect,
        Phase::Waiting | Phase::HasConnection(_) => CmState::Connect,
    })
}

/// The bytes of a `sockaddr_in`, a `sockaddr_in6` or a `sockaddr_ib`.
fn socket_address(address: Address) -> Vec<u8> {
    let start = |family: u16, next: u16| [family.to_ne_bytes(), next.to_be_bytes()].concat();
    match address {
        Address::Ip(SocketAddr::V4(v4)) => [&start(2, v4.port())[..], &v4.ip().octets()].concat(),
        Address::Ip(SocketAddr::V6(v6)) => {
            let scope = v6.scope_id().to_ne_bytes();
            [&start(10, v6.port())[..], &[0; 4], &v6.ip().octets(), &scope].concat()
        }
        Address::Ib(ib) => {
            let service = [ib.service_id, ib.service_mask].map(u64::to_be_bytes);
            [&start(27, ib.pkey)[..], &[0; 4], &ib.gid.0, service.as_flattened()].concat()
        }
    }
}
