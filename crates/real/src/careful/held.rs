//! The send requests that a `delay` rule or `--chaos` holds back from the provider.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use softverbs_observe::status::HeldRequest;
use softverbs_os::fork::ProcessLocal;
use softverbs_os::sync::{Guard, Lock};
use softverbs_os::thread::briefly;
use softverbs_proto::qp::Transport;
use softverbs_proto::work::precedes;

use super::outgoing::{Outgoing, move_to_error};
use crate::explain;
use crate::objects::{QPS, Qp};

/// How long a request that is to fail waits for the program to poll the completions before it.
const LONGEST_TURN: Duration = Duration::from_secs(1);
/// How long it gives unsignalled requests, whose end nothing shows.
const GRACE: Duration = Duration::from_millis(50);
/// How often our thread looks whether its turn has come. The poll that brings that must stay cheap.
const TURN_INTERVAL: Duration = Duration::from_millis(1);

/// A request that is to fail. It waits for those before it, which some drivers would otherwise flush.
struct Turn {
    qp: Arc<Qp>,
    number: u32,
    not_before: Instant,
    /// When a signalled request before it was last seen outstanding.
    last_busy: Instant,
}

impl Turn {
    fn has_come(&mut self, now: Instant) -> bool {
        let earlier = self.qp.outstanding_sends().filter(|&number| precedes(number, self.number));
        if earlier.clone().any(|number| self.qp.sends.is_signalled(number)) {
            self.last_busy = now;
        }
        now >= self.not_before
            && (earlier.count() == 0 || now >= self.last_busy.max(self.not_before) + GRACE)
    }
}

#[derive(Default)]
pub struct Held {
    /// By when they are due, and then by the order of their posts.
    requests: BTreeMap<(Instant, u64), (Arc<Qp>, Outgoing)>,
    count: u64,
    turns: Vec<Turn>,
}

static HELD: ProcessLocal<Lock<Held>> = ProcessLocal::new();

/// Whoever has this may post carefully, so requests reach each provider in their order.
pub fn lock() -> Guard<'static, Held> {
    HELD.get_or_init(Lock::default).lock()
}

impl Held {
    /// When [`Self::release_due`] may next have work.
    pub fn first_due(&self) -> Option<Instant> {
        let look = self.turns.first().map(|_| Instant::now() + TURN_INTERVAL);
        self.requests.keys().next().map(|&(due, _)| due).into_iter().chain(look).min()
    }

    /// The QP's request with this number is to fail, and would otherwise be `due` then. Gives the latest
    /// time at which it is due now.
    pub fn wait_for_turn(
        &mut self,
        qp: &Qp,
        number: u32,
        outgoing: &Outgoing,
        due: Option<Instant>,
    ) -> Option<Instant> {
        let has_earlier =
            qp.outstanding_sends().next().is_some_and(|first| precedes(first, number));
        let Some(qp) =
            QPS.get(qp.handle.address).filter(|_| has_earlier && qp.transport() != Transport::Srd)
        else {
            return due;
        };
        let not_before = due.unwrap_or_else(Instant::now);
        let latest = Some(not_before + if outgoing.can_wait() { LONGEST_TURN } else { GRACE });
        qp.notes.lock().last_due = latest;
        qp.device().process.poller.wake();
        self.turns.push(Turn { qp, number, not_before, last_busy: not_before });
        latest
    }

    /// The first request of the QP that a `delay` rule holds.
    pub fn by_rule(&self, qp: &Qp) -> Option<HeldRequest> {
        let rules = qp.device().process.rules.current();
        let mut own = self.requests.values().filter(|(other, _)| std::ptr::eq(&**other, qp));
        own.find_map(|(_, it)| it.fault.as_ref()?.hold(&rules, qp.qpn, it.request.wr.wr_id))
    }

    pub fn last_due(&self) -> Option<Instant> {
        self.requests.keys().next_back().map(|&(due, _)| due)
    }

    /// `due` is no earlier than that of the QP's other requests.
    pub fn add(&mut self, qp: Arc<Qp>, outgoing: Outgoing, due: Instant) {
        if self.first_due().is_none_or(|first| due < first) {
            qp.device().process.poller.wake();
        }
        qp.notes.lock().held += 1;
        self.count += 1;
        self.requests.insert((due, self.count), (qp, outgoing));
    }

    /// Gives the provider those that are due by this time.
    pub fn release_due(&mut self, time: Instant) {
        let is_over =
            |turn: &mut Turn| turn.qp.notes.lock().held == 0 || turn.has_come(Instant::now());
        for Turn { qp, .. } in Vec::from_iter(self.turns.extract_if(.., is_over)) {
            self.release_of(&qp);
        }
        self.requests.extract_if(..=(time, u64::MAX), |_, _| true).for_each(|(_, it)| release(it));
    }

    fn release_of(&mut self, qp: &Qp) {
        self.release_if(|other| std::ptr::eq(other, qp));
        self.turns.retain(|turn| !std::ptr::eq(&*turn.qp, qp));
        qp.notes.lock().last_due = None;
    }

    fn release_if(&mut self, is_chosen: impl Fn(&Qp) -> bool) {
        self.requests.extract_if(.., |_, (qp, _)| is_chosen(qp)).for_each(|(_, it)| release(it));
    }
}

fn release((qp, mut outgoing): (Arc<Qp>, Outgoing)) {
    qp.notes.lock().held -= 1;
    let code = outgoing.issue(&qp);
    if code != 0 {
        // The program was told that it is posted, so it can only learn otherwise from a flush.
        explain::posts::send_refused("ibv_post_send", &qp, &[], code);
        move_to_error(&qp);
        outgoing.issue(&qp);
    }
}

/// For a call that changes or destroys the QP.
pub fn release_of(qp: &Qp) {
    lock().release_of(qp);
}

/// For a call that destroys something which any request may point to.
pub fn release_all() {
    lock().release_if(|_| true);
}

/// The process may be exiting from a signal handler, while this thread has the lock.
pub fn release_at_exit() {
    briefly(|| HELD.get_or_init(Lock::default).try_lock())
        .iter_mut()
        .for_each(|held| held.release_if(|_| true));
}
