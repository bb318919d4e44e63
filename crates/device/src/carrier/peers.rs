//! The peers that this process knows, and finding the one that owns a QP number.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::{ArcSwap, Guard};
use softverbs_os::Errno;
use softverbs_os::fabric::{BLOCK_BITS, MemberId};
use softverbs_os::poller::Poller;
use softverbs_os::socket::{Connection, Listener};
use softverbs_os::sync::Lock;
use softverbs_proto::ids::Qpn;
use softverbs_shm::segment::Segment;

use super::peer::Peer;
use crate::node::Node;

/// The listener's token with the poller. Connections have serial numbers.
pub(super) const LISTENER: u64 = 0;

/// Replaced as a whole, so that the data path reads it without a lock.
#[derive(Clone, Default)]
pub struct Roster {
    pub all: Vec<Arc<Peer>>,
    by_block: BTreeMap<u32, Arc<Peer>>,
}

impl Roster {
    pub fn member(&self, member: MemberId) -> Option<&Arc<Peer>> {
        self.all.iter().find(|peer| peer.member == member)
    }
}

/// A connection, and its peer once that has said who it is. Two processes that call each other at
/// the same moment have two.
#[derive(Clone)]
pub(super) struct Line {
    pub connection: Arc<Connection>,
    pub peer: Option<Arc<Peer>>,
}

/// Its lock also orders changes to the roster.
pub(super) struct Sockets {
    pub listener: Option<Listener>,
    pub lines: HashMap<u64, Line>,
}

pub struct Peers {
    roster: ArcSwap<Roster>,
    pub(super) sockets: Lock<Sockets>,
    /// A connection waits that we had no descriptor for.
    pub(super) behind: AtomicBool,
    complained: AtomicBool,
}

impl Peers {
    pub fn new(
        member: MemberId,
        listener: Listener,
        segment: &Arc<Segment>,
        poller: &Poller,
    ) -> Result<Self, Errno> {
        poller.watch(&listener, LISTENER)?;
        let this_process = Peer::new(member, None);
        this_process.introduce(segment.clone(), None);
        Ok(Self {
            roster: ArcSwap::from_pointee(Roster { all: vec![this_process], ..Roster::default() }),
            sockets: Lock::new(Sockets { listener: Some(listener), lines: HashMap::new() }),
            behind: AtomicBool::new(false),
            complained: AtomicBool::new(false),
        })
    }

    #[inline]
    pub fn roster(&self) -> Guard<Arc<Roster>> {
        self.roster.load()
    }

    pub fn is_behind(&self) -> bool {
        self.behind.load(Ordering::Relaxed)
    }

    fn change(&self, _exclusive: &mut Sockets, change: impl FnOnce(&mut Roster)) {
        let mut roster = Roster::clone(&self.roster());
        change(&mut roster);
        self.roster.store(Arc::new(roster));
    }

    pub(super) fn enlist(&self, sockets: &mut Sockets, peer: &Arc<Peer>) {
        if !self.roster().all.iter().any(|known| Arc::ptr_eq(known, peer)) {
            self.change(sockets, |roster| roster.all.push(peer.clone()));
        }
    }

    pub(super) fn strike_off(&self, peer: &Arc<Peer>) {
        self.change(&mut self.sockets.lock(), |roster| {
            roster.all.retain(|known| !Arc::ptr_eq(known, peer));
            roster.by_block.retain(|_, known| !Arc::ptr_eq(known, peer));
        });
    }

    /// Lets every peer know that this process has left.
    pub fn hang_up(&self) {
        let mut sockets = self.sockets.lock();
        *sockets = Sockets { listener: None, lines: HashMap::new() };
        self.change(&mut sockets, |roster| *roster = Roster::default());
    }
}

impl Node {
    /// The process that has the QP number, if any does. No call blocks, even if that is stopped.
    pub fn owner_of(&self, qpn: Qpn) -> Option<Arc<Peer>> {
        let block = qpn.get() >> BLOCK_BITS;
        let known = self.peers.roster().by_block.get(&block).cloned();
        known.or_else(|| self.find_owner(block))
    }

    #[cold]
    fn find_owner(&self, block: u32) -> Option<Arc<Peer>> {
        let member = self.fabric.owner(block)?;
        let sockets = &mut self.peers.sockets.lock();
        let known = self.peers.roster().member(member).cloned();
        let peer = match known.map_or_else(|| self.call(sockets, member), Ok) {
            Ok(peer) => peer,
            Err(errno) => {
                self.report_trouble(errno);
                return None;
            }
        };
        self.peers.change(sockets, |roster| drop(roster.by_block.insert(block, peer.clone())));
        Some(peer)
    }

    /// Says once why peers cannot be reached, unless it is just that they have ended.
    #[cold]
    pub fn report_trouble(&self, errno: Errno) {
        let ended =
            [Errno::NOENT, Errno::CONNREFUSED, Errno::CONNRESET, Errno::PIPE].contains(&errno);
        if !ended && !self.peers.complained.swap(true, Ordering::Relaxed) {
            self.explain(format_args!(
                "cannot exchange data with another process: {errno}; each peer takes up to four \
                 descriptors and 70 MiB of address space, so check `ulimit -n` and `ulimit -v`"
            ));
        }
    }
}
