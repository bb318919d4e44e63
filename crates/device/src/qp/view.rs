//! What the seam may see of a QP.

use softverbs_proto::qp::QpAttr;
use softverbs_proto::responder::Request;
use softverbs_proto::work::{SendFlags, Sge};

use super::Core;
use super::send_queue::Wqe;
use crate::Error;
use crate::carrier::peer::Peer;
use crate::node::Node;
use crate::seam::explain::requester::Trouble;

/// The oldest request that has not completed.
pub struct Oldest {
    pub wqe: Wqe,
    pub sges: Vec<Sge>,
    /// Its first piece that has no answer.
    pub request: Request,
}

impl Core {
    pub fn attr(&self) -> &QpAttr {
        &self.attr
    }

    /// What stopped the last piece, if the subnet did.
    pub fn obstacle(&self) -> Option<&str> {
        self.paths.obstacle()
    }

    pub fn peer(&self) -> Option<&Peer> {
        self.peer.as_deref()
    }

    /// How many requests have completed since the QP was reset, modulo 2³².
    pub fn completed(&self) -> u32 {
        self.queue.completed()
    }

    pub fn oldest(&self) -> Option<Oldest> {
        let wqe = *self.queue.get(0)?;
        let sges = self.queue.sges(&wqe).collect();
        Some(Oldest { wqe, sges, request: self.unanswered_piece(&wqe) })
    }

    /// Tells a send queue that polling would relieve from one that nothing will.
    #[cold]
    pub(super) fn why_full(&self, node: &Node) -> Error {
        let (depth, index) = (self.setup.cap.max_send_wr, self.setup.index);
        let mut queued = (0..).map_while(|at| self.queue.get(at));
        let will_drain = depth == 0
            || self.setup.signal_all
            || queued.any(|wqe| wqe.flags.contains(SendFlags::SIGNALED))
            || node.cqs.at(self.setup.send_cq).state.lock().has_sends_of(index)
            // Another thread has just polled.
            || self.send_slots_used(node.qps.at(index)) < depth;
        if will_drain { Error::SendQueueFull(depth) } else { Error::NothingSignalled(depth) }
    }

    /// That of the oldest request.
    pub fn current_trouble(&self) -> Option<&Trouble> {
        self.flight.trouble.as_deref().filter(|it| it.0 == self.completed()).map(|it| &it.1)
    }

    pub fn trouble(&mut self) -> &mut Trouble {
        let oldest = self.completed();
        let (of, trouble) = &mut **self.flight.trouble.get_or_insert_default();
        if std::mem::replace(of, oldest) != oldest {
            *trouble = Trouble::default();
        }
        trouble
    }
}
