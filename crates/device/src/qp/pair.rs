//! A queue pair, as its own process keeps it.

use softverbs_engine::packets::Sequencer;
use softverbs_engine::requester::{Fragment, Requester};
use softverbs_observe::explain::requester::{OldestRequest, RequestHistory, peer_is_gone};
use softverbs_observe::status::HeldRequest;
use softverbs_proto::qp::Transport;

use super::context::QpContext;
use super::explain::with_oldest;
use super::host::Host;
use crate::carrier::Endpoint;
use crate::process::Process;

pub struct QueuePair {
    pub context: QpContext,
    pub requester: Requester,
    /// Present if the QP is connected to another host.
    pub sequencer: Option<Box<Sequencer>>,
    /// Nothing in the QP keeps a lone request from leaving at once. Whoever takes the QP's lock for
    /// another purpose clears this, so that no change can leave it stale.
    pub(super) is_unobstructed: bool,
}

impl QueuePair {
    pub fn new(context: QpContext) -> Self {
        let requester = Requester::new(context.transport());
        Self { context, requester, sequencer: None, is_unobstructed: false }
    }

    #[inline(always)]
    pub fn split<'a>(&'a mut self, endpoint: &'a Endpoint) -> (&'a mut Requester, Host<'a>) {
        (&mut self.requester, Host::new(endpoint, &mut self.context))
    }

    /// Whether waiting a moment is likely to get more done.
    pub fn is_moving(&self) -> bool {
        self.requester.is_moving() || self.context.timed.as_ref().is_some_and(|it| it.is_waiting())
    }

    /// The first fragment that has no response.
    pub fn oldest_fragment(&self) -> Option<Fragment> {
        self.context.work(0).map(|work| self.requester.oldest_fragment(work))
    }

    /// Passes the facts about the oldest request to `explain`, if there is a request.
    pub fn explain<T>(
        &mut self,
        process: &Process,
        explain: impl FnOnce(&OldestRequest<'_>, &mut RequestHistory) -> T,
    ) -> Option<T> {
        let fragment = self.oldest_fragment()?;
        Some(with_oldest(process, &mut self.context, &fragment, explain))
    }

    /// The first of its requests that a fault rule keeps from the peer.
    pub fn held_request(&self, process: &Process) -> Option<HeldRequest> {
        let qp = &self.context;
        let queued = qp.faults.selected.iter().filter_map(|(number, fault)| {
            let place = number.wrapping_sub(qp.queue.number(0)) as usize;
            Some((qp.queue.get(place)?.wr_id, &**fault))
        });
        let mut faults = qp.postponed.iter().flat_map(|it| it.faults()).chain(queued);
        let qpn = qp.setup.identity.qpn;
        faults.find_map(|(wr_id, fault)| fault.hold(&process.rules.current(), qpn, wr_id))
    }

    /// What the QP is waiting for in vain, as far as is known.
    pub fn waiting_for(&mut self, process: &Process) -> Option<String> {
        let qp = &self.context;
        let held = self.held_request(process).map(|held| held.to_string());
        if let Some(explanation) = held.or_else(|| qp.postponed.as_ref()?.explanation()) {
            return Some(explanation);
        }
        let has_one_peer =
            !qp.transport().names_destination() && qp.transport() != Transport::RawPacket;
        match qp.peer.as_ref().filter(|it| has_one_peer && it.is_gone()) {
            Some(peer) => Some(peer_is_gone(qp.setup.identity.qpn, peer.view())),
            None => self.explain(process, |oldest, history| oldest.waiting_for(history))?,
        }
    }
}
