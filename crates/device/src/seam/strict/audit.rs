//! Follows the work of a CQ's queues from its posting until its completion is polled.

use std::collections::{HashMap, VecDeque};

use softverbs_proto::ids::Qpn;
use softverbs_proto::work::Status;

use super::buffers::Buffers;
use super::object;
use crate::node::Node;
use crate::node::completions::{Credit, Entries};

pub(super) fn note_send(node: &Node, cq: u32, qpn: Qpn, sent: Sent) {
    note(node, cq, qpn, |account| account.send(sent));
}

pub(super) fn note_receive(node: &Node, cq: u32, qpn: Qpn) {
    note(node, cq, qpn, |account| account.receives += 1);
}

fn note(node: &Node, cq: u32, qpn: Qpn, change: impl FnOnce(&mut Account)) {
    if let Some(audit) = &mut node.cqs.at(cq).state.lock().audit {
        audit.change(qpn, change);
        audit.check_room(node, audit.owed);
    }
}

/// The work that a CQ has yet to deliver the completions of.
pub struct Audit {
    cq: u32,
    /// The entries that the program asked for.
    pub requested: u32,
    accounts: HashMap<Qpn, Account>,
    /// The sum of what the accounts owe.
    owed: usize,
}

#[derive(Default)]
struct Account {
    sends: VecDeque<Sent>,
    signalled: usize,
    /// Below zero if the QP uses an SRQ, or a completion is polled before its post has returned.
    receives: isize,
}

pub(super) struct Sent {
    /// Its place among all requests of its QP.
    pub number: u32,
    pub wr_id: u64,
    pub signalled: bool,
    pub buffers: Option<Buffers>,
}

impl Account {
    fn owed(&self) -> usize {
        self.signalled + self.receives.max(0) as usize
    }

    fn send(&mut self, sent: Sent) {
        // A batch that was taken back has left its numbers behind.
        while let Some(stale) = self.sends.pop_back_if(|it| !precedes(it.number, sent.number)) {
            self.signalled -= usize::from(stale.signalled);
        }
        self.signalled += usize::from(sent.signalled);
        self.sends.push_back(sent);
    }

    fn retire(&mut self, upto: u32, mut each: impl FnMut(Sent)) {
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
    pub fn new(node: &Node, cq: u32, requested: u32) -> Option<Box<Self>> {
        let audit = || Self { cq, requested, accounts: HashMap::new(), owed: 0 };
        node.settings.strict.then(|| Box::new(audit()))
    }

    fn change(&mut self, qpn: Qpn, change: impl FnOnce(&mut Account)) {
        let account = self.accounts.entry(qpn).or_default();
        self.owed -= account.owed();
        change(account);
        self.owed += account.owed();
    }

    /// The QP's work will never complete.
    pub fn forget(&mut self, qpn: Qpn) {
        self.owed -= self.accounts.remove(&qpn).map_or(0, |account| account.owed());
    }

    /// The program is about to poll the first `count` of the CQ's `entries`.
    #[cold]
    pub fn polled(&mut self, node: &Node, entries: &Entries, count: usize) {
        self.check_room(node, entries.len());
        for (completion, credit) in entries.iter().take(count) {
            self.change(completion.qpn, |account| match *credit {
                Credit::Sends { upto, .. } => account.retire(upto, |sent| {
                    if let (Status::Success, Some(buffers)) = (completion.status, sent.buffers) {
                        buffers.check_unchanged(node, completion.qpn, sent.wr_id);
                    }
                }),
                Credit::Receive { .. } => account.receives -= 1,
                _ => {}
            });
        }
    }

    fn check_room(&self, node: &Node, needed: usize) {
        if needed > self.requested as usize {
            let why = format!(
                "it was created with cqe {}, but {needed} receives and signalled sends are \
                 outstanding, and would overrun it if they completed together; make it larger",
                self.requested
            );
            object(node, format!("CQ {} is too small", self.cq), why);
        }
    }
}
