//! DEVX: objects that a program makes and changes with the adapter's own commands.
//!
//! Each function gets an output that is zero, and at least as long as a command's header.

use std::sync::Arc;

use softverbs_device::{Context, Cq, CqOptions, Error, IndirectMr, Listener, Pd, Qp, QpInit, Srq};
use softverbs_prm::capabilities::{Capabilities, VPORT_PORT, describe_port};
use softverbs_prm::command::{self, BadCommand, OBJECT_NUMBER, OPCODE, event};
use softverbs_prm::doorbell::RECORD_LEN;
use softverbs_prm::mkey::IndirectKey;
use softverbs_prm::qpc::{self, CreateDct, CreateQp, Receives};
use softverbs_prm::queues::{CreateCq, CreateRmp};
use softverbs_prm::wqe::BLOCK;
use softverbs_proto::ids::Key;
use softverbs_proto::profile::Features;
use softverbs_proto::qp::{QpCap, QpState, Transport};
use softverbs_proto::window::Binding;

use crate::cq::CqBuffer;
use crate::direct::{DirectCq, DirectQp, DirectSrq, Reported, send_offset};
use crate::events::{Event, EventChannel, Subscribers};
use crate::hca::Hca;
use crate::memory::Umem;

fn refused(cause: BadCommand) -> Error {
    match cause {
        BadCommand::Invalid(why) => Error::Invalid(why),
        BadCommand::Unsupported(what) => Error::Unsupported(what),
    }
}

/// For a command that is about no object.
pub fn general_command(context: &Context, input: &[u8], output: &mut [u8]) -> Result<(), Error> {
    let adapter = context.adapter();
    let limits = &adapter.profile.limits;
    match OPCODE.get(input) {
        command::QUERY_HCA_CAP => {
            let capabilities = Capabilities {
                vhca_id: adapter.index.into(),
                link: adapter.link,
                ports: adapter.profile.port.count,
                max_qp: limits.max_qp,
                max_cq: limits.max_cq,
                max_cqe: limits.max_cqe,
                max_srq: limits.max_srq,
                max_mr: limits.max_mr,
                max_pd: limits.max_pd,
                max_rd_atomic: limits.max_qp_rd_atom,
                has_dc: adapter.features().contains(Features::DC),
            };
            capabilities.answer(input, output);
            Ok(())
        }
        command::QUERY_HCA_VPORT_CONTEXT => context
            .query_port(VPORT_PORT.get(input).max(1))
            .map(|port| describe_port(output, &port)),
        // Zero says that no ports are bonded.
        command::QUERY_LAG => Ok(()),
        _ => Err(Error::Unsupported("that DEVX command")),
    }
}

/// Returns the state that results.
pub fn modify_qp(hca: &Hca, qp: &Qp, input: &[u8]) -> Result<QpState, Error> {
    check_qp_number(qp, input)?;
    let modification = qpc::modification(input, qp.transport(), hca.adapter.link, &qp.query()?);
    let (attr, mask) = modification.map_err(refused)?;
    qp.modify(&attr, mask)
}

pub fn query_qp(qp: &Qp, input: &[u8], output: &mut [u8]) -> Result<(), Error> {
    if OPCODE.get(input) != command::QUERY_QP {
        return Err(Error::Unsupported("that query of a QP"));
    }
    check_qp_number(qp, input)?;
    qpc::describe(output, qp.transport(), &qp.query()?);
    Ok(())
}

fn check_qp_number(qp: &Qp, input: &[u8]) -> Result<(), Error> {
    let is_ours = OBJECT_NUMBER.get(input) == qp.number().get();
    is_ours.then_some(()).ok_or(Error::Invalid("the command's qpn is not that of the object"))
}

/// In each, the direct side comes first, since it must be dropped first.
enum Kind {
    Pd(Pd),
    Key {
        _key: IndirectMr,
    },
    Cq {
        _direct: DirectCq,
        cq: Cq,
    },
    Srq {
        _direct: DirectSrq,
        srq: Srq,
    },
    /// A DC target has no queue of its own.
    Qp {
        direct: Option<DirectQp>,
        _reported: Reported,
        qp: Box<Qp>,
    },
}

