//! The paths that one QP has used.
//!
//! A path is found once for each epoch of the subnet. Sending compares that epoch and adds to a
//! tally of the QP's own, which the progress thread later adds to every port on the path.

use softverbs_management::Epoch;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::ids::{Lid, Pkey};
use softverbs_proto::responder::Request;
use softverbs_proto::route::Route;
use softverbs_proto::statistics::Class;
use softverbs_subnet::Stop;
use softverbs_subnet::accounting::count_drop;

use super::destination::Destination;
use super::path::{Label, NO_EPOCH, Obstacle, Path, Reach, Tallies};
use super::traffic::count;
use crate::process::Process;
use crate::qp::setup::Setup;

pub struct Paths {
    epoch: Epoch,
    /// The path in use, as far as sending needs it. Without an epoch, the next fragment looks again.
    current: (Destination, u64),
    pub label: Label,
    /// The port that has the peer, where its address does not tell.
    pub receiver: Option<u16>,
    tallies: Tallies,
    /// In the order of their destinations, with the index of the one in use.
    known: Vec<Path>,
    at: usize,
    pkey_index: u16,
    /// The progress thread knows that there is traffic to count.
    is_listed: bool,
}

impl Paths {
    pub fn new(process: &Process, adapter: Adapter) -> Self {
        // A completion on EFA names the sender's port in its place.
        // On a network it names the host, and zero is this one.
        let slid =
            Lid(if adapter.is_efa() && adapter.uplink.is_none() { adapter.port.id } else { 0 });
        Self {
            epoch: Epoch::of(process.subnet.site(adapter)),
            current: (Destination::ANYWHERE, NO_EPOCH),
            label: Label { route: Route::Nowhere, slid, pkey: Pkey::DEFAULT, arriving_sl: None },
            receiver: None,
            tallies: Tallies::default(),
            known: Vec::new(),
            at: usize::MAX,
            pkey_index: 0,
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
        let tally = &mut self.tallies[Class::of(request.opcode) as usize];
        tally.fragments += 1;
        tally.continuations += u64::from(request.offset > 0);
        tally.further_packets += u64::from(request.mtu.packets(request.len) - 1);
        tally.bytes += u64::from(request.len);
    }

    /// What stopped the last fragment, if the subnet did.
    pub fn obstacle(&self) -> Option<&str> {
        Some(&self.known.get(self.at)?.obstacle.as_ref()?.text)
    }

    /// Makes `label` that of the path to `destination`.
    #[inline(never)]
    pub fn select(
        &mut self,
        process: &Process,
        qp: &Setup,
        destination: Destination,
        is_multicast: bool,
    ) {
        let epoch = self.epoch.get();
        if self.current == (destination, epoch) {
            return;
        }
        self.deselect();
        // The connection manager's messages go round the subnet, and the wire counts its own packets.
        let is_counted = match qp.adapter.link {
            LinkLayer::InfiniBand => destination != Destination::ANYWHERE,
            LinkLayer::Ethernet => !matches!(destination.route, Route::Wire | Route::Nowhere),
        };
        if !is_counted {
            (self.current, self.label.route, self.at) =
                ((destination, epoch), destination.route, usize::MAX);
            return;
        }
        self.find(process, qp, destination, is_multicast);
        let path = &self.known[self.at];
        self.label = path.label;
        match path.obstacle.as_deref().zip(process.subnet.site(qp.adapter)) {
            // The path does not become current, so that each fragment comes here and is counted.
            Some((&Obstacle { port, lane, cause, .. }, site)) => site.change(|subnet, changes| {
                count_drop(Stop { at: subnet.port(port), cause }, path.label.slid, lane, changes);
            }),
            None => self.current = (destination, path.epoch),
        }
        if !std::mem::replace(&mut self.is_listed, true) {
            process.subnet.note_traffic(qp.index);
        }
    }

    fn deselect(&mut self) {
        let tallies = std::mem::take(&mut self.tallies);
        self.current.1 = NO_EPOCH;
        for (sum, tally) in
            self.known.get_mut(self.at).iter_mut().flat_map(|it| &mut it.tallies).zip(tallies)
        {
            sum.fragments += tally.fragments;
            sum.continuations += tally.continuations;
            sum.further_packets += tally.further_packets;
            sum.bytes += tally.bytes;
        }
    }

    /// Brings the path to `destination` up to date, and points `at` to it.
    pub fn find(
        &mut self,
        process: &Process,
        qp: &Setup,
        destination: Destination,
        is_multicast: bool,
    ) {
        let (adapter, transport) = (qp.adapter, qp.identity.transport);
        let (site, epoch, known) =
            (process.subnet.site(adapter), self.epoch.get(), &mut self.known);
        if site.is_none() {
            self.label.route = destination.route;
        }
        let reach = match is_multicast {
            true => Reach::Member,
            false if transport.is_reliable() => Reach::BothWays,
            false => Reach::OneWay,
        };
        let find = || {
            let pkey = process.subnet.port(adapter).pkey(self.pkey_index);
            let path = match site {
                Some(site) => Path::find(site.subnet(), adapter, destination, pkey, reach),
                None => Path::without_subnet(destination, self.label, reach),
            };
            Path { epoch, ..path }
        };
        let key = |path: &Path| (path.destination, path.reach);
        self.at = match known.binary_search_by_key(&(destination, reach), key) {
            Ok(at) if known[at].epoch == epoch => at,
            Ok(at) => {
                count(process, qp, self.receiver, &mut known[at..=at]);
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

    /// For the progress thread: adds what the QP has sent to the counters of the ports that carried it.
    pub fn report_traffic(&mut self, process: &Process, qp: &Setup) {
        self.count_at_ports(process, qp);
        self.is_listed = false;
    }

    /// For a QP whose address or partition changes.
    pub fn reset(&mut self, process: &Process, qp: &Setup, pkey_index: u16) {
        self.count_at_ports(process, qp);
        self.known.clear();
        self.receiver = None;
        self.pkey_index = pkey_index;
    }

    fn count_at_ports(&mut self, process: &Process, qp: &Setup) {
        self.deselect();
        count(process, qp, self.receiver, &mut self.known);
    }
}
