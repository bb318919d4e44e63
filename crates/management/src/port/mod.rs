//! An open management port: what Linux's `umad` device does for a program.
//!
//! A request to one of the subnet's own agents is answered before [`MadPort::send`] returns. The
//! port's thread takes what other programs send, and sees to timeouts.

mod exchange;
mod rmpp;
mod thread;

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use softverbs_os::Errno;
use softverbs_os::fabric::Hold;
use softverbs_os::poller::Poller;
use softverbs_os::readiness::Readiness;
use softverbs_os::sync::Lock;
use softverbs_proto::ids::Lid;
pub use softverbs_subnet::Packet;
use softverbs_subnet::mad::{self, ATTRIBUTE, CLASS, METHOD, Status, class, method};
use softverbs_subnet::{Cause, Port};

use self::exchange::{Agent, Exchange};
pub use self::exchange::{Message, Patience};
use crate::post::{MAX_AGENTS, socket_name};
use crate::site::now;
use crate::{Outages, Registration, Site};

/// Locked by whoever is changing the administrator's tables.
const ADMINISTRATOR: u64 = 1 << 41;

pub struct MadPort {
    shared: Arc<Shared>,
    thread: Lock<Option<JoinHandle<()>>>,
}

struct Shared {
    site: Arc<Site>,
    end: u16,
    outages: Outages,
    /// The number of its agent 0.
    first_agent: u32,
    exchange: Lock<Exchange>,
    readiness: Readiness,
    poller: Poller,
    closing: AtomicBool,
}

impl MadPort {
    pub fn open(site: Arc<Site>, end: u16, outages: Outages) -> Result<Self, Errno> {
        let (first_agent, listener) = loop {
            let first_agent = softverbs_os::random() as u32 / MAX_AGENTS * MAX_AGENTS;
            match site.fabric.listen(&socket_name(first_agent)) {
                Err(Errno::ADDRINUSE) => {}
                listener => break (first_agent, listener?),
            }
        };
        let (readiness, poller) = (Readiness::new()?, Poller::new()?);
        let (exchange, closing) = Default::default();
        let shared = Arc::new(Shared {
            site,
            end,
            outages,
            first_agent,
            exchange,
            readiness,
            poller,
            closing,
        });
        let thread = thread::start(shared.clone(), listener)?;
        Ok(Self { shared, thread: Lock::new(Some(thread)) })
    }

    /// Readable while a message waits.
    pub fn descriptor(&self) -> RawFd {
        self.shared.readiness.number()
    }

    /// The end port, for its P_Key table.
    pub fn end(&self) -> Port<'_> {
        self.shared.port()
    }

    /// Gives the new agent's index.
    pub fn register(&self, what: Registration) -> Result<u32, Errno> {
        let shared = &self.shared;
        let exchange = &mut shared.exchange.lock();
        let index = exchange.vacancy().ok_or(Errno::NOMEM)?;
        let list = || shared.site.list(shared.end, shared.first_agent + index, what);
        let listing = (what.methods != 0).then(list).transpose()?;
        exchange.add(index, Agent { what, _listing: listing });
        // It may have traps to repeat now.
        shared.poller.wake();
        Ok(index)
    }

    pub fn unregister(&self, agent: u32) -> Result<(), Errno> {
        self.shared.with_exchange(|exchange| exchange.remove(agent))
    }

    /// With `patience`, a response or the timeout comes back as a message.
    pub fn send(
        &self,
        agent: u32,
        packet: Packet,
        dest_qpn: u32,
        patience: Option<Patience>,
    ) -> Result<(), Errno> {
        let shared = &self.shared;
        let prepare = |it: &mut Exchange| it.prepare(shared.first_agent, agent, packet, patience);
        let Some(packet) = shared.with_exchange(prepare)? else { return Ok(()) };
        let transaction = mad::TRANSACTION.get(&packet.mad);
        if dest_qpn == 1 || class::is_subnet_management(packet.mad[CLASS]) {
            shared.transmit(packet);
        } else {
            let reason = format!("it was sent to QP {dest_qpn}, but its class is served by QP 1");
            shared.exchange.lock().give_up_retries(transaction, reason);
        }
        if patience.is_some() && shared.exchange.lock().start_timer(transaction) {
            shared.poller.wake();
        }
        Ok(())
    }

    /// Shows `take` the oldest message, and removes that if it says so. `None` if none waits.
    pub fn receive<T>(&self, take: impl FnOnce(&Message) -> (bool, T)) -> Option<T> {
        self.shared.with_exchange(|exchange| {
            let (is_taken, outcome) = take(exchange.messages.front()?);
            is_taken.then(|| exchange.messages.pop_front());
            Some(outcome)
        })
    }

    /// Ends its agents, and wakes whoever waits for it.
    pub fn close(&self) {
        let Some(thread) = self.thread.lock().take() else { return };
        self.shared.closing.store(true, Ordering::Release);
        self.shared.poller.wake();
        let _ = thread.join();
        self.unlink();
        *self.shared.exchange.lock() = Exchange::default();
        self.shared.readiness.set(true);
    }

    /// Removes its socket, for a process that exits without closing it.
    pub fn unlink(&self) {
        self.shared.site.fabric.remove(&socket_name(self.shared.first_agent));
    }
}

