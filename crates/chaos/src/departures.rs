//! Requests that have been posted, and may not be sent yet.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use softverbs_proto::ids::Qpn;
use softverbs_proto::work::precedes;

/// When a request may go, and a serial number that keeps the order of posting.
type Turn = (Instant, u64);

#[derive(Default)]
pub struct Departures {
    turns: BTreeMap<Turn, Qpn>,
    /// By QP, oldest first, each with its number. The requests between them only wait behind them.
    held: BTreeMap<u32, VecDeque<(u32, Turn)>>,
    /// The latest turn of a request that no other QP's may overtake, until that has been sent.
    barrier: Option<Turn>,
    /// The turn that [`Self::take_due`] returned last.
    taken: Option<Turn>,
    serial: u64,
}

impl Departures {
    /// Adds a request with a hold of its own, or with none. If `keeps_order`, it also stays behind
    /// the other QPs' requests that keep theirs.
    pub fn add(
        &mut self,
        (qpn, number): (Qpn, u32),
        now: Instant,
        hold: Option<Duration>,
        keeps_order: bool,
    ) {
        let barrier = self.barrier.filter(|_| keeps_order).map(|(due, _)| due);
        let Some(due) = hold.map(|hold| now + hold).max(barrier) else { return };
        let held = self.held.entry(qpn.get()).or_default();
        self.serial += 1;
        let turn = (held.back().map_or(due, |&(_, (last, _))| due.max(last)), self.serial);
        held.push_back((number, turn));
        self.turns.insert(turn, qpn);
        if keeps_order {
            self.barrier = Some(turn);
        }
    }

    pub fn holds(&self, qpn: Qpn, number: u32) -> bool {
        let first = self.held.get(&qpn.get()).and_then(VecDeque::front);
        first.is_some_and(|&(first, _)| !precedes(number, first))
    }

    /// The QP's requests go on at once, or have gone from its queue.
    pub fn release(&mut self, qpn: Qpn) {
        self.held.remove(&qpn.get());
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.turns.first_key_value().map(|(&(due, _), _)| due)
    }

    /// Lets one request go on, and returns its QP. The caller has that send before it calls again.
    pub fn take_due(&mut self, now: Instant) -> Option<Qpn> {
        self.barrier.take_if(|barrier| Some(*barrier) == self.taken);
        let (turn, qpn) = self.turns.first_entry().filter(|it| it.key().0 <= now)?.remove_entry();
        self.taken = Some(turn);
        if let Some(held) = self.held.get_mut(&qpn.get()) {
            held.pop_front_if(|(_, first)| *first == turn);
        }
        Some(qpn)
    }
}
