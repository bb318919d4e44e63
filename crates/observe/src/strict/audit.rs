//! Counts the completions that a CQ has yet to deliver, to find one that is too small for them.

use std::collections::{HashMap, VecDeque};

use softverbs_proto::ids::Qpn;
use softverbs_proto::work::precedes;

use super::report::report;
use crate::log::Log;

/// The work that a CQ has yet to deliver the completions of.
pub struct Audit {
    cq: u32,
    /// The entries that the program asked for.
    pub requested: u32,
    accounts: HashMap<Qpn, Account>,
    /// The sum of the completions that all QPs have outstanding.
    outstanding: usize,
}

#[derive(Default)]
struct Account {
    /// The numbers of the signalled requests.
    sends: VecDeque<u32>,
    /// Below zero if the QP uses an SRQ, or a completion is polled before its post has returned.
    receives: isize,
}

impl Account {
    fn outstanding(&self) -> usize {
        self.sends.len() + self.receives.max(0) as usize
    }
}

impl Audit {
    pub fn new(cq: u32, requested: u32) -> Self {
        Self { cq, requested, accounts: HashMap::new(), outstanding: 0 }
    }

    /// `number` is the request's place among all requests of its QP.
    pub fn send_posted(&mut self, log: &Log, qpn: Qpn, number: u32, is_signalled: bool) {
        self.change(qpn, |account| {
            // A batch that was taken back has left its numbers behind.
            while account.sends.pop_back_if(|stale| !precedes(*stale, number)).is_some() {}
            account.sends.extend(is_signalled.then_some(number));
        });
        self.check_room(log, self.outstanding);
    }

    pub fn receive_posted(&mut self, log: &Log, qpn: Qpn) {
        self.change(qpn, |account| account.receives += 1);
        self.check_room(log, self.outstanding);
    }

    fn change(&mut self, qpn: Qpn, change: impl FnOnce(&mut Account)) {
        let account = self.accounts.entry(qpn).or_default();
        self.outstanding -= account.outstanding();
        change(account);
        self.outstanding += account.outstanding();
    }

    /// The QP's work will never complete.
    pub fn forget(&mut self, qpn: Qpn) {
        self.outstanding -= self.accounts.remove(&qpn).map_or(0, |account| account.outstanding());
    }

    /// The program polls a completion that ends its QP's requests before the one numbered `upto`.
    pub fn sends_polled(&mut self, qpn: Qpn, upto: u32) {
        self.change(qpn, |account| {
            while account.sends.pop_front_if(|number| precedes(*number, upto)).is_some() {}
        });
    }

    pub fn receive_polled(&mut self, qpn: Qpn) {
        self.change(qpn, |account| account.receives -= 1);
    }

    /// Reports a CQ that needs more entries than the program asked for.
    pub fn check_room(&self, log: &Log, needed: usize) {
        if needed > self.requested as usize {
            let why = format!(
                "it was created with cqe {}, but {needed} receives and signalled sends are \
                 outstanding, and would overrun it if they completed together; make it larger",
                self.requested
            );
            report(log, format!("CQ {} is too small", self.cq), why);
        }
    }
}
