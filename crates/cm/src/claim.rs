//! The terms on which an id holds its port: whom they exclude, and which requests they take.

use std::net::IpAddr;

use softverbs_os::fabric::{Ports, Terms};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::{Gid, Qpn};

use crate::address::{Family, table_index};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub host: Gid,
    pub family: Family,
    pub af_only: bool,
    pub reusable: bool,
    pub listening: bool,
    /// Tells the holder's network namespace from others.
    pub namespace: [u8; 3],
    /// The id of the adapter that serves its address, or else of its host's first.
    pub adapter: u16,
}

/// Where a request is going, as far as it says.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub ip: Option<IpAddr>,
    pub gid: Option<Gid>,
}

/// How well a listener suits a request. The best one gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// Any adapter could serve the address, and the listener is on one.
    ByPort,
    Wildcard,
    Exact,
}

impl Claim {
    pub fn is_wildcard(&self) -> bool {
        self.host.ip().is_unspecified()
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        let shares = |claim: &Self| claim.reusable && !claim.listening;
        let apart = self.family != other.family && self.af_only && other.af_only;
        let overlap = self.is_wildcard() || other.is_wildcard() || self.host == other.host;
        overlap && !apart && !(shares(self) && shares(other))
    }

    pub fn fit(&self, target: Target) -> Option<Fit> {
        if !self.listening {
            return None;
        }
        if self.family == Family::Ib {
            let anywhere = self.is_wildcard() || self.host.ip().is_loopback();
            let exact = target.gid == Some(self.host);
            return (exact.then_some(Fit::Exact))
                .or((anywhere || target.gid.is_none()).then_some(Fit::Wildcard));
        }
        let (ip, is_own) = (target.ip?, |host| Adapter::id_of(host).is_some());
        let same_family = Family::of(ip) == self.family;
        if self.host == ip.into() {
            Some(Fit::Exact)
        } else if self.is_wildcard() {
            (same_family || !self.af_only).then_some(Fit::Wildcard)
        } else {
            (same_family && is_own(self.host) && !is_own(ip.into())).then_some(Fit::ByPort)
        }
    }

    /// Whether it listens on the adapter with this id, whatever its address is.
    pub fn listens_on(&self, adapter: u16) -> bool {
        self.listening && (self.is_wildcard() || self.adapter == adapter)
    }

    pub fn encode(&self) -> Terms {
        let flags = [self.af_only, self.reusable, self.listening];
        let flags = flags.iter().fold(self.family as u8, |bits, &flag| bits << 1 | u8::from(flag));
        let mut terms = [flags; _];
        terms[..16].copy_from_slice(&self.host.0);
        terms[17..20].copy_from_slice(&self.namespace);
        terms[20..].copy_from_slice(&self.adapter.to_le_bytes());
        terms
    }

    pub fn decode(&[host @ .., flags, a, b, c, d, e]: &Terms) -> Self {
        Self {
            host: Gid(host),
            family: match flags >> 3 {
                0 => Family::V4,
                1 => Family::V6,
                _ => Family::Ib,
            },
            af_only: flags & 4 != 0,
            reusable: flags & 2 != 0,
            listening: flags & 1 != 0,
            namespace: [a, b, c],
            adapter: u16::from_le_bytes([d, e]),
        }
    }
}

/// The claims that ids on the fabric have on a service's port, with their agents.
pub fn claims_for(ports: &Ports, service_id: u64) -> impl Iterator<Item = (Qpn, Claim)> {
    let holders = table_index(service_id).into_iter().flat_map(|it| ports.holders(it));
    holders.map(|(agent, terms)| (agent, Claim::decode(&terms)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listener(host: &str) -> Claim {
        let ip: IpAddr = host.parse().unwrap();
        Claim {
            host: ip.into(),
            family: Family::of(ip),
            af_only: ip.is_ipv4(),
            reusable: false,
            listening: true,
            namespace: [1, 2, 3],
            adapter: 300,
        }
    }

    #[test]
    fn the_table_keeps_every_term() {
        let bound = Claim { reusable: true, listening: false, ..listener("::1") };
        for claim in [listener("127.0.0.1"), bound, Claim { family: Family::Ib, ..bound }] {
            assert_eq!(Claim::decode(&claim.encode()), claim);
        }
    }

    #[test]
    fn a_listener_takes_its_own_address_or_one_that_any_adapter_serves() {
        let fit = |host, ip: &str| listener(host).fit(Target { ip: ip.parse().ok(), gid: None });
        assert_eq!(fit("127.0.0.1", "127.0.0.1"), Some(Fit::Exact));
        assert_eq!(fit("::", "127.0.0.1"), Some(Fit::Wildcard));
        assert_eq!(fit("127.86.0.2", "127.0.0.1"), Some(Fit::ByPort));
        assert_eq!(fit("127.86.0.2", "127.86.0.1"), None);
        assert_eq!(fit("127.0.0.2", "127.0.0.1"), None);
        assert_eq!(fit("0.0.0.0", "::1"), None);
    }
}