pub struct DevxObject {
    kind: Kind,
    number: u32,
    parts: Parts,
}

/// What an object of any kind may have.
struct Parts {
    hca: Arc<Hca>,
    subscribers: Arc<Subscribers>,
    umems: Vec<Arc<Umem>>,
}

impl DevxObject {
    pub fn new(
        context: &Context,
        hca: &Arc<Hca>,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<Self, Error> {
        let mut parts = Parts { hca: hca.clone(), subscribers: Arc::default(), umems: Vec::new() };
        let (kind, number) = match OPCODE.get(input) {
            command::ALLOC_PD => {
                let pd = Pd::new(context)?;
                hca.number_pd(&pd).map(|number| (Kind::Pd(pd), number))
            }
            command::CREATE_MKEY => parts.key(IndirectKey::parse(input).map_err(refused)?),
            command::CREATE_CQ => parts.cq(context, CreateCq::parse(input).map_err(refused)?),
            command::CREATE_RMP => parts.rmp(CreateRmp::parse(input).map_err(refused)?),
            command::CREATE_QP => parts.qp(CreateQp::parse(input).map_err(refused)?),
            command::CREATE_DCT => {
                parts.dct(CreateDct::parse(input, hca.adapter.link).map_err(refused)?)
            }
            _ => Err(Error::Unsupported("DEVX objects of that kind")),
        }?;
        OBJECT_NUMBER.set(output, number);
        Ok(Self { kind, number, parts })
    }

    pub fn modify(&self, input: &[u8]) -> Result<(), Error> {
        let Kind::Qp { direct: Some(direct), qp, .. } = &self.kind else {
            return Err(Error::Unsupported("changes to DEVX objects other than QPs"));
        };
        if modify_qp(&self.parts.hca, qp, input)? == QpState::Reset {
            direct.restart();
        }
        Ok(())
    }

    pub fn query(&self, input: &[u8], output: &mut [u8]) -> Result<(), Error> {
        match &self.kind {
            Kind::Qp { direct: Some(_), qp, .. } => query_qp(qp, input, output),
            _ => Err(Error::Unsupported("queries of DEVX objects other than QPs")),
        }
    }

    pub fn subscribe(
        &self,
        channel: &Arc<EventChannel>,
        event_type: u8,
        cookie: u64,
    ) -> Result<(), Error> {
        self.parts.hca.access.check_ours()?;
        self.parts.subscribers.add(channel, Event { cookie, event_type, number: self.number });
        Ok(())
    }

    /// Fails if another object uses it. Otherwise it is to be dropped next.
    pub fn retire(&self) -> Result<(), Error> {
        match &self.kind {
            Kind::Pd(pd) => pd.check_unused(),
            Kind::Key { .. } => Ok(()),
            Kind::Cq { cq, .. } => cq.check_unused(),
            Kind::Srq { srq, .. } => srq.check_unused(),
            // This sends what has been rung, and so needs the direct side.
            Kind::Qp { qp, .. } => qp.check_unused().map(|()| qp.retire()),
        }
    }
}

impl Parts {
    fn listener(&self) -> Listener {
        let subscribers = self.subscribers.clone();
        Box::new(move |kind| event::type_of(kind).into_iter().for_each(|it| subscribers.raise(it)))
    }

    fn key(&self, wanted: IndirectKey) -> Result<(Kind, u32), Error> {
        let IndirectKey { pd, tag, access, iova, len, region, va } = wanted;
        let binding = Binding { key: Key(tag.into()), region, va, len, access };
        let key = IndirectMr::new(&self.hca.pd(pd)?, &binding, iova)?;
        let index = key.key().0 >> 8;
        Ok((Kind::Key { _key: key }, index))
    }

