//! The state that a port's callers and its thread share, and the sending of a MAD.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use softverbs_os::fabric::Hold;
use softverbs_os::poller::Poller;
use softverbs_os::readiness::Readiness;
use softverbs_os::sync::Lock;
use softverbs_proto::ids::Lid;
use softverbs_subnet::mad::{self, ATTRIBUTE, CLASS, METHOD, Status, class, method};
use softverbs_subnet::{Cause, Packet, Port, transit};

use super::exchange::Exchange;
use crate::live::Publisher;
use crate::post::{MAX_AGENTS, post};
use crate::site::now;
use crate::{Outages, Site};

/// Locked by whoever is changing the administrator's tables.
const ADMINISTRATOR: u64 = 1 << 41;

pub(super) struct Shared {
    pub site: Arc<Site>,
    pub end: u16,
    pub outages: Outages,
    pub publisher: Publisher,
    /// The number of its agent 0.
    pub first_agent: u32,
    pub exchange: Lock<Exchange>,
    pub readiness: Readiness,
    pub poller: Poller,
    pub closing: AtomicBool,
}

impl Shared {
    pub(super) fn port(&self) -> Port<'_> {
        self.site.subnet().end(self.end)
    }

    /// Whether it is one of Omni-Path's MADs, on a port that knows those.
    pub(super) fn is_opa(&self, mad: &[u8]) -> bool {
        mad::opa::is_opa(mad) && self.site.subnet().is_omni_path()
    }

    /// Keeps the descriptor in step with the queue.
    pub(super) fn with_exchange<T>(&self, action: impl FnOnce(&mut Exchange) -> T) -> T {
        let exchange = &mut self.exchange.lock();
        let was_empty = exchange.messages.is_empty();
        let outcome = action(exchange);
        if exchange.messages.is_empty() != was_empty {
            self.readiness.set(was_empty);
        }
        outcome
    }

    pub(super) fn transmit(&self, packet: Packet) {
        self.deliver(packet);
        // Every MAD moves some port's counters, and it may have changed a link.
        if self.publisher.note_change() {
            self.poller.wake();
        }
    }

    fn deliver(&self, mut packet: Packet) {
        let (site, transaction) = (&self.site, mad::TRANSACTION.get(&packet.mad));
        if depends_on_managers(&packet.mad) {
            site.reap_managers();
        }
        let is_query = matches!(
            packet.mad[METHOD],
            method::GET | method::GET_TABLE | method::GET_TRACE_TABLE | method::GET_MULTI
        );
        let is_update = packet.mad[CLASS] == class::ADMINISTRATION && !is_query;
        let _lock = match is_update && site.subnet().built_in_manager().is_some() {
            // Without the lock the request is lost, and its sender tries again.
            true => match self.lock_administrator() {
                None => return,
                lock => lock,
            },
            false => None,
        };
        let outages = self.outages.ports();
        let mut from = site.subnet().with_outages(&outages).end(self.end);
        loop {
            let to =
                match site.change(|_, changes| transit::send(from, &mut packet, now(), changes)) {
                    Ok(to) => to,
                    Err(stop) if stop.cause == Cause::Malformed => return,
                    Err(stop) => {
                        return self.exchange.lock().record_failure(transaction, stop.to_string());
                    }
                };
            let is_known = mad::BASE_VERSION.get(&packet.mad) == 1 || self.is_opa(&packet.mad);
            if !is_known && !mad::is_response(&packet.mad) {
                let reason = "Linux drops a MAD whose base version is not 1".into();
                return self.exchange.lock().record_failure(transaction, reason);
            }
            match site.registry.agent_for(to, &packet) {
                Some(agent) if agent / MAX_AGENTS == self.first_agent / MAX_AGENTS => {
                    return self.accept(to.id().unwrap_or(0), agent, packet);
                }
                Some(agent) => return post(&site.fabric, agent, to, &packet),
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

    /// Gives up after 100 ms. Only a process that is stopped in mid-call holds the lock so long.
    fn lock_administrator(&self) -> Option<impl Sized> {
        let (file, start) = (self.site.registry.locks().ok()?, Instant::now());
        while !file.try_hold(ADMINISTRATOR, Hold::Exclusive).ok()? {
            if start.elapsed() > Duration::from_millis(100) {
                return None;
            }
            softverbs_os::thread::sleep(Duration::from_micros(100));
        }
        Some(file)
    }

    pub(super) fn accept(&self, end: u16, agent: u32, packet: Packet) {
        if end == self.end {
            self.with_exchange(|exchange| exchange.accept(agent % MAX_AGENTS, packet));
        }
    }

    pub(super) fn explain(&self, Lid(lid): Lid, reason: &str) {
        let whom =
            if lid == u16::MAX { "by directed route".into() } else { format!("to LID {lid}") };
        if !self.site.settings.quiet {
            let run_dir = self.site.settings.run_dir.as_deref();
            softverbs_os::run::say(run_dir, format_args!("a MAD {whom} got no answer: {reason}"));
        }
    }
}

/// Whether the outcome could differ if a manager has ended. Finding out costs a system call.
fn depends_on_managers(mad: &[u8]) -> bool {
    const PORT_INFO: u64 = 0x15;
    const SM_INFO: u64 = 0x20;
    mad[CLASS] == class::ADMINISTRATION || matches!(ATTRIBUTE.get(mad), PORT_INFO | SM_INFO)
}
