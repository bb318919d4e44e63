//! What a kernel's connection manager does for processes that have none, or have been killed.
//!
//! Every process and launcher that shares an address's port takes part. It tells other hosts that the
//! connections of a killed process are over, and turns requests away while nobody could listen.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use softverbs_os::Errno;
use softverbs_os::fabric::{Fabric, FinalMessages, PortWatch, SharedPort};
use softverbs_os::poller::Poller;
use softverbs_proto::ids::Gid;
use softverbs_wire::cm::{Message, answer_without_listener};
use softverbs_wire::mad::{GSI_QKEY, Mad, QP1};
use softverbs_wire::packet::{Headers, Service};

/// A process that ends closes its sockets and drops its locks in no fixed order. So the files are
/// looked at again after waits that grow from the first to the last of these.
const FIRST_WAIT: Duration = Duration::from_millis(2);
const LAST_WAIT: Duration = Duration::from_secs(1);
/// The answers go to whoever has QP1, so each message is repeated without regard to them.
const ROUNDS: usize = 4;
const BETWEEN_ROUNDS: Duration = Duration::from_millis(10);
/// Thousands of messages at once would overflow the peer's socket.
const BURST: usize = 32;
const BETWEEN_BURSTS: Duration = Duration::from_millis(1);

/// The answer to a packet for QP1, unless some process of the address has an agent to give one.
pub fn answer(fabric: &Fabric, address: IpAddr, headers: &Headers, payload: &[u8]) -> Option<Mad> {
    let is_management =
        (headers.service, headers.bth.dest_qpn, headers.deth.qkey) == (Service::Ud, QP1, GSI_QKEY);
    let message = Message::parse(payload.try_into().ok().filter(|_| is_management)?).ok()?;
    Some(answer_without_listener(&message).filter(|_| !fabric.has_agent(address))?.encode())
}

/// The final messages of processes that have ended, on their way out.
#[derive(Default)]
pub struct Disconnects {
    /// They stay until all is sent, in case this process is killed too.
    files: Vec<FinalMessages>,
    /// `None` stands for the pause between two rounds.
    queue: VecDeque<Option<(Gid, Mad)>>,
    due: Option<Instant>,
}

impl Disconnects {
    pub fn collect(&mut self, fabric: &Fabric, address: IpAddr, now: Instant) {
        for file in fabric.abandoned_messages(address) {
            let messages = file.read();
            for round in (0..ROUNDS).filter(|_| !messages.is_empty()) {
                self.queue.extend((round > 0).then_some(None));
                self.queue.extend(messages.iter().copied().map(Some));
            }
            self.files.push(file);
            self.due.get_or_insert(now);
        }
    }

    /// Sends what is due, and returns when more will be.
    pub fn send(
        &mut self,
        fabric: &Fabric,
        now: Instant,
        send: impl Fn(Gid, &Mad),
    ) -> Option<Instant> {
        if self.due? <= now {
            let burst = (0..BURST).map_while(|_| self.queue.pop_front()?);
            let is_full = burst.map(|(host, mad)| send(host, &mad)).count() == BURST;
            self.due = Some(now + if is_full { BETWEEN_BURSTS } else { BETWEEN_ROUNDS });
            if self.queue.is_empty() {
                self.files.drain(..).for_each(|file| file.remove(fabric.dir()));
                self.due = None;
            }
        }
        self.due
    }
}

pub struct Standby {
    pub watch: PortWatch,
    /// When to look for processes that have ended, and the wait after that.
    look: Option<(Instant, Duration)>,
    has_seen_an_end: bool,
    pub disconnects: Disconnects,
}

impl Standby {
    /// Call [`Self::handle_sockets`] whenever the poller gives `token`.
    pub fn new(port: &SharedPort, poller: &Poller, token: u64) -> Result<Self, Errno> {
        Ok(Self {
            watch: PortWatch::new(port, poller, token)?,
            look: Some((Instant::now(), FIRST_WAIT)),
            has_seen_an_end: false,
            disconnects: Disconnects::default(),
        })
    }

    pub fn handle_sockets(&mut self, port: &SharedPort, poller: &Poller) {
        if self.watch.handle_sockets(port, poller) {
            (self.look, self.has_seen_an_end) = (Some((Instant::now(), FIRST_WAIT)), true);
        }
    }

    /// Does what is due, and returns how long the caller may sleep.
    pub fn work(
        &mut self,
        fabric: &Fabric,
        port: &SharedPort,
        poller: &Poller,
        send: impl Fn(Gid, &Mad),
    ) -> Option<Duration> {
        let now = Instant::now();
        if let Some((_, wait)) = self.look.take_if(|(due, _)| *due <= now) {
            let is_done = self.watch.follow(fabric.dir(), port, poller);
            self.disconnects.collect(fabric, port.socket.address().ip(), now);
            let is_wanted = wait < LAST_WAIT && self.has_seen_an_end || !is_done;
            self.look = is_wanted.then(|| (now + wait, LAST_WAIT.min(4 * wait)));
        }
        let dues = [self.look.map(|(due, _)| due), self.disconnects.send(fabric, now, send)];
        dues.into_iter().flatten().min().map(|due| due.saturating_duration_since(now))
    }
}
