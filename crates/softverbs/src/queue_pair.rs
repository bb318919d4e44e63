//! Queue pairs: connecting one, posting requests to it, and taking their completions.

use std::collections::BTreeMap;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use softverbs_device::FailureCause;
use softverbs_device::{Channel, Cq, Payload, Qp, QpInit, SendRequest};
use softverbs_observe::calls::Scoped;
use softverbs_os::Errno;
use softverbs_proto::ids::{Key, Psn};
use softverbs_proto::limits::PORT;
use softverbs_proto::qp::{AttrMask, QpAttr, QpCap, QpState, Transport};
use softverbs_proto::region::Access;
use softverbs_proto::work::{self, CompletionFlags, CompletionOpcode, Opcode, Sge};

use crate::domain::Domain;
use crate::error::{Attempt, admit};
use crate::memory::WORD;
use crate::{
    Buffer, Completion, Endpoint, Error, ErrorKind, Operation, Options, Remote, RequestId, Result,
    Status, allocate,
};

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
    failure_cause: FailureCause,
    cq: Cq,
    channel: Channel,
    endpoint: Endpoint,
    options: Options,
    is_connected: bool,
    domain: Arc<Domain>,
}

struct InFlight {
    operation: Operation,
    buffer: Buffer,
}

impl QueuePair {
    pub(crate) fn new(domain: &Arc<Domain>, options: Options) -> Result<Self> {
        const ACTION: &str = "make a queue pair";
        options.check()?;
        let (context, depth) = (&domain.context, options.depth);
        let cap = QpCap { max_send_wr: depth, max_recv_wr: depth, ..QpCap::default() };
        let cap = domain.pd.profile().grant(cap, false).trying_to(ACTION)?;

        admit(context, "ibv_create_comp_channel", context.scope())?;
        let channel = Channel::new(context).trying_to(ACTION)?;
        rustix::io::ioctl_fionbio(channel.fd(), true).trying_to(ACTION)?;
        admit(context, "ibv_create_cq", context.scope())?;
        let cq = Cq::new(context, 2 * depth, Some(&channel), 0).trying_to(ACTION)?;
        admit(context, "ibv_create_qp", context.scope())?;
        let (transport, send_cq, recv_cq) = (Transport::Rc, &cq, &cq);
        let init = QpInit { transport, send_cq, recv_cq, srq: None, cap, signal_all: true };
        let qp = Qp::new(&domain.pd, &init).trying_to(ACTION)?;

        let endpoint = Endpoint {
            lid: context.query_port(PORT.into()).trying_to(ACTION)?.lid,
            qpn: qp.number(),
            psn: Psn::new(softverbs_os::random() as u32),
            gid: context.adapter().default_gid().map(|entry| entry.gid).unwrap_or_default(),
        };
        let this = Self {
            failure_cause: qp.failure_cause(),
            qp,
            in_flight: BTreeMap::new(),
            next_request: 0,
            spare_words: Vec::new(),
            cq,
            channel,
            endpoint,
            options,
            is_connected: false,
            domain: domain.clone(),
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
        let port = self.domain.context.query_port(PORT.into()).trying_to("connect")?;
        let adapter = self.domain.context.adapter();
        let fetches = adapter.profile.fetches(FETCHES);
        let attr = QpAttr {
            address: peer.address(adapter.default_gid().map_or(0, |entry| entry.index as u8)),
            path_mtu: port.mtu,
            dest_qpn: peer.qpn,
            rq_psn: peer.psn,
            sq_psn: self.endpoint.psn,
            max_rd_atomic: fetches,
            max_dest_rd_atomic: fetches,
            min_rnr_timer: RNR_TIMER,
            timeout: self.options.timeout_code(),
            rate_limit: self.options.kilobits().unwrap_or(0),
            retry_cnt: self.options.retries,
            rnr_retry: self.options.rnr_retries.unwrap_or(RNR_FOR_EVER),
            ..QpAttr::default()
        };
        let path = AttrMask::AV | AttrMask::PATH_MTU | AttrMask::DEST_QPN;
        let responder = AttrMask::RQ_PSN | AttrMask::MAX_DEST_RD_ATOMIC | AttrMask::MIN_RNR_TIMER;
        self.change(&QpAttr { state: QpState::Rtr, ..attr }, path | responder)?;
        let retries = AttrMask::TIMEOUT | AttrMask::RETRY_CNT | AttrMask::RNR_RETRY;
        let mut requester = AttrMask::SQ_PSN | AttrMask::MAX_QP_RD_ATOMIC;
        requester.set(AttrMask::RATE_LIMIT, attr.rate_limit > 0);
        self.change(&QpAttr { state: QpState::Rts, ..attr }, retries | requester)?;
        self.is_connected = true;
        Ok(())
    }

    fn admit_change(&self) -> Result<()> {
        admit(&self.domain.context, "ibv_modify_qp", self.qp.scope())
    }

    fn change(&self, attr: &QpAttr, mask: AttrMask) -> Result<()> {
        self.qp.modify(attr, mask | AttrMask::STATE).map(drop).trying_to("set up the queue pair")
    }
}

/// A request that is refused has no effect, and its error [has the buffer](Error::into_buffer).
impl QueuePair {
    /// Offers the buffer's whole capacity for the peer's next message.
    pub fn receive(&mut self, buffer: Buffer) -> Result<RequestId> {
        let room = buffer.capacity();
        self.post(Operation::Receive, buffer, room, |this, id, sges| {
            this.qp.post_recv(id.0, sges).trying_to("post the receive")
        })
    }

