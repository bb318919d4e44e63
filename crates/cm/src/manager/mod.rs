//! The process's ids and its state machine, and the thread that serves them.

mod adapters;
mod binding;
mod calls;
mod explain;
mod gateway;
mod incoming;
mod outgoing;
mod resolution;
mod watched;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use softverbs_device::{Context, Device};
use softverbs_os::fabric::Ports;
use softverbs_os::fork::{self, ProcessLocal};
use softverbs_os::sync::Lock;
use softverbs_os::{Errno, cancellation, host, thread};
use softverbs_wire::cm::{CommId, Machine};

use crate::agent::{Agent, Arrival, MOST_BATCHES, Peer};
use crate::channel::Key;
use crate::endpoint::{Endpoint, Phase};
use crate::{Channel, Error, Event};
pub use explain::endless_disconnect;
use gateway::{Gateway, ID_BITS, id_prefix};

pub struct Manager {
    agent: Arc<Agent>,
    /// Each with its context, once that is open.
    devices: Vec<(Device, Option<Arc<Context>>)>,
    machine: Machine<Peer>,
    /// Present under `--wire`.
    gateway: Option<Gateway>,
    ports: Ports,
    outbox: outgoing::Outbox,
    silence: explain::Silence,
    endpoints: BTreeMap<Key, Endpoint>,
    by_connection: BTreeMap<CommId, Key>,
    /// By their ports' index in the table.
    listeners: BTreeMap<u32, Vec<Key>>,
    namespace: [u8; 3],
    last_ephemeral: u16,
    sent: u64,
    released: watched::Released,
    /// When the thread will look in unasked.
    next_look: Option<Instant>,
}

fn shared() -> &'static Lock<Option<Manager>> {
    static MANAGER: ProcessLocal<Lock<Option<Manager>>> = ProcessLocal::new();
    MANAGER.get_or_init(Lock::default)
}

/// Runs `call` under the lock, and then sends and reports whatever came of it.
pub fn with<T>(call: impl FnOnce(&mut Manager) -> Result<T, Error>) -> Result<T, Error> {
    cancellation::postponed(|| {
        let mut shared = shared().lock();
        let manager = match &mut *shared {
            Some(manager) => manager,
            vacant => vacant.insert(Manager::start()?),
        };
        let outcome = call(manager);
        manager.flush();
        let due = manager.due();
        if due.is_some_and(|due| manager.next_look.is_none_or(|look| due < look)) {
            manager.next_look = due;
            manager.agent.wake();
        }
        outcome
    })
}

extern "C" fn take_leave_at_exit() {
    // The thread lets go in a moment. This one never will, if it exits from a signal handler.
    let mut backoff = thread::Backoff::default();
    let shared = (0..500).find_map(|_| {
        backoff.pause();
        shared().try_lock()
    });
    if let Some(mut shared) = shared {
        cancellation::postponed(|| shared.iter_mut().for_each(Manager::take_leave));
    }
}

/// The thread, which lasts as long as the process.
fn serve(agent: &Agent) {
    let locked = |work: &mut dyn FnMut(&mut Manager, Instant)| {
        if let Some(manager) = &mut *shared().lock() {
            work(manager, Instant::now());
            manager.flush();
        }
    };
    loop {
        // Found before the messages are read, so that a process's last words count.
        let mut departed = Vec::new();
        if agent.saw_departure() {
            locked(&mut |manager, _| {
                manager.follow_failures();
                departed.extend(manager.machine.peers());
            });
            departed.retain(|&peer| !agent.watch(peer));
        }
        let mut has_more = true;
        while std::mem::take(&mut has_more) {
            locked(&mut |manager, now| has_more = manager.take_messages(now));
        }
        let mut next_look = None;
        locked(&mut |manager, now| {
            departed.iter().for_each(|&peer| manager.machine.handle_departure(now, peer));
            manager.machine.handle_timeout(now);
            manager.dispatch_waiting(now);
            manager.mind_qp1();
            manager.sort_held(now);
            manager.flush();
            manager.silence.check(now);
            manager.released.prune(&manager.machine);
            next_look = manager.due();
            manager.next_look = next_look;
        });
        agent.sleep(next_look.map(|due| due.saturating_duration_since(Instant::now())));
    }
}

