//! The numbers by which an EFA adapter knows other hosts, in address handles and completions.

use std::collections::BTreeMap;

use softverbs_os::sync::Lock;
use softverbs_proto::efa::PEERS;
use softverbs_proto::ids::{Gid, Lid};

/// Zero is this host. A number is never used again, since a completion may still have it.
#[derive(Default)]
pub struct EfaHosts(Lock<Numbers>);

#[derive(Default)]
struct Numbers {
    by_host: BTreeMap<Gid, Lid>,
    hosts: Vec<Gid>,
}

impl EfaHosts {
    pub const MOST: usize = PEERS - 1;

    /// For an address handle. `None` if all numbers are taken.
    pub fn number_of(&self, host: Gid) -> Option<Lid> {
        self.take(host, Self::MOST)
    }

    /// For a packet. Senders leave half of the numbers to the program, since anyone can be one.
    pub fn number_of_sender(&self, host: Gid) -> Option<Lid> {
        self.take(host, Self::MOST / 2)
    }

    fn take(&self, host: Gid, most: usize) -> Option<Lid> {
        let Numbers { by_host, hosts } = &mut *self.0.lock();
        if hosts.len() < most && !by_host.contains_key(&host) {
            hosts.push(host);
            by_host.insert(host, Lid(hosts.len() as u16));
        }
        by_host.get(&host).copied()
    }

    /// `None` for this host.
    pub fn host(&self, Lid(number): Lid) -> Option<Gid> {
        self.0.lock().hosts.get(usize::from(number).checked_sub(1)?).copied()
    }
}
