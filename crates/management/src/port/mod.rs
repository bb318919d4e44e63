//! An open management port: what Linux's `umad` device does for a program.
//!
//! A request to one of the subnet's own agents is answered before [`MadPort::send`] returns. The
//! port's thread receives what other programs send, and handles timeouts.

mod exchange;
mod rmpp;
mod shared;
mod thread;

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;

use softverbs_os::Errno;
use softverbs_os::poller::Poller;
use softverbs_os::readiness::Readiness;
use softverbs_os::sync::Lock;
use softverbs_proto::ids::Pkey;
pub use softverbs_subnet::Packet;
use softverbs_subnet::Port;
use softverbs_subnet::mad::{self, CLASS, class};

use self::exchange::{Agent, Exchange};
pub use self::exchange::{Message, RetryPolicy};
use self::shared::Shared;
use crate::live::Publisher;
use crate::post::{MAX_AGENTS, socket_name};
use crate::{Outages, Registration, Site};

pub struct MadPort {
    shared: Arc<Shared>,
    thread: Lock<Option<JoinHandle<()>>>,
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
        let publisher = Publisher::new(&site.fabric, &site.settings, Some(&site))?;
        let shared = Arc::new(Shared {
            publisher,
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

    /// The entry of that table under which a MAD with this key arrives. hfi1 tells its programs which
    /// of the two management keys it had.
    pub fn pkey_index(&self, pkey: Pkey) -> u16 {
        let is_exact = self.shared.site.subnet().is_omni_path();
        let same = self.end().pkeys().position(|own| own == pkey).filter(|_| is_exact);
        same.or_else(|| self.end().pkeys().position(|own| own.admits(pkey))).unwrap_or(0) as u16
    }

    /// Gives the new agent's index.
    pub fn register(&self, what: Registration) -> Result<u32, Errno> {
        let shared = &self.shared;
        let exchange = &mut shared.exchange.lock();
        let index = exchange.free_index().ok_or(Errno::NOMEM)?;
        let list = || shared.site.registry.list(shared.end, shared.first_agent + index, what);
        let listing = (what.methods != 0).then(list).transpose()?;
        exchange.add(index, Agent { what, _listing: listing });
        // It may have traps to repeat now.
        shared.poller.wake();
        Ok(index)
    }

    pub fn unregister(&self, agent: u32) -> Result<(), Errno> {
        self.shared.with_exchange(|exchange| exchange.remove(agent))
    }

    /// With `retry_policy`, a response or the timeout comes back as a message.
    pub fn send(
        &self,
        agent: u32,
        packet: Packet,
        dest_qpn: u32,
        retry_policy: Option<RetryPolicy>,
    ) -> Result<(), Errno> {
        let shared = &self.shared;
        let is_opa = shared.is_opa(&packet.mad);
        let prepare =
            |it: &mut Exchange| it.prepare(shared.first_agent, agent, packet, retry_policy, is_opa);
        let Some(packet) = shared.with_exchange(prepare)? else { return Ok(()) };
        let transaction = mad::TRANSACTION.get(&packet.mad);
        if dest_qpn == 1 || class::is_subnet_management(packet.mad[CLASS]) {
            shared.transmit(packet);
        } else {
            let reason = format!("it was sent to QP {dest_qpn}, but its class is served by QP 1");
            shared.exchange.lock().give_up_retries(transaction, reason);
        }
        if retry_policy.is_some() && shared.exchange.lock().start_timer(transaction) {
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

    /// Removes its socket and shows what it has changed, for a process that exits without closing it.
    pub fn unlink(&self) {
        self.shared.publisher.finish(Some(&self.shared.site));
        self.shared.site.fabric.remove(&socket_name(self.shared.first_agent));
    }
}

impl Drop for MadPort {
    fn drop(&mut self) {
        self.close();
    }
}
