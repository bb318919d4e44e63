//! Queue pairs: making and connecting one.

mod completing;
mod posting;

use std::collections::BTreeMap;
use std::fmt;

use softverbs_device::seam::{Aim, Inquest};
use softverbs_device::{Channel, Cq, Qp, QpInit};
use softverbs_proto::ids::Psn;
use softverbs_proto::limits::PORT;
use softverbs_proto::qp::{AttrMask, QpAttr, QpCap, QpState, Transport};
use softverbs_proto::region::Access;

use crate::device::admit;
use crate::error::Attempt;
use crate::{Buffer, Device, Endpoint, Error, Operation, Options, RequestId, Result};

/// Reads and atomics that may be under way at once, in each direction.
const FETCHES: u8 = 16;
/// The code for 0.64 ms.
const RNR_TIMER: u8 = 12;
const RNR_FOR_EVER: u8 = 7;

/// One end of a reliable connection, with a completion queue and a descriptor of its own.
///
/// Posting never waits. Receives complete in the order of their posting, and so do the other
/// requests. Once one fails, the rest fail as [`Flushed`](crate::Status::Flushed). Dropping the
/// queue pair stops what is in flight, and then frees those buffers.
pub struct QueuePair {
    /// Before `in_flight`, so that the adapter has let go of the buffers when they are dropped.
    qp: Qp,
    in_flight: BTreeMap<RequestId, InFlight>,
    next_request: u64,
    /// Buffers for the results of atomics, kept for the next ones.
    spare_words: Vec<Buffer>,
    inquest: Inquest,
    cq: Cq,
    channel: Channel,
    endpoint: Endpoint,
    options: Options,
    is_connected: bool,
    device: Device,
}

struct InFlight {
    operation: Operation,
    buffer: Buffer,
}

impl QueuePair {
    pub(crate) fn new(device: &Device, options: Options) -> Result<Self> {
        const ACTION: &str = "make a queue pair";
        options.check()?;
        let (context, depth) = (device.context(), options.depth);
        let cap = QpCap { max_send_wr: depth, max_recv_wr: depth, ..QpCap::default() };
        let cap = cap.grant(false).trying_to(ACTION)?;

        device.admit("ibv_create_comp_channel")?;
        let channel = Channel::new(context).trying_to(ACTION)?;
        rustix::io::ioctl_fionbio(channel.fd(), true).trying_to(ACTION)?;
        device.admit("ibv_create_cq")?;
        let cq = Cq::new(context, 2 * depth, Some(&channel), 0).trying_to(ACTION)?;
        device.admit("ibv_create_qp")?;
        let (transport, send_cq, recv_cq) = (Transport::Rc, &cq, &cq);
        let init = QpInit { transport, send_cq, recv_cq, srq: None, cap, signal_all: true };
        let qp = Qp::new(device.pd(), &init).trying_to(ACTION)?;

        let endpoint = Endpoint {
            lid: context.query_port(PORT.into()).trying_to(ACTION)?.lid,
            qpn: qp.number(),
            psn: Psn::new(softverbs_os::random() as u32),
            gid: context.adapter().gid(0).unwrap_or_default(),
        };
        let this = Self {
            inquest: qp.inquest(),
            qp,
            in_flight: BTreeMap::new(),
            next_request: 0,
            spare_words: Vec::new(),
            cq,
            channel,
            endpoint,
            options,
            is_connected: false,
            device: device.clone(),
        };
        // Each region has its own say.
        let access = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        let attr = QpAttr { state: QpState::Init, access, port_num: PORT, ..QpAttr::default() };
        this.admit_change()?;
        this.change(&attr, AttrMask::ACCESS_FLAGS | AttrMask::PKEY_INDEX | AttrMask::PORT)?;
        Ok(this)
    }

    /// What the peer needs to connect to this one.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    /// Its number, for `qp=` in a fault rule.
    pub fn number(&self) -> u32 {
        self.endpoint.qpn.get()
    }

    /// Connects it, once. The peer must do the same with this one's endpoint.
    ///
    /// Nothing is sent, so a wrong endpoint shows only when the first request fails.
    pub fn connect(&mut self, peer: Endpoint) -> Result<()> {
        if self.is_connected {
            return Err(Error::invalid("the queue pair is connected already; make another"));
        }
        // Once for both steps, so that a refusal leaves it as it was.
        self.admit_change()?;
        let port = self.device.context().query_port(PORT.into()).trying_to("connect")?;
        let attr = QpAttr {
            address: peer.address(),
            path_mtu: port.mtu,
            dest_qpn: peer.qpn,
            rq_psn: peer.psn,
            sq_psn: self.endpoint.psn,
            max_rd_atomic: FETCHES,
            max_dest_rd_atomic: FETCHES,
            min_rnr_timer: RNR_TIMER,
            timeout: self.options.timeout_code(),
            retry_cnt: self.options.retries,
            rnr_retry: self.options.rnr_retries.unwrap_or(RNR_FOR_EVER),
            ..QpAttr::default()
        };
        let path = AttrMask::AV | AttrMask::PATH_MTU | AttrMask::DEST_QPN;
        let responder = AttrMask::RQ_PSN | AttrMask::MAX_DEST_RD_ATOMIC | AttrMask::MIN_RNR_TIMER;
        self.change(&QpAttr { state: QpState::Rtr, ..attr }, path | responder)?;
        let patience = AttrMask::TIMEOUT | AttrMask::RETRY_CNT | AttrMask::RNR_RETRY;
        let requester = AttrMask::SQ_PSN | AttrMask::MAX_QP_RD_ATOMIC;
        self.change(&QpAttr { state: QpState::Rts, ..attr }, patience | requester)?;
        self.is_connected = true;
        Ok(())
    }

    fn admit_change(&self) -> Result<()> {
        admit(self.device.context(), "ibv_modify_qp", self.qp.target())
    }

    fn change(&self, attr: &QpAttr, mask: AttrMask) -> Result<()> {
        self.qp.modify(attr, mask | AttrMask::STATE).map(drop).trying_to("set up the queue pair")
    }
}

impl fmt::Debug for QueuePair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QueuePair({}, {} in flight)", self.endpoint, self.in_flight.len())
    }
}
