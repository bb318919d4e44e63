//! Receive work queues, and the indirection tables through which RSS QPs fill them.

use std::sync::Arc;

use softverbs_observe::calls::{CallScope, Scoped};
use softverbs_observe::{Error, Object, scoped_by};
use softverbs_proto::ethernet::rss::{HashFields, Rss};
use softverbs_proto::qp::{AttrMask, QpAttr, QpCap, QpState, Transport};
use softverbs_proto::work::Sge;

use super::context::Context;
use super::cq::Cq;
use super::pd::Pd;
use super::qp::{Qp, QpInit, Role};
use super::shared::check_unused;

softverbs_proto::numbered! {
    pub enum WqState {
        Reset = 0,
        Ready = 1,
        Error = 2,
    }
}

/// A work queue is a raw packet QP that only receives. A clone is a user of it.
#[derive(Clone)]
pub struct Wq(Arc<WorkQueue>);

struct WorkQueue {
    qp: Qp,
    cq: Cq,
}

/// A raw packet QP that cannot send.
fn receiver(pd: &Pd, cq: &Cq, cap: QpCap) -> Result<Qp, Error> {
    let (transport, srq, signal_all) = (Transport::RawPacket, None, false);
    Qp::new(pd, &QpInit { transport, send_cq: cq, recv_cq: cq, srq, cap, signal_all })
}

impl Wq {
    pub fn new(pd: &Pd, cq: &Cq, max_wr: u32, max_sge: u32) -> Result<Self, Error> {
        let cap = QpCap { max_recv_wr: max_wr, max_recv_sge: max_sge, ..QpCap::default() };
        let qp = receiver(pd, cq, cap)?;
        if max_wr == 0 {
            return Err(Error::Invalid("a work queue needs room for at least one request"));
        }
        Ok(Self(Arc::new(WorkQueue { qp: qp.in_role(Role::WorkQueue), cq: cq.clone() })))
    }

    /// Its completions have this for their QP number.
    pub fn number(&self) -> u32 {
        self.0.qp.number().get()
    }

    /// What was granted.
    pub fn cap(&self) -> QpCap {
        self.0.qp.cap()
    }

    pub fn state(&self) -> Result<WqState, Error> {
        Ok(match self.0.qp.query()?.state {
            QpState::Reset => WqState::Reset,
            QpState::Error => WqState::Error,
            _ => WqState::Ready,
        })
    }

    pub fn modify(&self, to: WqState) -> Result<(), Error> {
        let (port_num, _) = self.0.qp.context().ethernet_port()?;
        let step = |state, mask| {
            let attr = QpAttr { state, port_num, ..QpAttr::default() };
            self.0.qp.modify(&attr, AttrMask::STATE | mask).map(drop)
        };
        match (self.state()?, to) {
            (from, to) if from == to => Ok(()),
            (_, WqState::Reset) => step(QpState::Reset, AttrMask::empty()),
            (WqState::Ready, WqState::Error) => step(QpState::Error, AttrMask::empty()),
            (WqState::Reset, WqState::Ready) => step(QpState::Init, AttrMask::PORT)
                .and_then(|()| step(QpState::Rtr, AttrMask::empty())),
            _ => Err(Error::Invalid("a work queue goes RESET, RDY, ERR, and leaves ERR for RESET")),
        }
    }

    pub fn post_recv(&self, wr_id: u64, sges: &[Sge]) -> Result<(), Error> {
        self.0.qp.post_recv(wr_id, sges)
    }

    pub fn check_unused(&self) -> Result<(), Error> {
        check_unused(&self.0, Object::Wq)
    }
}

pub struct IndirectionTable(Arc<Table>);

struct Table {
    number: u32,
    /// Never empty.
    queues: Vec<Wq>,
}

impl IndirectionTable {
    pub fn new(context: &Context, queues: Vec<Wq>) -> Result<Self, Error> {
        if !queues.len().is_power_of_two() {
            return Err(Error::Invalid("the length of an indirection table is a power of two"));
        }
        let context = &context.shared;
        queues.iter().try_for_each(|queue| context.check_owns(queue.0.qp.context()))?;
        let number = context.own_process()?.numbers.serial() as u32;
        Ok(Self(Arc::new(Table { number, queues })))
    }

    /// Unique in the process.
    pub fn number(&self) -> u32 {
        self.0.number
    }

    /// An RSS QP, which has no queues of its own. The frames of its flows go to the table's.
    pub fn create_qp(&self, pd: &Pd, key: &[u8], fields: HashFields) -> Result<Qp, Error> {
        let table = self.0.queues.iter().map(|queue| queue.0.qp.number()).collect();
        let rss = Rss::new(key, fields, table).map_err(Error::Invalid)?;
        let qp = receiver(pd, &self.0.queues[0].0.cq, QpCap::default())?;
        Ok(qp.in_role(Role::Rss { rss, _table: self.0.clone() }))
    }

    pub fn check_unused(&self) -> Result<(), Error> {
        check_unused(&self.0, Object::IndirectionTable)
    }
}

scoped_by!(Wq, 0.qp);

impl Scoped for IndirectionTable {
    fn scope(&self) -> CallScope {
        self.0.queues[0].0.qp.context().scope()
    }
}
