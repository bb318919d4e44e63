//! The connections that DC and SRD initiators on other hosts have with this process's QPs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use softverbs_engine::packets::Connection;
use softverbs_os::udp::Marks;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_shm::qp::QpRecord;

/// A connection is kept until its place is needed, so that a late duplicate is still known as one.
const MOST_CONNECTIONS: usize = 1 << 14;
/// A flood must not cost a search of the table for each packet.
const BETWEEN_SEARCHES: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ends {
    pub host: Gid,
    pub initiator: Qpn,
    pub target: Qpn,
}

pub struct Entry {
    pub connection: Connection,
    /// Those of its responses.
    pub marks: Marks,
    /// The target's, when the connection was opened. `None` if there was no such QP.
    pub life: Option<u32>,
    /// On DC, what the initiator's own record would hold.
    pub initiator: Option<Box<QpRecord>>,
}

impl Entry {
    /// The receive that a DC send has begun to fill.
    pub fn receive(&self) -> Option<u32> {
        self.initiator.as_ref()?.receive()
    }
}

#[derive(Default)]
pub struct ConnectionTable {
    pub entries: BTreeMap<Ends, Entry>,
    /// No connection that has a receive expires before this.
    pub next_expiry: Option<Instant>,
    next_search: Option<Instant>,
}

impl ConnectionTable {
    /// Whether a new initiator can have a connection. If not, it tries again as after a loss.
    pub fn has_room(&mut self, now: Instant) -> bool {
        if self.entries.len() >= MOST_CONNECTIONS && self.next_search.is_none_or(|at| at <= now) {
            self.entries.retain(|_, it| it.connection.expiry() > now || it.receive().is_some());
            self.next_search = Some(now + BETWEEN_SEARCHES);
        }
        self.entries.len() < MOST_CONNECTIONS
    }
}
