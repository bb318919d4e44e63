//! Giving an id its address and its port.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use softverbs_device::seam::status::Listing;
use softverbs_os::Errno;
use softverbs_proto::ids::Qpn;

use super::{Manager, explain};
use crate::address::{Family, table_index};
use crate::channel::Key;
use crate::claim::{Claim, Fit, Target};
use crate::endpoint::{Binding, Phase};
use crate::{Address, Error, PortSpace};

const EPHEMERAL: RangeInclusive<u16> = 32768..=u16::MAX;
/// Linux cuts a backlog to this, unless it is configured for more. We take it to mean no limit.
const LARGE_BACKLOG: u32 = 1024;

impl Manager {
    pub fn bind(&mut self, key: Key, address: Address) -> Result<(), Error> {
        let adapter = match address.is_wildcard() {
            true => None,
            false => Some(self.adapter_for(address)?.ok_or_else(|| explain::not_local(address))?),
        };
        adapter.map(|adapter| self.context(adapter)).transpose()?;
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
}