    /// Sends the buffer's bytes to the peer's oldest receive.
    pub fn send(&mut self, buffer: Buffer) -> Result<RequestId> {
        self.request(Operation::Send, buffer, empty_request(Opcode::Send))
    }

    /// Like [`Self::send`], with a value for the peer's completion.
    pub fn send_with_immediate(&mut self, buffer: Buffer, immediate: u32) -> Result<RequestId> {
        let request = SendRequest { imm: immediate.to_be(), ..empty_request(Opcode::SendWithImm) };
        self.request(Operation::Send, buffer, request)
    }

    /// Copies the buffer's bytes into a region of the peer, which is not told.
    pub fn write(&mut self, buffer: Buffer, to: Remote) -> Result<RequestId> {
        self.request(Operation::Write, buffer, remote_request(Opcode::Write, to))
    }

    /// Like [`Self::write`], and then completes the peer's oldest receive with the value.
    pub fn write_with_immediate(
        &mut self,
        buffer: Buffer,
        to: Remote,
        immediate: u32,
    ) -> Result<RequestId> {
        let request =
            SendRequest { imm: immediate.to_be(), ..remote_request(Opcode::WriteWithImm, to) };
        self.request(Operation::Write, buffer, request)
    }

    /// Replaces the buffer's bytes with as many from a region of the peer.
    pub fn read(&mut self, buffer: Buffer, from: Remote) -> Result<RequestId> {
        self.request(Operation::Read, buffer, remote_request(Opcode::Read, from))
    }

    /// Adds to an aligned `u64` in a region of the peer, wrapping around.
    pub fn fetch_add(&mut self, word: Remote, addend: u64) -> Result<RequestId> {
        let request = SendRequest { compare_add: addend, ..remote_request(Opcode::FetchAdd, word) };
        self.atomic(Operation::FetchAdd, request)
    }

    /// Sets an aligned `u64` in a region of the peer to `new`, if it is `expected`.
    pub fn compare_swap(&mut self, word: Remote, expected: u64, new: u64) -> Result<RequestId> {
        let request = SendRequest {
            compare_add: expected,
            swap: new,
            ..remote_request(Opcode::CompareSwap, word)
        };
        self.atomic(Operation::CompareSwap, request)
    }

    fn atomic(&mut self, operation: Operation, request: SendRequest<'_>) -> Result<RequestId> {
        let word =
            self.spare_words.pop().map_or_else(|| allocate::buffer(&self.domain, WORD), Ok)?;
        self.request(operation, word, request).map_err(|error| error.returning(None))
    }

    fn request(
        &mut self,
        operation: Operation,
        buffer: Buffer,
        request: SendRequest<'_>,
    ) -> Result<RequestId> {
        let len = buffer.len();
        self.post(operation, buffer, len, |this, id, sges| {
            if !this.is_connected {
                return Err(Error::invalid("the queue pair takes only receives until it connects"));
            }
            let request =
                SendRequest { wr_id: id.0, payload: Payload::Registered(sges), ..request };
            this.qp.post_send(&request).trying_to("post the request")
        })
    }

    /// Has `hand_over` give the first `len` bytes of the buffer to the adapter.
    fn post(
        &mut self,
        operation: Operation,
        buffer: Buffer,
        len: usize,
        hand_over: impl FnOnce(&Self, RequestId, &[Sge]) -> Result<()>,
    ) -> Result<RequestId> {
        let id = RequestId(self.next_request);
        let outcome = if buffer.is_in(&self.domain) {
            // Some adapters take an element of no bytes for one of 2 GiB.
            hand_over(self, id, (len > 0).then(|| buffer.sge(len)).as_slice())
        } else {
            Err(Error::invalid("the buffer and the queue pair belong to different devices"))
        };
        if let Err(error) = outcome {
            return Err(error.returning(Some(buffer)));
        }
        self.next_request += 1;
        self.in_flight.insert(id, InFlight { operation, buffer });
        Ok(id)
    }
}

impl QueuePair {
    /// Takes the next completion, if there is one.
    ///
    /// A request that has failed comes as an error of the kind [`ErrorKind::Failed`], with the
    /// cause and the buffer. Go on polling for the buffers of the others.
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        let mut next = None;
        self.cq.poll_as("ibv_poll_cq", 1, |entry| next = Some(*entry)).trying_to("poll")?;
        let ended = next.and_then(|it| Some((it, self.in_flight.remove(&RequestId(it.wr_id))?)));
        ended.map(|(entry, request)| self.finish(&entry, request)).transpose()
    }

