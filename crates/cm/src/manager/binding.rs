//! Giving an id its addresses, its adapter and its port.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use softverbs_device::seam::status::Listing;
use softverbs_os::{Errno, host};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_proto::limits::PORT;

use super::{Manager, explain};
use crate::address::{Family, loopback_like, table_index};
use crate::channel::Key;
use crate::claim::{Claim, Fit, Target};
use crate::endpoint::{Binding, Phase};
use crate::route::gid_for;
use crate::{Address, Error, Event, EventKind, PortSpace, Route};

const EPHEMERAL: RangeInclusive<u16> = 32768..=u16::MAX;
/// Linux cuts a backlog to this, unless it is configured for more. We take it to mean no limit.
const LARGE_BACKLOG: u32 = 1024;

impl Manager {
    /// The adapter that serves an address of this host; `None` if it is not one.
    fn adapter_for(&self, address: Address) -> Result<Option<Adapter>, Error> {
        if let Some(id) = self.agent.context.id_of(address.host()) {
            return Ok(self.adapter(id));
        }
        let is_local = match address {
            _ if self.gateway.as_ref().is_some_and(|it| !it.is_remote(address.host())) => true,
            Address::Ip(address) => host::is_local(address)?,
            Address::Ib(address) => address.gid.ip().is_loopback(),
        };
        Ok(is_local.then(|| self.agent.context.adapter()))
    }

    pub fn bind(&mut self, key: Key, address: Address) -> Result<(), Error> {
        let adapter = match address.is_wildcard() {
            true => None,
            false => Some(self.adapter_for(address)?.ok_or_else(|| explain::not_local(address))?),
        };
        let claim = self.claim(key, address, false)?;
        let endpoint = self.endpoint(key)?;
        if endpoint.phase != Phase::Idle {
            return Err(Error::WrongState);
        }
        let service = address.service_id(endpoint.space);
        let index = table_index(service)
            .filter(|_| endpoint.space == PortSpace::Ib || service >> 16 == endpoint.space as u64)
            .ok_or(Error::Invalid("the service ID is not in the id's port space"))?;
        let binding = match address.port() {
            0 => self.take_ephemeral(index, claim)?,
            _ => self.take(index, claim, None).map_err(|it| explain::at_port(address, it))?,
        };
        let endpoint = self.endpoint(key)?;
        (endpoint.phase, endpoint.binding) = (Phase::Bound, Some(binding));
        endpoint.addresses.adapter = adapter;
        endpoint.addresses.local =
            Some(address.with_service(service | u64::from(binding.index as u16)));
        Ok(())
    }

    fn claim(&mut self, key: Key, address: Address, listening: bool) -> Result<Claim, Error> {
        let (options, family) = (self.endpoint(key)?.options, address.family());
        Ok(Claim {
            host: address.host(),
            family,
            af_only: options.af_only.unwrap_or(family == Family::V4),
            reusable: options.reuse_address,
            listening,
            namespace: self.namespace,
            adapter: self.id_for(address.host()),
        })
    }

    fn take(&mut self, index: u32, claim: Claim, held: Option<Binding>) -> Result<Binding, Error> {
        let conflict = |terms: &_| claim.conflicts_with(&Claim::decode(terms));
        let place = self.ports.take(index, &claim.encode(), held.map(|it| it.place), conflict)?;
        Ok(Binding { index, place, claim })
    }

    /// Takes a port that nobody has, in the space whose port zero has the index `first`.
    fn take_ephemeral(&mut self, first: u32, claim: Claim) -> Result<Binding, Error> {
        for _ in EPHEMERAL {
            self.last_ephemeral = self.last_ephemeral.wrapping_add(1) | EPHEMERAL.start();
            let index = first + u32::from(self.last_ephemeral);
            match self.ports.take(index, &claim.encode(), None, |_| true) {
                Err(Errno::ADDRINUSE) => {}
                place => return Ok(Binding { index, place: place?, claim }),
            }
        }
        Err(Errno::ADDRNOTAVAIL.into())
    }

    pub fn listen(&mut self, key: Key, backlog: u32) -> Result<(), Error> {
        if self.endpoint(key)?.phase == Phase::Idle {
            self.bind(key, Address::Ip((Ipv4Addr::UNSPECIFIED, 0).into()))?;
        }
        let endpoint = self.endpoint(key)?;
        let (Phase::Bound, Some(local), Some(held)) =
            (endpoint.phase, endpoint.addresses.local, endpoint.binding)
        else {
            return Err(Error::WrongState);
        };
        let claim = self.claim(key, local, true)?;
        let binding =
            self.take(held.index, claim, Some(held)).map_err(|it| explain::at_port(local, it))?;
        self.listeners.entry(held.index).or_default().push(key);
        let limited = (1..LARGE_BACKLOG).contains(&backlog);
        let backlog = if limited { backlog as usize } else { usize::MAX };
        let endpoint = self.endpoint(key)?;
        (endpoint.phase, endpoint.binding) = (Phase::Listening { backlog }, Some(binding));
        endpoint.listing = Some(Listing::new(format!("{local} ({})", endpoint.transport)));
        Ok(())
    }