impl Manager {
    fn start() -> Result<Self, Error> {
        let mut devices: Vec<_> = Device::list()?.into_iter().map(|it| (it, None)).collect();
        let (first, context) = devices.first_mut().ok_or(Errno::NODEV)?;
        let agent = Arc::new(Agent::new(Arc::clone(context.insert(Arc::new(first.open()?))))?);
        let mut ports = agent.context.ports(agent.number())?;
        let uplink = agent.context.adapter().uplink;
        let gateway = uplink.map(|uplink| Gateway::new(uplink, &mut ports)).transpose()?;
        let seed = id_prefix(agent.number())
            | softverbs_os::random() as CommId >> (CommId::BITS - ID_BITS);
        if gateway.is_some() {
            fork::at_exit(take_leave_at_exit);
        }
        let its_agent = agent.clone();
        thread::spawn("softverbs-cm", move || serve(&its_agent))
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::AGAIN))?;
        let [_, namespace @ ..] = host::network_namespace().to_be_bytes();
        let mut manager = Self {
            agent,
            devices,
            machine: Machine::new(seed).varying(ID_BITS),
            gateway,
            ports,
            outbox: outgoing::Outbox::default(),
            silence: explain::Silence::default(),
            endpoints: BTreeMap::new(),
            by_connection: BTreeMap::new(),
            listeners: BTreeMap::new(),
            namespace,
            last_ephemeral: softverbs_os::random() as u16,
            sent: 0,
            released: watched::Released::default(),
            next_look: None,
        };
        manager.mind_qp1();
        Ok(manager)
    }

    /// When there is next something to do unasked.
    fn due(&self) -> Option<Instant> {
        let gateway = self.gateway.as_ref().and_then(Gateway::next_look);
        let dues =
            [self.machine.poll_timeout(), self.outbox.next_look(), self.silence.due(), gateway];
        dues.into_iter().flatten().min()
    }

    /// Handles some of the messages that have arrived, and says whether there may be more.
    fn take_messages(&mut self, now: Instant) -> bool {
        let Some(messages) = self.agent.receive() else { return false };
        for &Arrival { sender, ref message, is_unsorted, sent_at } in &messages {
            let overtaken = sent_at.and_then(|at| self.overtaken_disconnect(message, at));
            match sender {
                Peer::Host(host) if is_unsorted => self.sort(now, host, message),
                _ => self.machine.handle_message(now, sender, message),
            }
            if let Some(connection) = overtaken {
                self.machine.disconnect(now, connection);
            }
            self.flush();
            self.watch(sender);
        }
        true
    }

    /// Handles the messages that a kernel would have handled by now, in case the thread is late.
    fn catch_up(&mut self) {
        let _ = (0..MOST_BATCHES).all(|_| self.take_messages(Instant::now()));
        // The thread tells the adapter that polling is over.
        self.agent.wake();
    }

    fn flush(&mut self) {
        while let Some((connection, event)) = self.machine.poll_event() {
            self.report(connection, event);
        }
        while let Some((peer, message)) = self.machine.poll_transmit() {
            if self.lets_pass(peer, &message) {
                self.agent.send(peer, &message, &mut self.sent);
            }
        }
    }

    /// Makes sure that the peer's end is noticed, even if that is past.
    fn watch(&self, peer: Peer) {
        if !self.agent.watch(peer) {
            self.agent.note_departure();
        }
    }

    pub fn add(&mut self, endpoint: Endpoint) {
        self.endpoints.insert(endpoint.ledger.key, endpoint);
    }

    pub fn endpoint(&mut self, key: Key) -> Result<&mut Endpoint, Error> {
        let endpoint = self.endpoint_even_if_removed(key)?;
        if endpoint.is_removed { Err(Errno::NODEV.into()) } else { Ok(endpoint) }
    }

    pub fn endpoint_even_if_removed(&mut self, key: Key) -> Result<&mut Endpoint, Error> {
        self.endpoints.get_mut(&key).ok_or(Error::ChannelDestroyed)
    }

    /// Returns the id's unread events, to be dropped outside the lock.
    pub fn remove(&mut self, key: Key) -> Vec<Event> {
        self.stand_down(key);
        let Some(endpoint) = self.endpoints.remove(&key) else { return Vec::new() };
        if let Phase::Engaged(connection) = endpoint.phase {
            self.by_connection.remove(&connection);
            self.released.add(connection, endpoint.addresses);
            self.machine.release(Instant::now(), connection);
        }
        endpoint.channel.withdraw(key, |_| true)
    }

    /// Removes each id of the channel, the oldest first.
    pub fn remove_all_on(&mut self, channel: &Channel) -> Vec<Event> {
        let ids = self.endpoints.iter().filter(|(_, endpoint)| endpoint.channel.is(channel));
        let keys: Vec<_> = ids.map(|(&key, _)| key).collect();
        keys.into_iter().flat_map(|key| self.remove(key)).collect()
    }

    /// Frees the id's port, and stops waiting for an answer to it.
    fn stand_down(&mut self, key: Key) {
        let Some(endpoint) = self.endpoints.get_mut(&key) else { return };
        if endpoint.is_asking() {
            self.silence.end();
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
    pub fn migrate(&mut self, key: Key, channel: &Channel) -> Result<(), Error> {
        let endpoint = self.endpoint_even_if_removed(key)?;
        let old = std::mem::replace(&mut endpoint.channel, channel.clone());
        let mut requests = Vec::new();
        for event in old.withdraw(key, |_| true) {
            requests.extend(event.request.as_ref().map(|id| id.ledger.key));
            channel.raise(&endpoint.ledger, event);
        }
        requests.into_iter().try_for_each(|request| self.migrate(request, channel))
    }
}
