//! A QP with one CQ for both of its queues, whose events go to the service thread.

use std::sync::Arc;

use softverbs_cm::Id;
use softverbs_device::{Context, Cq, Pd, Qp, QpInit};
use softverbs_proto::qp::{QpCap, QpState, Transport};
use softverbs_proto::work::{Completion, Sge};

use crate::base::Base;
use crate::{Number, Result};

/// Marks a receive's `wr_id`, since a failed completion has no opcode.
const RECEIVE: u64 = 1 << 63;

pub enum Done {
    Send,
    Receive { slot: usize, completion: Completion },
}

pub struct Queues {
    pub qp: Qp,
    pub pd: Pd,
    pub context: Arc<Context>,
    cq: Cq,
    /// Any completion raises an event, and not just a solicited one or a failure.
    is_watched: bool,
}

impl Queues {
    /// On the adapter of `id`, in the Init state.
    pub fn new(base: &Base, id: &Id, transport: Transport) -> Result<Self> {
        let context = id.context()?;
        let cap = QpCap {
            max_send_wr: base.options.number(Number::SendQueue),
            max_recv_wr: base.options.number(Number::ReceiveQueue),
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: base.options.number(Number::Inline),
        };
        // Under --chaos a QP gets no more than it asks for, so it asks for all that it can have.
        let cap =
            context.adapter().profile.grant(cap, false).map_err(softverbs_device::Error::from)?;
        let channel = base.service.completion_channel(&context)?;
        let cq = Cq::new(&context, cap.max_send_wr + cap.max_recv_wr, Some(&channel), 0)?;
        cq.set_token(base.token.0);
        cq.request_notification(true)?;
        let pd = Pd::new(&context)?;
        let init =
            QpInit { transport, send_cq: &cq, recv_cq: &cq, srq: None, cap, signal_all: true };
        let qp = Qp::new(&pd, &init)?;
        id.move_qp(&qp, QpState::Init)?;
        Ok(Self { qp, pd, context, cq, is_watched: false })
    }

    pub fn start(&self, id: &Id) -> Result {
        id.move_qp(&self.qp, QpState::Rtr)?;
        Ok(id.move_qp(&self.qp, QpState::Rts)?)
    }

    pub fn post_receive(&self, slot: usize, sge: Sge) -> Result {
        Ok(self.qp.post_recv(RECEIVE | slot as u64, &[sge])?)
    }

    pub fn poll(&self) -> Option<Done> {
        let mut next = None;
        self.cq.poll(1, |&completion| next = Some(completion)).ok()?;
        next.map(|completion| match completion.wr_id.checked_sub(RECEIVE) {
            Some(slot) => Done::Receive { slot: slot as usize, completion },
            None => Done::Send,
        })
    }

    pub fn is_watched(&self) -> bool {
        self.is_watched
    }

    /// Asks for an event at the next completion. Poll afterwards, for those that came before.
    pub fn watch(&mut self) {
        self.is_watched = self.cq.request_notification(false).is_ok();
    }

    /// After an event, asks for one at the next solicited completion or failure.
    pub fn rearm(&mut self) {
        self.is_watched = false;
        // It fails only in a forked child, which has no service thread to call it.
        let _ = self.cq.request_notification(true);
    }
}
