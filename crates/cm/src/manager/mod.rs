//! The process's ids and its state machine, and the thread that serves them.

mod adapters;
mod binding;
mod calls;
mod explain;
mod gateway;
mod incoming;
mod listing;
mod outbox;
mod outgoing;
mod receive;
mod relay;
mod released;
mod resolution;
mod state;
mod transmit;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use adapters::handle_adapter_failures;
use softverbs_device::Device;
use softverbs_device::status::{ListedId, list_cm_ids_with};
use softverbs_os::fork::{self, ProcessLocal};
use softverbs_os::sync::Lock;
use softverbs_os::{Errno, cancellation, host, thread};
use softverbs_proto::profile::Features;
use softverbs_wire::cm::{CommId, Machine};

use crate::Error;
use crate::agent::Agent;
pub use adapters::open_context;
pub use binding::{bind, listen};
pub use calls::{
    accept, connect, disconnect, establish, expects_event, notify_established, reject, transition,
};
use explain::ConnectWatchdog;
pub use explain::report_endless_disconnect;
use gateway::{Gateway, ID_BITS, id_prefix};
use outbox::Outbox;
use outgoing::dispatch_waiting;
use receive::take_messages;
use relay::{disconnect_other_hosts, ensure_qp1_owner, relay_held};
use released::Released;
pub use resolution::resolve_address;
pub use state::Manager;
use transmit::flush;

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
            vacant => vacant.insert(start()?),
        };
        let outcome = call(manager);
        flush(manager);
        let due = manager.due();
        if due.is_some_and(|due| manager.next_deadline.is_none_or(|deadline| due < deadline)) {
            manager.next_deadline = due;
            manager.agent.wake();
        }
        outcome
    })
}

extern "C" fn disconnect_at_exit() {
    // The thread lets go in a moment. This one never will, if it exits from a signal handler.
    let mut backoff = thread::Backoff::default();
    let shared = (0..500).find_map(|_| {
        backoff.pause();
        shared().try_lock()
    });
    if let Some(mut shared) = shared {
        cancellation::postponed(|| shared.iter_mut().for_each(disconnect_other_hosts));
    }
}

/// The thread, which lasts as long as the process.
fn serve(agent: &Agent) {
    let locked = |work: &mut dyn FnMut(&mut Manager, Instant)| {
        if let Some(manager) = &mut *shared().lock() {
            work(manager, Instant::now());
            flush(manager);
        }
    };
    loop {
        // Exited peers are listed first and handled last, so their final messages are still read.
        let mut departed = Vec::new();
        if agent.saw_departure() {
            locked(&mut |manager, _| {
                handle_adapter_failures(manager);
                let fabric = manager.agent.context.fabric();
                manager.endpoints.values_mut().for_each(|it| it.report_lost_groups(fabric));
                departed.extend(manager.machine.peers());
            });
            departed.retain(|&peer| !agent.watch(peer));
        }
        let mut has_more = true;
        while std::mem::take(&mut has_more) {
            locked(&mut |manager, now| has_more = take_messages(manager, now));
        }
        let mut next_deadline = None;
        locked(&mut |manager, now| {
            departed.iter().for_each(|&peer| manager.machine.handle_departure(now, peer));
            manager.machine.handle_timeout(now);
            dispatch_waiting(manager, now);
            ensure_qp1_owner(manager);
            relay_held(manager, now);
            flush(manager);
            manager.watchdog.check(now);
            manager.released.prune(&manager.machine);
            next_deadline = manager.due();
            manager.next_deadline = next_deadline;
        });
        agent.sleep(next_deadline.map(|due| due.saturating_duration_since(Instant::now())));
    }
}

/// `None` while another thread has the lock.
fn list_ids() -> Option<Vec<ListedId>> {
    Some(shared().try_lock()?.as_ref().map(listing::list).unwrap_or_default())
}

fn start() -> Result<Manager, Error> {
    list_cm_ids_with(list_ids);
    let mut devices: Vec<_> = Device::list()?.into_iter().map(|it| (it, None)).collect();
    let usual = devices.iter().flat_map(|(device, _)| device.ports().iter().copied());
    let usual = usual.filter(|port| port.profile.has(Features::CONNECTION_MANAGER));
    // An address belongs to a port that has a cable, if there is any.
    let usual = usual.min_by_key(|port| !port.profile.port.is_up).ok_or(match devices.first() {
        Some(_) => {
            let why = "librdmacm does not work on this model of adapter";
            Error::Address(Errno::NODEV, why.into())
        }
        None => Errno::NODEV.into(),
    })?;
    let (device, context) = adapters::device_of(&mut devices, usual)?;
    let agent = Arc::new(Agent::new(Arc::clone(context.insert(Arc::new(device.open()?))), usual)?);
    let mut ports = agent.context.fabric().ports(agent.number())?;
    let uplink = agent.adapter.uplink;
    let gateway = uplink
        .map(|uplink| Gateway::new(agent.context.fabric(), uplink, &mut ports))
        .transpose()?;
    let seed =
        id_prefix(agent.number()) | softverbs_os::random() as CommId >> (CommId::BITS - ID_BITS);
    let mut machine = Machine::new(seed).varying(ID_BITS);
    if gateway.is_some() {
        machine.track_final_messages();
        fork::at_exit(disconnect_at_exit);
    }
    let its_agent = agent.clone();
    thread::spawn("softverbs-cm", move || serve(&its_agent))
        .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::AGAIN))?;
    let [_, namespace @ ..] = host::network_namespace().to_be_bytes();
    let mut manager = Manager {
        agent,
        devices,
        machine,
        gateway,
        ports,
        outbox: Outbox::default(),
        watchdog: ConnectWatchdog::default(),
        endpoints: BTreeMap::new(),
        by_connection: BTreeMap::new(),
        listeners: BTreeMap::new(),
        namespace,
        last_ephemeral: softverbs_os::random() as u16,
        sent: 0,
        released: Released::default(),
        next_deadline: None,
    };
    ensure_qp1_owner(&mut manager);
    Ok(manager)
}