    /// Like [`Self::poll`], but sleeps until there is a completion. After `timeout` it fails with
    /// [`ErrorKind::TimedOut`], and says what is being waited for.
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion> {
        let start = Instant::now();
        let mut is_armed = false;
        loop {
            if let Some(completion) = self.poll()? {
                return Ok(completion);
            }
            match timeout.saturating_sub(start.elapsed()) {
                Duration::ZERO => return Err(self.timed_out(timeout)),
                left if is_armed => self.sleep(left)?,
                _ => self.arm()?,
            }
            is_armed = !is_armed;
        }
    }

    /// Clears the [descriptor](Self::as_fd), and has the next completion make it readable.
    ///
    /// Those that are there already do not count. So an event loop arms, polls until `None`, waits
    /// for the descriptor, and starts again. It may be woken for nothing.
    pub fn arm(&mut self) -> Result<()> {
        while self.channel.next_event().is_ok() {
            self.cq.acknowledge_completion_events(1);
        }
        self.cq.req_notify_cq(false).trying_to("arm the queue pair")
    }

    fn sleep(&self, longest: Duration) -> Result<()> {
        let longest = Timespec::try_from(longest).ok();
        match rustix::event::poll(&mut [PollFd::new(self, PollFlags::IN)], longest.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(errno) => Err(errno).trying_to("wait"),
        }
    }

    fn finish(&mut self, entry: &work::Completion, request: InFlight) -> Result<Completion> {
        let InFlight { mut operation, mut buffer } = request;
        let request = RequestId(entry.wr_id);
        let is_atomic = matches!(operation, Operation::FetchAdd | Operation::CompareSwap);
        if let Some(status) = Status::of(entry.status) {
            let error = Error::new(ErrorKind::Failed(status), self.why_failed(entry));
            return Err(error.about(request).returning((!is_atomic).then_some(buffer)));
        }
        let mut immediate = None;
        if operation == Operation::Receive {
            let has_immediate = entry.flags.contains(CompletionFlags::WITH_IMM);
            immediate = has_immediate.then_some(u32::from_be(entry.imm));
            if entry.opcode == CompletionOpcode::ReceiveWriteWithImm {
                operation = Operation::ReceiveWrite;
                buffer.set_len(0);
            } else {
                buffer.set_len(entry.byte_len as usize);
            }
        }
        let (buffer, previous) = if is_atomic {
            let previous = buffer.first_chunk().copied().map(u64::from_ne_bytes);
            self.spare_words.push(buffer);
            (None, previous)
        } else {
            (Some(buffer), None)
        };
        Ok(Completion { request, operation, buffer, immediate, previous })
    }

    fn why_failed(&self, entry: &work::Completion) -> String {
        let work::Completion { wr_id, qpn, status, .. } = *entry;
        let what = format!("wr_id {wr_id} on QP {qpn} failed with {status}");
        match (status, self.failure_cause.get()) {
            (work::Status::Flushed, Some(cause)) => format!("{what}, after {cause}"),
            (_, None) if self.qp.scope().has_failed => {
                format!("{what}: a fault rule has made the adapter fail")
            }
            (work::Status::Flushed, None) => format!("{what}: the QP is in the error state"),
            (_, cause) => cause.unwrap_or(what),
        }
    }

    fn timed_out(&self, timeout: Duration) -> Error {
        let is_receive = |request: &InFlight| request.operation == Operation::Receive;
        let why = match self.qp.waiting_for() {
            Some(why) => why,
            None if self.in_flight.is_empty() => "nothing is in flight".into(),
            None if !self.is_connected => "it is not connected".into(),
            None if self.in_flight.values().all(is_receive) => "no message has arrived".into(),
            None => "its requests are still on their way".into(),
        };
        let what = format!("nothing completed on QP {} in {timeout:?}", self.endpoint.qpn);
        Error::new(ErrorKind::TimedOut, format_args!("{what}: {why}"))
    }
}

/// For `poll`, `epoll` or an async runtime, with [`QueuePair::arm`]. Wait for it, but do not read
/// it or change its flags.
impl AsFd for QueuePair {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.fd()
    }
}

impl fmt::Debug for QueuePair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QueuePair({}, {} in flight)", self.endpoint, self.in_flight.len())
    }
}

fn empty_request(opcode: Opcode) -> SendRequest<'static> {
    SendRequest::new(opcode, Payload::Registered(&[]))
}

fn remote_request(opcode: Opcode, at: Remote) -> SendRequest<'static> {
    SendRequest { remote_addr: at.address, rkey: Key(at.key), ..empty_request(opcode) }
}
