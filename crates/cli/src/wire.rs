//! What `--wire` names: an address, or an interface or a subnet in which each host finds its own.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use softverbs_os::Errno;
use softverbs_os::settings::parse_wire;
use softverbs_os::udp::Assignment;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wire {
    Address(IpAddr),
    Subnet(IpNet),
    Interface(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoAddress {
    #[error("this host has no interface {0:?}; give --wire one of {1}")]
    NoInterface(String, String),
    #[error("interface {0:?} has no IP address; give it one, or give --wire one of {1}")]
    Unconfigured(String, String),
    #[error("this host has no address in {0}; give --wire one of {1}")]
    OutsideSubnet(IpNet, String),
    #[error(
        "several interfaces have an address in {0}; give --wire a smaller subnet, or one of {1}"
    )]
    Ambiguous(IpNet, String),
    #[error("cannot list this host's addresses: {0}")]
    System(Errno),
}

impl FromStr for Wire {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        // A mistyped address must not pass for a name. An alias has one colon.
        let is_name = text.contains(|it: char| it.is_alphabetic())
            && !text.contains('/')
            && text.matches(':').count() < 2;
        let expected = "give an IP address of this host, an interface such as eth0, or a subnet \
                        such as 10.0.0.0/24";
        (parse_wire(text).ok().map(Self::Address))
            .or_else(|| text.parse().ok().map(Self::Subnet))
            .or_else(|| is_name.then(|| Self::Interface(text.into())))
            .ok_or(expected)
    }
}

impl fmt::Display for Wire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Subnet(subnet) => subnet.fmt(f),
            Self::Interface(name) => name.fmt(f),
        }
    }
}

impl Wire {
    pub fn address(&self) -> Result<IpAddr, NoAddress> {
        self.choose_from(&Assignment::all().map_err(NoAddress::System)?)
    }

    fn choose_from(&self, all: &[Assignment]) -> Result<IpAddr, NoAddress> {
        match self {
            Self::Address(address) => Ok(*address),
            Self::Interface(name) => {
                let is_named = |it: &&Assignment| it.label == *name || it.interface() == name;
                match best(all.iter().filter(is_named)) {
                    Some(address) => Ok(address),
                    None if all.iter().any(|it| is_named(&it)) => {
                        Err(NoAddress::Unconfigured(name.clone(), list(all.iter())))
                    }
                    None => Err(NoAddress::NoInterface(name.clone(), list(all.iter()))),
                }
            }
            // As `ip address` shows it, a subnet also names one address.
            Self::Subnet(subnet) if all.iter().any(|it| it.address == Some(subnet.addr())) => {
                Ok(subnet.addr())
            }
            Self::Subnet(subnet) => {
                let inside =
                    all.iter().filter(|it| it.address.is_some_and(|ip| subnet.contains(&ip)));
                if inside
                    .clone()
                    .zip(inside.clone().skip(1))
                    .any(|(a, b)| a.interface() != b.interface())
                {
                    return Err(NoAddress::Ambiguous(*subnet, list(inside)));
                }
                best(inside).ok_or_else(|| NoAddress::OutsideSubnet(*subnet, list(all.iter())))
            }
        }
    }
}

/// The first of the kind that other hosts are the most likely to reach, and to choose for themselves.
fn best<'a>(candidates: impl Iterator<Item = &'a Assignment>) -> Option<IpAddr> {
    candidates.filter_map(|it| it.address).min_by_key(|address| match address {
        IpAddr::V4(address) => (address.is_link_local(), false),
        IpAddr::V6(address) => (address.is_unicast_link_local(), true),
    })
}

/// Each interface with its best address, for a message.
fn list<'a>(assignments: impl Iterator<Item = &'a Assignment> + Clone) -> String {
    let mut names: Vec<_> = assignments.clone().map(Assignment::interface).collect();
    names.sort_unstable();
    names.dedup();
    let describe = |name: &str| {
        let address = best(assignments.clone().filter(|it| it.interface() == name))?;
        Some(format!("{} ({address})", name.escape_debug()))
    };
    let entries: Vec<_> = names.into_iter().filter_map(describe).collect();
    if entries.is_empty() {
        "the interfaces, once it has an address".into()
    } else {
        entries.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(text: &str) -> Result<String, String> {
        let host = [
            ("lo", "127.0.0.1"),
            ("eth0", "fe80::1"),
            ("eth0", "fd00::1"),
            ("eth0", "10.0.0.1"),
            ("eth0:1", "10.0.0.2"),
            ("eth1", "169.254.0.1"),
            ("eth1", "fd01::1"),
            ("ib0", "10.1.0.1"),
            ("spare", ""),
        ];
        let host =
            host.map(|(label, ip)| Assignment { label: label.into(), address: ip.parse().ok() });
        let wire: Wire = text.parse()?;
        assert_eq!(wire.to_string().parse().ok(), Some(wire.clone()));
        wire.choose_from(&host).map(|it| it.to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_name_or_a_subnet_gives_the_address_that_others_reach() {
        for (text, address) in [
            ("127.0.0.2", "127.0.0.2"),
            ("lo", "127.0.0.1"),
            (" eth0\r", "10.0.0.1"),
            ("eth0:1", "10.0.0.2"),
            ("eth1", "fd01::1"),
            ("10.0.0.0/24", "10.0.0.1"),
            ("10.0.0.2/24", "10.0.0.2"),
            ("10.1.0.77/16", "10.1.0.1"),
            ("FD00::/64", "fd00::1"),
        ] {
            assert_eq!(choose(text).as_deref(), Ok(address), "{text}");
        }
    }

    #[test]
    fn anything_else_says_what_would_do() {
        for (text, message) in [
            (
                "eth7",
                "no interface \"eth7\"; give --wire one of eth0 (10.0.0.1), eth1 (fd01::1), ib0",
            ),
            ("spare", "has no IP address"),
            ("192.168.0.0/16", "no address in 192.168.0.0/16"),
            ("10.0.0.0/8", "a smaller subnet, or one of eth0 (10.0.0.1), ib0 (10.1.0.1)"),
        ] {
            assert!(choose(text).is_err_and(|error| error.contains(message)), "{text}");
        }
        for text in ["", "0.0.0.0", "224.0.0.1", "10.0.0", "10.0.0.0/33", "fd00:::1", "ff02::1"] {
            assert!(choose(text).is_err_and(|error| error.contains("such as eth0")), "{text}");
        }
    }
}
