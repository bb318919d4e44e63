//! The ways through the subnet that a QP sends by.
//!
//! A path is found once for each epoch of the subnet. Sending compares that epoch and adds to a
//! tally of the QP's own, which the progress thread later adds to every port on the path.

mod destination;
mod way;

use softverbs_management::Epoch;
use softverbs_proto::adapter::{Adapter, Route};
use softverbs_proto::ids::{Lid, Pkey};
use softverbs_proto::responder::Request;
use softverbs_subnet::Stop;

pub use self::destination::{Destination, obstacle_between};
pub use self::way::Label;
use self::way::{Obstacle, Path, Reach, Tallies, count};
use super::Core;
use crate::node::Node;

const NO_EPOCH: u64 = u64::MAX;

pub struct Paths {
    epoch: Epoch,
    /// The path in use, as far as sending needs it. Without an epoch, the next piece looks again.
    current: (Destination, u64),
    pub label: Label,
    tallies: Tallies,
    /// In the order of their destinations, with the index of the one in use.
    known: Vec<Path>,
    at: usize,
    /// The node knows that there is traffic to count.
    is_listed: bool,
}

impl Paths {
    pub fn new(node: &Node, adapter: Adapter) -> Self {
        Self {
            epoch: Epoch::of(node.site(adapter)),
            current: (Destination::ANYWHERE, NO_EPOCH),
            label: Label { route: Route::Nowhere, slid: Lid(0), pkey: Pkey::DEFAULT },
            tallies: Tallies::default(),
            known: Vec::new(),
            at: usize::MAX,
            is_listed: false,
        }
    }

    /// Whether the label still holds, for a QP that has one destination.
    #[inline(always)]
    pub fn is_current(&self) -> bool {
        self.current.1 == self.epoch.get()
    }

    #[inline(always)]
    pub fn count(&mut self, request: &Request) {
        let tally = &mut self.tallies[usize::from(request.opcode.returns_data())];
        tally.pieces += 1;
        tally.packets += u64::from(request.mtu.packets(request.len));
        tally.bytes += u64::from(request.len);
    }

    /// Stops using the current path.
    fn put_down(&mut self) {
        let tallies = std::mem::take(&mut self.tallies);
        self.current.1 = NO_EPOCH;
        for (sum, tally) in
            self.known.get_mut(self.at).iter_mut().flat_map(|it| &mut it.tallies).zip(tallies)
        {
            sum.pieces += tally.pieces;
            sum.packets += tally.packets;
            sum.bytes += tally.bytes;
        }
    }

    /// What stopped the last piece, if the subnet did.
    pub fn obstacle(&self) -> Option<&str> {
        Some(&self.known.get(self.at)?.obstacle.as_ref()?.text)
    }
}

impl Core {
    /// Makes `paths.label` that of the way to `destination`.
    #[inline]
    pub(super) fn take_path(&mut self, node: &Node, destination: Destination, is_multicast: bool) {
        if self.paths.current != (destination, self.paths.epoch.get()) {
            self.change_path(node, destination, is_multicast);
        }
    }

    #[inline(never)]
    fn change_path(&mut self, node: &Node, destination: Destination, is_multicast: bool) {
        let epoch = self.paths.epoch.get();
        let site = node.site(self.setup.adapter).filter(|_| destination != Destination::ANYWHERE);
        self.paths.put_down();
        let Some(site) = site else {
            let paths = &mut self.paths;
            (paths.current, paths.label.route, paths.at) =
                ((destination, epoch), destination.route, usize::MAX);
            return;
        };
        self.find_path(node, destination, is_multicast);
        let (paths, path) = (&self.paths, &self.paths.known[self.paths.at]);
        let (label, is_listed) = (path.label, paths.is_listed);
        match path.obstacle.as_deref() {
            // Every piece comes this way, so that each is counted.
            Some(&Obstacle { port, cause, .. }) => site.change(|subnet, changes| {
                Stop { at: subnet.port(port), cause }.count(label.slid, changes);
            }),
            None => self.paths.current = (destination, path.epoch),
        }
        (self.paths.label, self.paths.is_listed) = (label, true);
        if !is_listed {
            node.note_traffic(self.setup.index);
        }
    }

    /// Brings the path to `destination` up to date, and points `paths.at` to it.
    pub(super) fn find_path(&mut self, node: &Node, destination: Destination, is_multicast: bool) {
        let (adapter, transport) = (self.setup.adapter, self.setup.identity.transport);
        let Some(site) = node.site(adapter) else {
            self.paths.label.route = destination.route;
            return;
        };
        let (subnet, epoch, known) = (site.subnet(), self.paths.epoch.get(), &mut self.paths.known);
        let reach = match is_multicast {
            true => Reach::Member,
            false if transport.is_reliable() => Reach::BothWays,
            false => Reach::OneWay,
        };
        let find = || {
            let pkey = node.port(adapter).pkey(self.attr.pkey_index);
            Path { epoch, ..Path::find(subnet, adapter, destination, pkey, reach) }
        };
        let key = |path: &Path| (path.destination, path.reach);
        self.paths.at = match known.binary_search_by_key(&(destination, reach), key) {
            Ok(at) if known[at].epoch == epoch => at,
            Ok(at) => {
                count(subnet, adapter, transport, &mut known[at..=at]);
                known[at] = find();
                at
            }
            Err(at) => {
                known.reserve_exact(known.is_empty().into());
                known.insert(at, find());
                at
            }
        };
    }

    /// Adds what it has sent to the counters of the ports that carried it.
    pub fn hand_in_traffic(&mut self, node: &Node) {
        let (adapter, paths) = (self.setup.adapter, &mut self.paths);
        paths.put_down();
        paths.is_listed = false;
        if let Some(site) = node.site(adapter) {
            count(site.subnet(), adapter, self.setup.identity.transport, &mut paths.known);
        }
    }

    /// For a QP whose address or partition changes.
    pub(super) fn forget_paths(&mut self, node: &Node) {
        let is_listed = self.paths.is_listed;
        self.hand_in_traffic(node);
        self.paths.known.clear();
        self.paths.is_listed = is_listed;
    }

    /// Shows executors the key that the port's table has at the QP's index.
    pub fn follow_pkey(&self, node: &Node) {
        let pkey = node.port(self.setup.adapter).pkey(self.attr.pkey_index);
        match self.setup.target.as_ref().and_then(|target| target.shared()) {
            Some(target) => target.record.set_pkey(pkey),
            None => self.record(node).set_pkey(pkey),
        }
    }
}
