//! A sender's account of one flow: what it has put into the network, and what has come through.

use crate::flow::{Flow, LEASE};
use crate::network::Network;
use crate::path::Leg;
use crate::rate::time_for;

/// A sender looks at its flow this often, which leaves time to be late.
const RENEWAL: u64 = LEASE / 4;
/// How soon it tries again if the network had no room for the flow.
const RETRY: u64 = 1_000_000;

/// Bytes move from `queued` to `backlog` and on to `credit`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pacer {
    id: u64,
    /// The network has yet to hear of these.
    queued: u64,
    /// As of `seen`, when the flow had this rate. It had none if the network was full.
    backlog: u64,
    seen: u64,
    rate: Option<f64>,
    credit: u64,
    busy: u64,
}

impl Pacer {
    /// `number` tells it from the other flows of its process.
    pub fn new(process: u32, number: u32) -> Self {
        Self { id: u64::from(process) << 32 | u64::from(number), ..Self::default() }
    }

    /// More bytes are ready to be sent.
    pub fn queue(&mut self, bytes: u64) {
        self.queued += bytes;
    }

    /// The same where nothing limits the rate, so that the network need not hear of them.
    pub fn grant(&mut self, bytes: u64) {
        self.credit += bytes;
    }

    /// Whether the next `bytes` have had their time on the links.
    pub fn allows(&self, bytes: u64) -> bool {
        self.credit >= bytes
    }

    /// They have been sent.
    pub fn spend(&mut self, bytes: u64) {
        self.credit = self.credit.saturating_sub(bytes);
    }

    pub fn is_idle(&self) -> bool {
        self.queued + self.backlog + self.credit == 0
    }

    pub fn is_in_network(&self) -> bool {
        self.backlog > 0
    }

    /// When to call [`Self::visit`], for a sender whose next fragment has `bytes`.
    pub fn next_visit(&self, bytes: u64) -> Option<u64> {
        let wait = match (self.rate, bytes.saturating_sub(self.credit)) {
            _ if self.queued > 0 => 0,
            _ if self.backlog == 0 => return None,
            (None, _) => RETRY,
            (Some(_), 0) => RENEWAL,
            (Some(rate), missing) => time_for(missing as f64, rate).min(RENEWAL),
        };
        Some(self.seen + wait)
    }

    /// Whether at its present rate, `bytes` would take longer than `time`.
    pub fn is_slower_than(&self, bytes: u64, time: u64) -> bool {
        self.backlog > 0 && self.rate.is_some_and(|rate| time_for(bytes as f64, rate) > time)
    }

    /// Its part of the time for which links have worked for its process, since the last call.
    pub fn take_busy_time(&mut self) -> u64 {
        std::mem::take(&mut self.busy)
    }

    /// Collects the credit that the flow has earned, and adds what is queued to it. From now on it
    /// goes by `leg`, at no more than `limit`. The network has been advanced to the present.
    pub fn visit(&mut self, network: &mut Network, leg: &Leg, limit: u64) {
        let (id, now, before) = (self.id, network.time(), self.backlog as f64);
        // A flow that is missing has earned nothing that could be proved.
        let (left, busy) = network.remove(id).map_or((before, 0), |it| (it.backlog, it.busy));
        let (left, queued) = (left.min(before), std::mem::take(&mut self.queued));
        self.credit += self.backlog - left.ceil() as u64;
        (self.backlog, self.seen, self.busy) = (left.ceil() as u64 + queued, now, self.busy + busy);
        if self.backlog > 0 {
            let (hops, backlog) = (leg.hops.clone(), left + queued as f64);
            let (renewed, busy, rate, bottleneck) = (now, 0, 0.0, None);
            network.insert(Flow { id, hops, limit, backlog, renewed, busy, rate, bottleneck });
        }
        network.share();
        self.rate = network.rate_of(id);
    }

    /// Takes the flow out of the network, so that others get its share at once.
    pub fn withdraw(&self, network: &mut Network) {
        network.remove(self.id);
        network.share();
    }

    /// Forgets all its bytes, and its credit.
    pub fn clear(&mut self) {
        *self = Self { id: self.id, ..Self::default() };
    }
}