    fn cq(&mut self, context: &Context, wanted: CreateCq) -> Result<(Kind, u32), Error> {
        let (CreateCq { entries, entry_len, ignores_overrun, .. }, hca) = (wanted, &self.hca);
        let options = CqOptions { keeps_time: true, ignores_overrun, domain: None };
        let cq = Cq::extended(context, (entries - 1).max(1), None, 0, options)?;
        cq.divert_events(self.listener());
        let buffer = hca.memory(wanted.buffer, entries as usize * entry_len, &mut self.umems)?;
        let record = hca.memory(wanted.record, RECORD_LEN, &mut self.umems)?;
        let subscribers = self.subscribers.clone();
        let on_event = Box::new(move || subscribers.raise(event::COMPLETION));
        let memory = CqBuffer { buffer, record, entries, entry_len };
        let direct = DirectCq::new(hca, &cq, hca.uar(wanted.uar)?, memory, Some(on_event))?;
        let number = direct.number;
        Ok((Kind::Cq { _direct: direct, cq }, number))
    }

    fn rmp(&mut self, wanted: CreateRmp) -> Result<(Kind, u32), Error> {
        let (hca, shape) = (&self.hca, wanted.shape);
        let buffer = hca.memory(wanted.buffer, shape.bytes(), &mut self.umems)?;
        let record = hca.memory(wanted.record, RECORD_LEN, &mut self.umems)?;
        // One that the adapter has no room for yet is fetched when a message needs it.
        let srq = Srq::new(&hca.pd(wanted.pd)?, (shape.count - 1).max(1), shape.buffers())?;
        srq.divert_events(self.listener());
        let direct = DirectSrq::new(hca, &srq, shape, (record, buffer))?;
        let number = direct.number;
        Ok((Kind::Srq { _direct: direct, srq }, number))
    }

    fn qp(&mut self, wanted: CreateQp) -> Result<(Kind, u32), Error> {
        let (CreateQp { transport, blocks, .. }, hca) = (wanted, &self.hca);
        let (shape, srq) = match wanted.receives {
            _ if transport == Transport::Dci => (None, None),
            Receives::None => (None, None),
            Receives::Own(shape) => (Some(shape), None),
            Receives::Shared(number) => (None, Some(hca.srq(number)?)),
        };
        let len = send_offset(shape) + blocks as usize * BLOCK;
        let buffer = hca.memory(wanted.buffer, len, &mut self.umems)?;
        let record = hca.memory(wanted.record, RECORD_LEN, &mut self.umems)?;
        let (max_recv_wr, max_recv_sge) = shape.map_or((0, 0), |it| (it.count, it.buffers()));
        let init = QpInit {
            transport,
            send_cq: &hca.cq(wanted.send_cq)?,
            recv_cq: &hca.cq(wanted.receive_cq)?,
            srq: srq.as_ref(),
            cap: QpCap { max_recv_wr, max_recv_sge, ..QpCap::default() },
            signal_all: false,
        };
        let qp = Qp::new(&hca.pd(wanted.pd)?, &init)?;
        qp.divert_events(self.listener());
        let _reported = Reported::new(hca, &qp, wanted.reporting)?;
        let direct =
            DirectQp::new(hca, &qp, hca.uar(wanted.uar)?, (blocks, shape), (record, buffer))?;
        let number = qp.number().get();
        Ok((Kind::Qp { direct: Some(direct), _reported, qp: Box::new(qp) }, number))
    }

    fn dct(&self, wanted: CreateDct) -> Result<(Kind, u32), Error> {
        let hca = &self.hca;
        let (cq, srq) = (&hca.cq(wanted.cq)?, &hca.srq(wanted.srq)?);
        let init = QpInit {
            transport: Transport::Dct,
            send_cq: cq,
            recv_cq: cq,
            srq: Some(srq),
            cap: QpCap::default(),
            signal_all: false,
        };
        let qp = Qp::new(&hca.pd(wanted.pd)?, &init)?;
        qp.divert_events(self.listener());
        qp.set_dc_key(wanted.key)?;
        let (_reported, number) = (Reported::new(hca, &qp, wanted.reporting)?, qp.number().get());
        wanted.steps.iter().try_for_each(|(attr, mask)| qp.modify(attr, *mask).map(drop))?;
        Ok((Kind::Qp { direct: None, _reported, qp: Box::new(qp) }, number))
    }
}