impl Drop for MadPort {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    fn port(&self) -> Port<'_> {
        self.site.subnet().end(self.end)
    }

    /// Keeps the descriptor in step with the queue.
    fn with_exchange<T>(&self, action: impl FnOnce(&mut Exchange) -> T) -> T {
        let exchange = &mut self.exchange.lock();
        let was_empty = exchange.messages.is_empty();
        let outcome = action(exchange);
        if exchange.messages.is_empty() != was_empty {
            self.readiness.set(was_empty);
        }
        outcome
    }

    fn transmit(&self, mut packet: Packet) {
        let (site, transaction) = (&self.site, mad::TRANSACTION.get(&packet.mad));
        if depends_on_managers(&packet.mad) {
            site.reap_managers();
        }
        let is_query =
            matches!(packet.mad[METHOD], method::GET | method::GET_TABLE | method::GET_MULTI);
        let is_update = packet.mad[CLASS] == class::ADMINISTRATION && !is_query;
        let _turn = match is_update && site.subnet().built_in_manager().is_some() {
            // Without its turn the request is lost, and its sender tries again.
            true => match self.take_turn() {
                None => return,
                turn => turn,
            },
            false => None,
        };
        let outages = self.outages.ports();
        let mut from = site.subnet().with_outages(&outages).end(self.end);
        loop {
            let to = match site.change(|_, changes| from.send(&mut packet, now(), changes)) {
                Ok(to) => to,
                Err(stop) if stop.cause == Cause::Malformed => return,
                Err(stop) => return self.exchange.lock().blame(transaction, stop.to_string()),
            };
            if mad::BASE_VERSION.get(&packet.mad) != 1 && !mad::is_response(&packet.mad) {
                let reason = "Linux drops a MAD whose base version is not 1".into();
                return self.exchange.lock().blame(transaction, reason);
            }
            match site.addressee(to, &packet) {
                Some(agent) if agent / MAX_AGENTS == self.first_agent / MAX_AGENTS => {
                    return self.accept(to.id().unwrap_or(0), agent, packet);
                }
                Some(agent) => return site.post(agent, to, &packet),
                // As the kernel there would, say that nobody serves it.
                None if matches!(packet.mad[METHOD], method::GET | method::SET) => {
                    packet.turn_around(to);
                    Status::UNSUPPORTED.write(&mut packet.mad);
                    from = to;
                }
                None => return,
            }
        }
    }

    /// Only a process that is stopped in mid-call keeps the turn for long.
    fn take_turn(&self) -> Option<impl Sized> {
        let (file, start) = (self.site.locks().ok()?, Instant::now());
        while !file.try_hold(ADMINISTRATOR, Hold::Exclusive).ok()? {
            if start.elapsed() > Duration::from_millis(100) {
                return None;
            }
            softverbs_os::thread::sleep(Duration::from_micros(100));
        }
        Some(file)
    }

    fn accept(&self, end: u16, agent: u32, packet: Packet) {
        if end == self.end {
            self.with_exchange(|exchange| exchange.accept(agent % MAX_AGENTS, packet));
        }
    }

    fn explain(&self, Lid(lid): Lid, reason: &str) {
        let whom =
            if lid == u16::MAX { "by directed route".into() } else { format!("to LID {lid}") };
        if !self.site.settings.quiet {
            softverbs_os::say(format_args!("a MAD {whom} got no answer: {reason}"));
        }
    }
}

/// Whether the outcome could differ if a manager has ended. Finding out costs a system call.
fn depends_on_managers(mad: &[u8]) -> bool {
    const PORT_INFO: u64 = 0x15;
    const SM_INFO: u64 = 0x20;
    mad[CLASS] == class::ADMINISTRATION || matches!(ATTRIBUTE.get(mad), PORT_INFO | SM_INFO)
}
