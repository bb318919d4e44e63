//! The paths of connections whose ids have been destroyed.

use std::collections::BTreeMap;

use softverbs_wire::cm::{CommId, Machine, State};

use crate::agent::Peer;
use crate::endpoint::Addresses;

/// The paths of connections that have lost their ids, and may still send.
#[derive(Default)]
pub struct Released {
    paths: BTreeMap<CommId, Addresses>,
    /// How many were left by the last pruning.
    kept: usize,
}

impl Released {
    pub fn add(&mut self, connection: CommId, addresses: Addresses) {
        self.paths.insert(connection, addresses);
    }

    /// Looks at all only when their number has doubled, or when none can be left.
    pub fn prune(&mut self, machine: &Machine<Peer>) {
        if self.paths.len() > 2 * self.kept || machine.poll_timeout().is_none() {
            self.paths.retain(|&connection, _| machine.state(connection) != State::Closed);
            self.kept = self.paths.len();
        }
    }

    pub fn get(&self, connection: CommId) -> Option<Addresses> {
        self.paths.get(&connection).copied()
    }
}
