//! Attaching completion counters to a QP. Receives are counted where they enter their CQ.

use std::sync::Arc;

use softverbs_os::Errno;
use softverbs_proto::qp::QpState;

use super::Core;
use crate::Error;
use crate::node::Node;
use crate::node::tally::{Counted, Tally};

impl Core {
    pub fn attach(&mut self, node: &Node, kinds: Counted, tally: &Arc<Tally>) -> Result<(), Error> {
        if !Counted::all().contains(kinds) {
            return Err(Error::Unsupported("counters of a peer's operations"));
        } else if kinds.is_empty() {
            return Err(Error::Invalid("op_mask names no operation"));
        } else if !matches!(self.attr.state, QpState::Reset | QpState::Init) {
            return Err(Error::Invalid("a counter is attached while its QP is in RESET or INIT"));
        }
        let attachments = self.counters.get_or_insert_default();
        if attachments.covers(kinds) {
            return Err(Error::Mistake(Errno::BUSY, "the QP has a counter for that operation"));
        }
        attachments.0.push((kinds, tally.clone()));
        if kinds.contains(Counted::RECEIVE) {
            self.count_receives(node, Some(tally.clone()));
        }
        Ok(())
    }

    pub(super) fn detach_counters(&mut self, node: &Node) {
        if self.counters.take().is_some_and(|attachments| attachments.covers(Counted::RECEIVE)) {
            self.count_receives(node, None);
        }
    }

    fn count_receives(&self, node: &Node, tally: Option<Arc<Tally>>) {
        let (identity, cqs) = (&self.setup.identity, &node.cqs);
        let state = &mut *cqs.at(identity.receive_cq).state.lock();
        let receives = &mut state.watch.get_or_insert_default().receives;
        match tally {
            Some(tally) => receives.insert(identity.qpn.get(), tally),
            None => receives.remove(&identity.qpn.get()),
        };
    }
}
