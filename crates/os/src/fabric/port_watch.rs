//! How the processes that share a UDP port notice that one of them has ended.
//!
//! Each stays connected to the door of the lowest other slot, and the kernel closes a connection
//! when either end's process does. Whoever sees that calls the lowest slot again. So the connections
//! always join all of the processes, and some survivor sees each end without a timer.

use rustix::io::Errno;

use super::shared_port::{GIVE_WAY, SharedPort};
use crate::dirs::PrivateDir;
use crate::poller::Poller;
use crate::socket::{Connection, Received};

pub struct PortWatch {
    token: u64,
    accepted: Vec<Connection>,
    /// With the slot that it leads to.
    called: Option<(usize, Connection)>,
    /// The slots of the other processes, when the packets were last rerouted.
    known: Option<Vec<usize>>,
    /// Another fabric has asked for the port.
    pub is_wanted_elsewhere: bool,
}

impl PortWatch {
    /// Call [`Self::handle_sockets`] whenever the poller gives `token`.
    pub fn new(port: &SharedPort, poller: &Poller, token: u64) -> Result<Self, Errno> {
        poller.watch(port.door(), token)?;
        Ok(Self {
            token,
            accepted: Vec::new(),
            called: None,
            known: None,
            is_wanted_elsewhere: false,
        })
    }

    /// Lets the processes join that wait to share the port. Returns whether any may have ended.
    pub fn handle_sockets(&mut self, port: &SharedPort, poller: &Poller) -> bool {
        while let Some(connection) = port.welcome() {
            let _ = poller.watch(&connection, self.token);
            self.accepted.push(connection);
        }
        let mut is_open = |connection: &Connection| loop {
            match connection.receive() {
                Received::Message(word, _) => self.is_wanted_elsewhere |= word == GIVE_WAY,
                Received::Nothing => return true,
                Received::Closed => return false,
            }
        };
        let count = self.accepted.len();
        self.accepted.retain(&mut is_open);
        let has_lost = self.called.take_if(|(_, called)| !is_open(called)).is_some()
            || self.accepted.len() < count;
        // The same slots may be taken as before, by other processes.
        self.known.take_if(|_| has_lost);
        has_lost
    }

    /// Adjusts the connections and the routes of packets to the processes that there are now.
    /// False if it has to be called again.
    pub fn follow(&mut self, dir: &PrivateDir, port: &SharedPort, poller: &Poller) -> bool {
        let (others, present) = (port.others(), self.called.as_ref().map(|&(slot, _)| slot));
        let mut lower = others.iter().copied().take_while(|&slot| Some(slot) != present);
        if let Some(called) = lower.find_map(|slot| Some((slot, port.call(dir, slot).ok()?))) {
            let _ = poller.watch(&called.1, self.token);
            self.called = Some(called);
        }
        let is_routed = self.known.as_ref() == Some(&others) || port.reroute();
        self.known = is_routed.then_some(others);
        is_routed
    }
}
