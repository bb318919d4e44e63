//! A port's thread. It has no timeout while nothing is outstanding, unless it serves a manager.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use softverbs_os::Errno;
use softverbs_os::socket::{Connection, Listener, Received};
use softverbs_subnet::repeat_traps;

use super::exchange::Overdue;
use super::shared::Shared;
use crate::post;

/// Nodes have no thread of their own, so the manager's repeats their traps.
const TRAP_INTERVAL: Duration = Duration::from_secs(1);

struct Thread {
    port: Arc<Shared>,
    listener: Listener,
    /// Connections whose one message is yet to come.
    connections: Vec<Connection>,
    traps_due: Instant,
    last_reason: String,
}

pub(super) fn start(port: Arc<Shared>, listener: Listener) -> Result<JoinHandle<()>, Errno> {
    port.poller.watch(&listener, 0)?;
    let (connections, last_reason) = Default::default();
    let thread = Thread { port, listener, connections, traps_due: Instant::now(), last_reason };
    softverbs_os::thread::spawn("softverbs-mad", move || thread.run())
        .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::AGAIN))
}

impl Thread {
    fn run(mut self) {
        while !self.port.closing.load(Ordering::Acquire) {
            self.receive_messages();
            let timeout = self.handle_timeouts();
            let update = self.port.publisher.update_if_due(Some(&self.port.site), Instant::now());
            let due = timeout.into_iter().chain(update).min();
            self.port
                .poller
                .wait(due.map(|due| due.saturating_duration_since(Instant::now())), drop);
        }
    }

    fn receive_messages(&mut self) {
        let port = &self.port;
        let is_waiting = |connection: &Connection| match connection.receive() {
            Received::Message(word, [fd, _]) => {
                if let Some((end, agent, packet)) = fd.and_then(|fd| post::unwrap(word, fd)) {
                    port.accept(end, agent, packet);
                }
                false
            }
            Received::Nothing => true,
            Received::Closed => false,
        };
        self.connections.retain(is_waiting);
        while let Ok(Some(connection)) = self.listener.accept() {
            if is_waiting(&connection) && port.poller.watch(&connection, 0).is_ok() {
                self.connections.push(connection);
            }
        }
    }

    /// Returns the time of the next timeout.
    fn handle_timeouts(&mut self) -> Option<Instant> {
        let (port, now) = (&self.port, Instant::now());
        let mut retries = Vec::new();
        // A timeout is explained before the program gets it, because the program may then exit.
        port.with_exchange(|exchange| {
            for overdue in exchange.overdue(now) {
                match overdue {
                    Overdue::Retry(packet) => retries.push(packet),
                    Overdue::Failed(packet, Some(reason)) if reason != self.last_reason => {
                        port.explain(packet.lid, &reason);
                        self.last_reason = reason;
                    }
                    Overdue::Failed(..) => {}
                }
            }
        });
        retries.into_iter().for_each(|packet| port.transmit(packet));
        let takes_traps = port.exchange.lock().takes_traps();
        if takes_traps && self.traps_due <= now {
            self.traps_due = now + TRAP_INTERVAL;
            port.site.change(repeat_traps);
        }
        port.exchange
            .lock()
            .next_due()
            .into_iter()
            .chain(takes_traps.then_some(self.traps_due))
            .min()
    }
}
