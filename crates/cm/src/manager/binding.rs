//! Giving an id its address and its port.

use std::cell::Cell;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

use softverbs_device::status::Listing;
use softverbs_os::{Errno, host};
use softverbs_proto::ids::Qpn;

use super::adapters::{adapter_for, id_for, open_context};
use super::explain;
use super::state::Manager;
use crate::address::{Family, table_index};
use crate::claim::{Claim, Fit, Target, claims_for};
use crate::endpoint::{Binding, Phase};
use crate::event_counts::Key;
use crate::{Address, Error, PortSpace};

const EPHEMERAL: RangeInclusive<u16> = 32768..=u16::MAX;
const RESERVED: RangeInclusive<u16> = 1..=1023;
/// Linux's default for `net.rdma_ucm.max_backlog`.
const MAX_BACKLOG: u32 = 1024;

/// Refuses the IPv6 addresses that an ordinary socket could be bound to, or that lack a link.
fn check_form(address: Address) -> Result<(), Error> {
    match address.ip() {
        Some(SocketAddr::V6(v6)) if v6.ip().is_unicast_link_local() && v6.scope_id() == 0 => {
            Err(Error::Invalid("a link-local address needs its interface in sin6_scope_id"))
        }
        Some(SocketAddr::V6(v6))
            if v6.ip().to_ipv4_mapped().is_some() && !address.is_wildcard() =>
        {
            let cause = format!("{address} is an IPv4-mapped address; give it as AF_INET");
            Err(Error::Address(Errno::ADDRNOTAVAIL, cause))
        }
        _ => Ok(()),
    }
}

pub fn bind(manager: &mut Manager, key: Key, address: Address) -> Result<(), Error> {
    if manager.endpoint(key)?.phase != Phase::Idle {
        return Err(Error::WrongState);
    }
    check_form(address)?;
    let adapter = match address.is_wildcard() {
        true => None,
        false => Some(adapter_for(manager, address)?.ok_or_else(|| explain::not_local(address))?),
    };
    adapter.map(|adapter| open_context(manager, adapter)).transpose()?;
    let claim = make_claim(manager, key, address, false)?;
    let endpoint = manager.endpoint(key)?;
    let service = address.service_id(endpoint.space);
    let index = table_index(service)
        .filter(|_| endpoint.space == PortSpace::Ib || service >> 16 == endpoint.space as u64)
        .ok_or(Error::Invalid("the service ID is not in the id's port space"))?;
    let binding = match address.port() {
        0 => take_ephemeral(manager, index, claim)?,
        port if RESERVED.contains(&port) && !host::may_bind_low_ports() => {
            return Err(explain::port_reserved(address));
        }
        _ => take_port(manager, address, index, claim, None)?,
    };
    let endpoint = manager.endpoint(key)?;
    (endpoint.phase, endpoint.binding) = (Phase::Bound, Some(binding));
    endpoint.addresses.adapter = adapter;
    endpoint.addresses.local =
        Some(address.with_service(service | u64::from(binding.index as u16)));
    Ok(())
}

fn make_claim(
    manager: &mut Manager,
    key: Key,
    address: Address,
    listening: bool,
) -> Result<Claim, Error> {
    let (options, family) = (manager.endpoint(key)?.options, address.family());
    Ok(Claim {
        host: address.host(),
        family,
        af_only: options.af_only.unwrap_or(family == Family::V4),
        reusable: options.reuse_address,
        listening,
        namespace: manager.namespace,
        adapter: id_for(manager, address.host()),
    })
}

fn take_port(
    manager: &mut Manager,
    address: Address,
    index: u32,
    claim: Claim,
    held: Option<Binding>,
) -> Result<Binding, Error> {
    // Linux keeps EADDRINUSE for two ids with the very same address.
    let refusal = Cell::new(Errno::ADDRINUSE);
    let conflict = |terms: &_| {
        let other = Claim::decode(terms);
        let conflicts = claim.conflicts_with(&other);
        if conflicts && (claim.is_wildcard() || other.is_wildcard()) {
            refusal.set(Errno::ADDRNOTAVAIL);
        }
        conflicts
    };
    match manager.ports.take(index, &claim.encode(), held.map(|it| it.place), conflict) {
        Err(Errno::ADDRINUSE) => Err(explain::port_taken(address, refusal.get())),
        place => Ok(Binding { index, place: place?, claim }),
    }
}

/// Takes a port that nobody has, in the space whose port zero has the index `first`.
fn take_ephemeral(manager: &mut Manager, first: u32, claim: Claim) -> Result<Binding, Error> {
    for _ in EPHEMERAL {
        manager.last_ephemeral = manager.last_ephemeral.wrapping_add(1) | EPHEMERAL.start();
        let index = first + u32::from(manager.last_ephemeral);
        match manager.ports.take(index, &claim.encode(), None, |_| true) {
            Err(Errno::ADDRINUSE) => {}
            place => return Ok(Binding { index, place: place?, claim }),
        }
    }
    Err(Errno::ADDRNOTAVAIL.into())
}

pub fn listen(manager: &mut Manager, key: Key, backlog: u32) -> Result<(), Error> {
    if manager.endpoint(key)?.phase == Phase::Idle {
        bind(manager, key, Address::Ip((Ipv4Addr::UNSPECIFIED, 0).into()))?;
    }
    let endpoint = manager.endpoint(key)?;
    let (Phase::Bound, Some(local), Some(held)) =
        (endpoint.phase, endpoint.addresses.local, endpoint.binding)
    else {
        return Err(Error::WrongState);
    };
    let claim = make_claim(manager, key, local, true)?;
    let binding = take_port(manager, local, held.index, claim, Some(held))?;
    manager.listeners.entry(held.index).or_default().push(key);
    let backlog = if backlog == 0 { MAX_BACKLOG } else { backlog.min(MAX_BACKLOG) } as usize;
    let endpoint = manager.endpoint(key)?;
    (endpoint.phase, endpoint.binding) = (Phase::Listening { backlog }, Some(binding));
    endpoint.listing = Some(Listing::new(format!("{local} ({})", endpoint.transport)));
    Ok(())
}

/// The listeners on the fabric that would take a request, with their agents.
pub(super) fn listeners_for(
    manager: &Manager,
    service_id: u64,
    target: Target,
) -> impl Iterator<Item = (Fit, Qpn, Claim)> {
    let claims = claims_for(&manager.ports, service_id);
    claims.filter_map(move |(agent, claim)| Some((claim.fit(target)?, agent, claim)))
}
