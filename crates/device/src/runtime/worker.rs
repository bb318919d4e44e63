//! Each lane's list of the peers that have traffic, so that the cost of a poll does not grow with the
//! number of idle ones.

use std::sync::Arc;

use softverbs_os::biased::BiasedLock;

use crate::carrier::Endpoint;
use crate::carrier::shm::Peer;

/// Idle peers are looked for after this many visits to peers, which take a few hundred microseconds.
const VISITS_PER_SWEEP: usize = 16384;

#[derive(Default)]
#[repr(align(128))]
pub struct Worker(BiasedLock<ActivePeers>);

#[derive(Default)]
struct ActivePeers {
    /// The version of the segment's ready set that `peers` shows.
    version: Option<u32>,
    peers: Vec<Arc<Peer>>,
    visits: usize,
}

impl Worker {
    /// Passes `visit` all the peers that may have work.
    #[inline(always)]
    pub fn with_peers<T>(&self, endpoint: &Endpoint, visit: impl FnOnce(&[Arc<Peer>]) -> T) -> T {
        let (mut active, all) = (self.0.try_lock(), &mut None);
        let peers = match &mut active {
            Some(active) => active.current(endpoint),
            // Another thread of this lane is polling.
            None => &all.insert(endpoint.peers.list()).all,
        };
        visit(peers)
    }

    /// Lets go of the peers, so that those which have ended can be freed.
    pub fn clear(&self) {
        *self.0.lock() = ActivePeers::default();
    }
}

impl ActivePeers {
    #[inline(always)]
    fn current(&mut self, endpoint: &Endpoint) -> &[Arc<Peer>] {
        self.visits += self.peers.len();
        if self.visits > VISITS_PER_SWEEP {
            self.drop_idle_peers(endpoint);
        }
        let version = endpoint.process.segment.ready.version();
        if self.version != Some(version) {
            self.refresh(endpoint, version);
        }
        &self.peers
    }

    #[cold]
    fn refresh(&mut self, endpoint: &Endpoint, version: u32) {
        let (ready, list) = (&endpoint.process.segment.ready, endpoint.peers.list());
        self.version = Some(version);
        self.peers.clear();
        self.peers.extend(list.all.iter().filter(|peer| ready.contains(peer.member)).cloned());
    }

    /// A lone peer stays, since it costs little and its next message would have to bring it back.
    #[cold]
    fn drop_idle_peers(&mut self, endpoint: &Endpoint) {
        let ready = &endpoint.process.segment.ready;
        self.visits = 0;
        let idle = self.peers.iter().filter(|peer| self.peers.len() > 1 && peer.has_stayed_idle());
        if idle.map(|peer| ready.remove(peer.member)).count() > 0 {
            // A sender that still saw its flag has published its work by now.
            for peer in endpoint.peers.list().all.iter().filter(|peer| peer.is_busy()) {
                ready.insert(peer.member);
            }
        }
    }
}
