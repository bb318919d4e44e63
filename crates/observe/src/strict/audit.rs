//! Follows the work of a CQ's queues from its posting until its completion is polled.

use std::collections::{HashMap, VecDeque};

use softverbs_proto::ids::Qpn;
use softverbs_proto::work::{Completion, Status};

use super::buffers::Buffers;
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
    sends: VecDeque<OutstandingSend>,
    signalled: usize,
    /// Below zero if the QP uses an SRQ, or a completion is polled before its post has returned.
    receives: isize,
}

pub struct OutstandingSend {
    /// Its place among all requests of its QP.
    pub(super) number: u32,
    pub(super) wr_id: u64,
    pub(super) signalled: bool,
    pub(super) buffers: Option<Buffers>,
}

impl Account {
    fn outstanding(&self) -> usize {
        self.signalled + self.receives.max(0) as usize
    }

    fn send(&mut self, sent: OutstandingSend) {
        // A batch that was taken back has left its numbers behind.
        while let Some(stale) = self.sends.pop_back_if(|it| !precedes(it.number, sent.number)) {
            self.signalled -= usize::from(stale.signalled);
        }
        self.signalled += usize::from(sent.signalled);
        self.sends.push_back(sent);
    }

    fn retire(&mut self, upto: u32, mut each: impl FnMut(OutstandingSend)) {
        while let Some(sent) = self.sends.pop_front_if(|it| precedes(it.number, upto)) {
            self.signalled -= usize::from(sent.signalled);
            each(sent);
        }
    }
}

fn precedes(earlier: u32, later: u32) -> bool {
    later.wrapping_sub(earlier).cast_signed() > 0
}

impl Audit {
    pub fn new(cq: u32, requested: u32) -> Self {
        Self { cq, requested, accounts: HashMap::new(), outstanding: 0 }
    }

    pub fn send_posted(&mut self, log: &Log, qpn: Qpn, sent: OutstandingSend) {
        self.change(qpn, |account| account.send(sent));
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
    pub fn sends_polled(&mut self, log: &Log, completion: &Completion, upto: u32) {
        self.change(completion.qpn, |account| {
            account.retire(upto, |sent| {
                if let (Status::Success, Some(buffers)) = (completion.status, sent.buffers) {
                    buffers.check_unchanged(log, completion.qpn, sent.wr_id);
                }
            });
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
