//! Finding the adapter and the route that lead to an address.

use softverbs_os::Errno;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::limits::PORT;

use super::Manager;
use crate::address::{Family, loopback_like};
use crate::channel::Key;
use crate::claim::Target;
use crate::endpoint::Phase;
use crate::route::gid_for;
use crate::{Address, Error, Event, EventKind, Route};

/// The status of an `AddressError`, and its explanation.
pub type Unresolved = (Errno, String);

/// The source address, with no wildcard left in it, and the route from there.
type Way = (Address, Route);

impl Manager {
    pub fn resolve_address(
        &mut self,
        key: Key,
        source: Option<Address>,
        peer: Address,
    ) -> Result<(), Error> {
        if self.endpoint(key)?.phase == Phase::Idle {
            self.bind(key, source.unwrap_or(peer.wildcard()))?;
        }
        let endpoint = self.endpoint(key)?;
        let (Phase::Bound, Some(local)) = (endpoint.phase, endpoint.addresses.local) else {
            return Err(Error::WrongState);
        };
        let (space, bound_adapter) = (endpoint.space, endpoint.addresses.adapter);
        let peer = destination(local, peer)?;
        let nearest = self.adapter_for(peer)?;
        let adapter = bound_adapter.or(nearest).unwrap_or(self.agent.context.adapter());

        let way = if let Err(unresolved) = self.check_port(adapter) {
            Err(unresolved)
        } else if let Some(gateway) = &self.gateway
            && gateway.leads_away(peer)?
        {
            let source = peer.with_host(gid_for(adapter, peer.host()));
            let way =
                (source.with_service(local.port().into()), Route::to_host(adapter, peer.host()));
            gateway.check_route(local, peer.host().ip()).map(|()| way)
        } else if nearest.is_some() || self.is_on_fabric(peer.service_id(space), peer) {
            self.way_on_fabric(adapter, local, peer, nearest.is_some())
        } else {
            Err((Errno::HOSTUNREACH, "it is not an address of this host, or of an adapter".into()))
        };

        match way {
            Ok((local, route)) => self.endpoint(key)?.resolve(local, peer, adapter, route),
            Err((errno, why)) => {
                let host = peer.host().ip();
                self.agent.context.explain(format_args!("cannot resolve {host}: {why}"));
                self.endpoint(key)?.raise(Event::failure(EventKind::AddressError, errno));
            }
        }
        Ok(())
    }

    fn check_port(&mut self, adapter: Adapter) -> Result<(), Unresolved> {
        match self.context(adapter).and_then(|context| Ok(context.query_port(PORT.into())?)) {
            Ok(port) if port.is_active() => Ok(()),
            Ok(_) => {
                Err((Errno::NETUNREACH, format!("the port of {} is not active", adapter.name())))
            }
            Err(_) => Err((Errno::NODEV, format!("{} cannot be opened", adapter.name()))),
        }
    }

    /// For an address that is not this host's: whether it is a group's, an adapter's or another
    /// container's. A container's addresses are unknown here, but its listeners are in the table.
    fn is_on_fabric(&self, service_id: u64, address: Address) -> bool {
        let target = Target { ip: address.ip().map(|it| it.ip().to_canonical()), gid: None };
        let mut listeners = self.listeners_for(service_id, target);
        address.host().is_multicast()
            || self.agent.context.id_of(address.host()).is_some()
            || listeners.any(|(.., claim)| claim.namespace != self.namespace)
    }

    fn way_on_fabric(
        &self,
        adapter: Adapter,
        local: Address,
        peer: Address,
        is_this_host: bool,
    ) -> Result<Way, Unresolved> {
        let (context, host) = (&self.agent.context, peer.host());
        if let Some(obstacle) =
            context.obstacle(adapter, context.id_of(host).unwrap_or(adapter.port.id))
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
        Ok((source, self.route(adapter, source.host(), host)))
    }
}

/// What `peer` stands for at an id that is bound to `local`: a wildcard is this host.
fn destination(local: Address, peer: Address) -> Result<Address, Error> {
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
