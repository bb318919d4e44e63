//! Finding the adapter and the route that lead to an address.

use softverbs_os::Errno;
use softverbs_proto::adapter::Adapter;

use super::adapters::{adapter_for, current_route, open_context};
use super::binding::{bind, listeners_for};
use super::gateway::Unresolved;
use super::state::Manager;
use crate::address::{Family, loopback_like};
use crate::claim::Target;
use crate::endpoint::Phase;
use crate::event::Event;
use crate::event_counts::Key;
use crate::route::gid_for;
use crate::{Address, Error, EventKind, Route};

/// The source address, with no wildcard left in it, and the route from there.
type Way = (Address, Route);

pub fn resolve_address(
    manager: &mut Manager,
    key: Key,
    source: Option<Address>,
    peer: Address,
) -> Result<(), Error> {
    if manager.endpoint(key)?.phase == Phase::Idle {
        bind(manager, key, source.unwrap_or(peer.wildcard()))?;
    }
    let endpoint = manager.endpoint(key)?;
    let (Phase::Bound, Some(local)) = (endpoint.phase, endpoint.addresses.local) else {
        return Err(Error::WrongState);
    };
    let (space, bound_adapter) = (endpoint.space, endpoint.addresses.adapter);
    let peer = destination(local, peer)?;
    let nearest = adapter_for(manager, peer)?;
    let adapter = bound_adapter.or(nearest).unwrap_or(manager.agent.adapter);

    let way = if let Err(unresolved) = check_port(manager, adapter) {
        Err(unresolved)
    } else if let Some(gateway) = &manager.gateway
        && gateway.is_other_host(peer)?
    {
        let source = peer.with_host(gid_for(adapter, peer.host()));
        let way = (source.with_service(local.port().into()), Route::to_host(adapter, peer.host()));
        gateway.find_obstacle(local, peer.host().ip())?.map_or(Ok(way), Err)
    } else if nearest.is_some() || is_on_fabric(manager, peer.service_id(space), peer) {
        route_on_fabric(manager, adapter, local, peer, nearest.is_some())
    } else {
        Err((Errno::HOSTUNREACH, "it is not an address of this host, or of an adapter".into()))
    };

    match way {
        Ok((local, route)) => manager.endpoint(key)?.resolve(local, peer, adapter, route),
        Err((errno, why)) => {
            let host = peer.host().ip();
            manager.agent.context.fabric().explain(format_args!("cannot resolve {host}: {why}"));
            manager.endpoint(key)?.raise(Event::failure(EventKind::AddressError, errno));
        }
    }
    Ok(())
}

fn check_port(manager: &mut Manager, adapter: Adapter) -> Result<(), Unresolved> {
    match open_context(manager, adapter)
        .and_then(|context| Ok(context.query_port(adapter.port_num().into())?))
    {
        Ok(port) if port.is_active() => Ok(()),
        Ok(_) => Err((Errno::NETUNREACH, format!("the port of {} is not active", adapter.name()))),
        Err(_) => Err((Errno::NODEV, format!("{} cannot be opened", adapter.name()))),
    }
}

/// For an address that is not this host's: whether it is a group's, an adapter's or another
/// container's. A container's addresses are unknown here, but its listeners are in the table.
fn is_on_fabric(manager: &Manager, service_id: u64, address: Address) -> bool {
    let target = Target { ip: address.ip().map(|it| it.ip().to_canonical()), gid: None };
    let mut listeners = listeners_for(manager, service_id, target);
    address.host().is_multicast()
        || manager.agent.context.fabric().id_of(address.host()).is_some()
        || listeners.any(|(.., claim)| claim.namespace != manager.namespace)
}

fn route_on_fabric(
    manager: &Manager,
    adapter: Adapter,
    local: Address,
    peer: Address,
    is_this_host: bool,
) -> Result<Way, Unresolved> {
    let (context, host) = (&manager.agent.context, peer.host());
    if let Some(obstacle) =
        context.fabric().obstacle(adapter, context.fabric().id_of(host).unwrap_or(adapter.port.id))
    {
        return Err((Errno::HOSTUNREACH, obstacle));
    }
    let source = if !local.is_wildcard() {
        local
    } else if peer.family() == Family::Ib {
        local.with_host(gid_for(adapter, host))
    } else if is_this_host {
        // With the destination's scope.
        peer.with_service(local.port().into())
    } else {
        local.with_host(loopback_like(host))
    };
    Ok((source, current_route(manager, adapter, source.host(), host)))
}

/// What `peer` stands for at an id that is bound to `local`: a wildcard is this host.
pub(super) fn destination(local: Address, peer: Address) -> Result<Address, Error> {
    // An IPv6 wildcard reaches IPv4 by its mapped addresses.
    let dual = |address: Address| address.ip().is_some_and(|it| it.is_ipv6());
    if local.family() != peer.family() && !(local.is_wildcard() && dual(local) && dual(peer)) {
        return Err(Error::Invalid("the source and the destination are of different families"));
    }
    Ok(match (peer.is_wildcard(), local.is_wildcard()) {
        (false, _) => peer,
        (true, false) => peer.with_host(local.host()),
        (true, true) => peer.with_host(loopback_like(peer.host())),
    })
}