    /// The listeners on the fabric that would take a request, with their agents.
    pub(super) fn listeners_for(
        &self,
        service_id: u64,
        target: Target,
    ) -> impl Iterator<Item = (Fit, Qpn, Claim)> {
        let holders = table_index(service_id).into_iter().flat_map(|it| self.ports.holders(it));
        holders.filter_map(move |(agent, terms)| {
            let claim = Claim::decode(&terms);
            Some((claim.fit(target)?, agent, claim))
        })
    }

    /// Another container's addresses are unknown here, but its listeners are in the table.
    fn is_in_another_container(&self, service_id: u64, address: Address) -> bool {
        let target = Target { ip: address.ip().map(|it| it.ip().to_canonical()), gid: None };
        self.listeners_for(service_id, target).any(|(.., claim)| claim.namespace != self.namespace)
    }

    pub fn resolve_address(
        &mut self,
        key: Key,
        source: Option<Address>,
        mut peer: Address,
    ) -> Result<(), Error> {
        if self.endpoint(key)?.phase == Phase::Idle {
            self.bind(key, source.unwrap_or(peer.wildcard()))?;
        }
        let endpoint = self.endpoint(key)?;
        let (space, bound_adapter) = (endpoint.space, endpoint.addresses.adapter);
        let mut local = (endpoint.addresses.local.filter(|_| endpoint.phase == Phase::Bound))
            .ok_or(Error::WrongState)?;
        // An IPv6 wildcard reaches IPv4 by its mapped addresses.
        let dual = |address: Address| address.ip().is_some_and(|it| it.is_ipv6());
        if local.family() != peer.family() && !(local.is_wildcard() && dual(local) && dual(peer)) {
            return Err(Error::Invalid("the source and the destination are of different families"));
        }
        if peer.is_wildcard() {
            peer = peer.with_host(match local.is_wildcard() {
                true => loopback_like(peer.host()),
                false => local.host(),
            });
        }

        if let Some(gateway) = &self.gateway
            && gateway.leads_away(peer)?
        {
            let route = gateway.check_route(local, peer.host().ip());
            let adapter = bound_adapter.unwrap_or(self.agent.context.adapter());
            let local =
                peer.with_host(gid_for(adapter, peer.host())).with_service(local.port().into());
            let endpoint = self.endpoint(key)?;
            match route {
                Ok(()) => {
                    endpoint.resolve(local, peer, adapter, Route::to_host(adapter, peer.host()))
                }
                Err((errno, why)) => {
                    endpoint.raise(Event::failure(EventKind::AddressError, errno));
                    self.agent
                        .context
                        .explain(format_args!("cannot resolve {}: {why}", peer.host().ip()));
                }
            }
            return Ok(());
        }
        let (host, nearest) = (peer.host(), self.adapter_for(peer)?);
        let reachable = nearest.is_some()
            || host.is_multicast()
            || self.agent.context.id_of(host).is_some()
            || self.is_in_another_container(peer.service_id(space), peer);
        if !reachable {
            self.agent.context.explain(format_args!(
                "cannot resolve {}: it is not an address of this host, or of an adapter",
                host.ip()
            ));
            self.endpoint(key)?.raise(Event::failure(EventKind::AddressError, Errno::HOSTUNREACH));
            return Ok(());
        }
        let adapter = bound_adapter.or(nearest).unwrap_or(self.agent.context.adapter());
        if !self.context(adapter)?.query_port(PORT.into())?.is_active() {
            self.endpoint(key)?.raise(Event::failure(EventKind::AddressError, Errno::NETUNREACH));
            return Ok(());
        }
        if local.is_wildcard() {
            local = match nearest {
                _ if peer.family() == Family::Ib => local.with_host(gid_for(adapter, host)),
                // With the destination's scope.
                Some(_) => peer.with_service(local.port().into()),
                None => local.with_host(loopback_like(host)),
            };
        }
        let context = &self.agent.context;
        if let Some(obstacle) =
            context.obstacle(adapter, context.id_of(host).unwrap_or(adapter.port.id))
        {
            context.explain(format_args!("cannot resolve {}: {obstacle}", host.ip()));
            self.endpoint(key)?.raise(Event::failure(EventKind::AddressError, Errno::HOSTUNREACH));
            return Ok(());
        }
        let route = self.route(adapter, local.host(), host);
        self.endpoint(key)?.resolve(local, peer, adapter, route);
        Ok(())
    }

    /// The adapter on which a listener takes a request for this IP address or GID.
    pub(super) fn serving_adapter(&self, claim: &Claim, target: Target) -> Option<Adapter> {
        let named = target.gid.or(target.ip.map(Gid::from));
        let id_of = |host| self.agent.context.id_of(host);
        self.adapter(id_of(claim.host).or_else(|| id_of(named?)).unwrap_or(claim.adapter))
    }

    /// The id of the adapter that alone has the address, or else of this host's first.
    fn id_for(&self, host: Gid) -> u16 {
        self.agent.context.id_of(host).unwrap_or(self.agent.context.adapter().port.id)
    }

    /// With the LIDs that the two adapters have now.
    pub(super) fn route(&self, adapter: Adapter, source: Gid, destination: Gid) -> Route {
        let [own, remote] = [adapter.port.id, self.id_for(destination)]
            .map(|id| self.agent.context.adapter_with_id(id));
        Route::new(Adapter { port: own.port, ..adapter }, source, destination, remote)
    }
}
