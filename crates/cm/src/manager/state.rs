//! The manager's state: the process's ids, its ports and its state machine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use softverbs_device::{Context, Device};
use softverbs_os::Errno;
use softverbs_os::fabric::Ports;
use softverbs_wire::cm::{CommId, Machine};

use super::explain::ConnectWatchdog;
use super::gateway::Gateway;
use super::outbox::Outbox;
use super::released::Released;
use crate::Error;
use crate::agent::{Agent, Peer};
use crate::endpoint::{Endpoint, Phase};
use crate::event_counts::Key;
use crate::queue::EventQueue;

pub struct Manager {
    pub(super) agent: Arc<Agent>,
    /// Each with its context, once that is open.
    pub(super) devices: Vec<(Device, Option<Arc<Context>>)>,
    pub(super) machine: Machine<Peer>,
    /// Present under `--wire`.
    pub(super) gateway: Option<Gateway>,
    pub(super) ports: Ports,
    pub(super) outbox: Outbox,
    pub(super) watchdog: ConnectWatchdog,
    pub(super) endpoints: BTreeMap<Key, Endpoint>,
    pub(super) by_connection: BTreeMap<CommId, Key>,
    /// By their ports' index in the table.
    pub(super) listeners: BTreeMap<u32, Vec<Key>>,
    pub(super) namespace: [u8; 3],
    pub(super) last_ephemeral: u16,
    pub(super) sent: u64,
    pub(super) released: Released,
    /// When the thread will next run if nothing wakes it.
    pub(super) next_deadline: Option<Instant>,
}

impl Manager {
    /// The earliest time at which a timer expires.
    pub(super) fn due(&self) -> Option<Instant> {
        let gateway = self.gateway.as_ref().and_then(Gateway::next_deadline);
        let dues = [
            self.machine.poll_timeout(),
            self.outbox.next_deadline(),
            self.watchdog.due(),
            gateway,
        ];
        dues.into_iter().flatten().min()
    }

    /// Makes sure that the thread notices when the peer exits, or that it has exited already.
    pub(super) fn watch(&self, peer: Peer) {
        if !self.agent.watch(peer) {
            self.agent.note_departure();
        }
    }

    pub fn add(&mut self, endpoint: Endpoint) {
        self.endpoints.insert(endpoint.counts.key, endpoint);
    }

    pub fn endpoint(&mut self, key: Key) -> Result<&mut Endpoint, Error> {
        let endpoint = self.endpoint_even_if_removed(key)?;
        if endpoint.is_removed { Err(Errno::NODEV.into()) } else { Ok(endpoint) }
    }

    pub fn endpoint_even_if_removed(&mut self, key: Key) -> Result<&mut Endpoint, Error> {
        self.endpoints.get_mut(&key).ok_or(Error::ChannelDestroyed)
    }

    /// Also withdraws the id's unread events, and removes the ids of the requests among them.
    pub fn remove(&mut self, key: Key) {
        self.release_port(key);
        let Some(endpoint) = self.endpoints.remove(&key) else { return };
        if let Phase::HasConnection(connection) = endpoint.phase {
            self.by_connection.remove(&connection);
            self.released.add(connection, endpoint.addresses);
            self.machine.release(Instant::now(), connection);
        }
        let unread = endpoint.channel.withdraw(key, |_| true);
        for request in unread.into_iter().filter_map(|event| event.request) {
            self.remove(request.key);
        }
    }

    /// Removes each id of the channel, the oldest first.
    pub fn remove_all_on(&mut self, channel: &EventQueue) {
        let ids = self.endpoints.iter().filter(|(_, endpoint)| endpoint.channel.is(channel));
        let keys: Vec<_> = ids.map(|(&key, _)| key).collect();
        keys.into_iter().for_each(|key| self.remove(key));
    }

    /// Frees the id's port, and stops waiting for an answer to it.
    pub(super) fn release_port(&mut self, key: Key) {
        let Some(endpoint) = self.endpoints.get_mut(&key) else { return };
        if endpoint.awaits_reply() {
            self.watchdog.end();
        }
        endpoint.listing = None;
        if let Some(binding) = endpoint.binding.take() {
            self.ports.give_back(binding.place);
            if let Some(listeners) = self.listeners.get_mut(&binding.index) {
                listeners.retain(|&listener| listener != key);
            }
        }
    }

    /// The ids of a listener's unread requests go with it.
    pub fn migrate(&mut self, key: Key, channel: &EventQueue) -> Result<(), Error> {
        let endpoint = self.endpoint_even_if_removed(key)?;
        let old = std::mem::replace(&mut endpoint.channel, channel.clone());
        let mut requests = Vec::new();
        for event in old.withdraw(key, |_| true) {
            requests.extend(event.request.as_ref().map(|counts| counts.key));
            channel.raise(&endpoint.counts, event);
        }
        requests.into_iter().try_for_each(|request| self.migrate(request, channel))
    }
}
