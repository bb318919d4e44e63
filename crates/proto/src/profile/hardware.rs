//! Which adapters a host has.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use super::described;
use super::model::{Driver, Profile};
use super::vendors::ALL;
use crate::address::{Architecture, LinkLayer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hardware {
    /// Any number of one model.
    Named(&'static Profile),
    /// Those of a user's machine, with a profile for each port. The ports of a device follow each
    /// other, and each has one link layer.
    Described(&'static [Profile]),
}

impl Default for Hardware {
    fn default() -> Self {
        Self::Named(ALL[0])
    }
}

impl Hardware {
    /// The profile of the host's port with this index.
    pub fn profile(self, index: u8) -> Option<&'static Profile> {
        match self {
            Self::Named(profile) => Some(profile),
            Self::Described(ports) => ports.get(usize::from(index)),
        }
    }

    pub fn profiles(self) -> &'static [Profile] {
        match self {
            Self::Named(profile) => std::slice::from_ref(profile),
            Self::Described(ports) => ports,
        }
    }

    /// InfiniBand, if that is any port's usual link layer.
    pub fn usual_link(self) -> LinkLayer {
        let links = self.profiles().iter().map(|profile| profile.port.links[0]);
        links.min_by_key(|&link| link != LinkLayer::InfiniBand).unwrap_or_default()
    }

    /// That of the host's subnet. A host is on only one, so with ports of both kinds it is InfiniBand.
    pub fn architecture(self) -> Architecture {
        let on_subnet = |profile: &&Profile| profile.port.links.contains(&LinkLayer::InfiniBand);
        let kinds = self.profiles().iter().filter(on_subnet).map(|it| it.port.architecture);
        kinds.min_by_key(|&kind| kind != Architecture::InfiniBand).unwrap_or_default()
    }

    pub fn has_driver(self, driver: Driver) -> bool {
        self.profiles().iter().any(|profile| profile.driver == driver)
    }
}

/// The text that [`Hardware::from_str`] reads.
impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(profile) => f.write_str(profile.name),
            Self::Described(ports) => described::write(ports, f),
        }
    }
}

impl FromStr for Hardware {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        /// Profiles are never freed, and a process reads the same text many times.
        static FIRST: OnceLock<(&str, &[Profile])> = OnceLock::new();

        if !text.contains(',') {
            let named = ALL.iter().find(|profile| profile.name.eq_ignore_ascii_case(text));
            return named.map(|profile| Self::Named(profile)).ok_or(());
        } else if let Some((_, ports)) = FIRST.get().filter(|first| first.0 == text) {
            return Ok(Self::Described(ports));
        }
        let text = &*String::from(text).leak();
        let ports = &*described::read(text).ok_or(())?.leak();
        FIRST.get_or_init(|| (text, ports));
        Ok(Self::Described(ports))
    }
}
