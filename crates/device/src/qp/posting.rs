//! Checks a send request, and adds it to the send queue.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::hint::black_box;
use std::time::Instant;

use softverbs_fault::Subject;
use softverbs_observe::Error;
use softverbs_observe::calls::check_request_size;
use softverbs_observe::faults::{InjectedFault, SendRules};
use softverbs_observe::strict::{PostedSend, RemoteBytes};
use softverbs_os::heap;
use softverbs_os::mapping::prefetch_for_writing;
use softverbs_os::thread::thread_pointer;
use softverbs_proto::address::Mtu;
use softverbs_proto::efa;
use softverbs_proto::ids::Qpn;
use softverbs_proto::profile::Features;
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::read_depth::LONG_READ;
use softverbs_proto::work::{Opcode, Payload, Placement, SendFlags};

use super::context::QpContext;
use super::pair::QueuePair;
use super::request::{Datagram, SendRequest};
use super::send_queue::{Buffers, DatagramPath, Target, Wqe};
use super::state;
use crate::carrier::Endpoint;
use crate::process::Process;
use crate::process::lanes::lane;

/// The request goes out with the next [`transmit`](super::sending::transmit). `transport` is the
/// QP's: where the caller has it as a constant, the compiler drops what other transports need.
/// `follows_in_call` if the same call has posted the request before it.
#[inline(always)]
pub fn post(
    endpoint: &Endpoint,
    pair: &mut QueuePair,
    transport: Transport,
    request: &SendRequest<'_>,
    follows_in_call: bool,
) -> Result<(), Error> {
    let process = &endpoint.process;
    if let Some(link) = pair.context.link.as_ref().filter(|_| pair.context.queue.len() < 2) {
        prefetch_for_writing(link.coming_slot());
    }
    let epoch = process.board.rules.epoch();
    if !pair.context.faults.posts_freely(epoch) {
        before_post(endpoint, pair, epoch)?;
    }
    heap::check_room_for_request()?;
    let QueuePair { requester, context: qp, .. } = pair;
    follow_thread(qp);
    if matches!(qp.attr.state, QpState::Reset | QpState::Init | QpState::Rtr)
        && qp.refuses_early_requests()
    {
        return Err(Error::WrongState(qp.attr.state));
    }
    let accepted = accept(process, qp, transport, request, follows_in_call)?;
    qp.queue.push(new_wqe(qp, transport, request, accepted));
    requester.handle_post();
    if process.requests.is_some() {
        // The copy lets the original stay in registers.
        observe(process, qp, &black_box(*request));
    }
    if !matches!(qp.attr.state, QpState::Error | QpState::Sqe)
        && let Some(fault) = qp.faults.judge(request.opcode)
    {
        select_latest(qp, fault);
    }
    Ok(())
}

/// What a request's WQE has that does not follow from the request alone.
#[derive(Clone, Copy)]
pub struct Accepted {
    buffers: Buffers,
    /// For a read or an atomic.
    reads_ahead: u32,
}

/// Checks the request, and keeps what it has besides its WQE. The caller then queues a [`new_wqe`].
#[inline(always)]
pub fn accept(
    process: &Process,
    qp: &mut QpContext,
    transport: Transport,
    request: &SendRequest<'_>,
    follows_in_call: bool,
) -> Result<Accepted, Error> {
    admit(process, qp, transport, request)?;
    let (opcode, len) = (request.opcode, message_len(request.payload));
    let buffers = if transport.names_destination() || opcode.is_atomic() || !opcode.has_data() {
        keep_extras(qp, &black_box(*request), len)?
    } else {
        qp.queue.keep_buffers(&[], request.payload)
    };
    let ahead = opcode.returns_data().then(|| reads_ahead(qp, len, request.flags, follows_in_call));
    Ok(Accepted { buffers, reads_ahead: ahead.unwrap_or(0) })
}

#[inline(always)]
pub fn new_wqe(
    qp: &QpContext,
    transport: Transport,
    request: &SendRequest<'_>,
    Accepted { buffers, reads_ahead }: Accepted,
) -> Wqe {
    let (opcode, len) = (request.opcode, message_len(request.payload));
    let (va, key) = match request.datagram.filter(|_| transport == Transport::Ud) {
        Some(Datagram { qkey, .. }) => (0, if qkey >> 31 == 0 { qkey } else { qp.attr.qkey }),
        None if opcode.is_send() => (0, 0),
        None => (request.remote_addr, request.rkey.0),
    };
    let placement = if opcode == Opcode::Flush { request.placement } else { Placement::empty() };
    let flags =
        if qp.setup.signal_all { request.flags | SendFlags::SIGNALED } else { request.flags };
    let imm = match opcode.returns_data() {
        true => reads_ahead,
        false if opcode.uses_imm() => request.imm,
        false => 0,
    };
    let (wr_id, srqn) = (request.wr_id, request.srqn);
    let is_silent = !flags.contains(SendFlags::SIGNALED)
        && matches!(buffers, Buffers::One(_))
        && len <= Mtu::B256.bytes()
        && !transport.names_destination()
        && !opcode.needs_response();
    Wqe {
        wr_id,
        opcode,
        flags,
        placement,
        is_own: false,
        is_repeat: false,
        is_copied: false,
        is_silent,
        len,
        va,
        key,
        imm,
        srqn,
        buffers,
    }
}

/// A reliable QP moves to the lane of the thread that uses it, whenever no order is at stake. The
/// others may get no responses, so there is no telling when that is.
#[inline(always)]
pub fn follow_thread(qp: &mut QpContext) {
    if qp.thread != thread_pointer() {
        change_lane(qp);
    }
}

#[cold]
fn change_lane(qp: &mut QpContext) {
    if qp.queue.is_empty() && (qp.transport().is_reliable() || qp.lane.is_none()) {
        let lane = Some(lane());
        qp.is_addressed &= std::mem::replace(&mut qp.lane, lane) == lane;
        qp.thread = thread_pointer();
    }
}

/// Takes back the latest `count` requests, none of which has been sent.
pub fn withdraw(process: &Process, qp: &mut QpContext, count: usize) {
    // A failure of the adapter may have flushed them already.
    let len = qp.queue.len().saturating_sub(count);
    qp.queue.truncate(len);
    qp.faults.retain(qp.queue.number(0), len);
    process
        .requests
        .iter()
        .for_each(|it| it.sends_withdrawn(qp.setup.identity.qpn, qp.queue.posted()));
}

/// The checks that refuse a request at once.
#[inline(always)]
fn admit(
    process: &Process,
    qp: &QpContext,
    transport: Transport,
    request: &SendRequest<'_>,
) -> Result<(), Error> {
    let (cap, profile) = (&qp.setup.cap, qp.setup.profile);
    if !profile.has(Features::for_opcode(request.opcode)) {
        return Err(Error::UnknownOpcode(request.opcode));
    } else if !request.opcode.runs_on(transport) && !passes_unchecked(qp, request.opcode) {
        return Err(Error::WrongTransport(request.opcode, transport));
    } else if qp.send_slots_used() >= cap.max_send_wr {
        return Err(why_full(process, qp));
    }
    let (count, inline) = match request.payload {
        Payload::Registered(list) => (list.len(), None),
        Payload::Inline(_) if request.opcode.returns_data() => {
            return Err(Error::Invalid("a read or an atomic cannot be inline"));
        }
        Payload::Inline(pieces) => {
            (pieces.len(), Some(pieces.iter().map(|piece| piece.len() as u64).sum()))
        }
    };
    let most = match request.opcode {
        Opcode::Read => cap.max_send_sge.min(profile.limits.max_sge_rd),
        _ => cap.max_send_sge,
    };
    check_request_size(count as u64, most, inline, cap.max_inline_data)
}

/// Whether the provider leaves it to the adapter to find that an unreliable QP cannot do this.
#[cold]
fn passes_unchecked(qp: &QpContext, opcode: Opcode) -> bool {
    !qp.setup.profile.posting.checks_transport
        && matches!(qp.transport(), Transport::Uc | Transport::Ud)
        && !opcode.is_local()
}

/// Inline data has passed [`admit`]. Other buffers count as `u32::MAX` bytes if they have more.
#[inline(always)]
fn message_len(payload: Payload<'_>) -> u32 {
    match payload {
        Payload::Registered([sge]) => sge.length,
        Payload::Registered(list) => list.iter().fold(0, |sum, sge| sge.length.saturating_add(sum)),
        Payload::Inline(pieces) => pieces.iter().map(|piece| piece.len() as u32).sum(),
    }
}

/// Tells a send queue that polling would relieve from one that nothing will.
#[cold]
fn why_full(process: &Process, qp: &QpContext) -> Error {
    let depth = qp.setup.cap.max_send_wr;
    let will_drain = depth == 0
        || qp.setup.signal_all
        || qp.queue.iter().any(|wqe| wqe.flags.contains(SendFlags::SIGNALED))
        || process.scheduled(|it, _, _| it.holds_completion_for(qp.setup.send_cq)) == Some(true)
        || process.cqs.queues.at(qp.setup.send_cq).state.lock().has_sends_of(qp.setup.index)
        // Another thread has just polled.
        || qp.send_slots_used() < depth;
    if will_drain { Error::SendQueueFull(depth) } else { Error::NothingSignalled(depth) }
}

/// Checks and keeps what a datagram, an atomic, a bind or a flush has besides its buffers.
#[inline(never)]
fn keep_extras(qp: &mut QpContext, request: &SendRequest<'_>, len: u32) -> Result<Buffers, Error> {
    let SendRequest { opcode, payload, .. } = *request;
    if qp.transport().is_connectionless() {
        let (path, target) = target_of_request(qp, request)?;
        let buffers = keep_operands(qp, request)?;
        qp.queue.datagrams.push_back(path);
        qp.queue.targets.push_back(target);
        return Ok(buffers);
    } else if qp.transport() == Transport::Ud && !opcode.runs_on(Transport::Ud) {
        // It fails when its turn comes.
        qp.queue.datagrams.push_back(DatagramPath::default());
    } else if qp.transport() == Transport::Ud {
        let Datagram { ah, qpn, .. } =
            request.datagram.ok_or(Error::Invalid("a datagram needs an address handle"))?;
        if ah.is_efa {
            check_efa_request(qp, request)?;
        }
        ah.limit.check(len)?;
        let header = ah.header(len.saturating_add(if opcode.has_immediate() { 4 } else { 0 }));
        let (destination, group) = (ah.destination, ah.group.filter(|_| qpn == Qpn::MULTICAST));
        qp.queue.datagrams.push_back(DatagramPath {
            destination,
            group,
            qpn,
            sl: ah.reported_sl,
            has_grh: header.is_some(),
        });
        return Ok(qp.queue.keep_buffers(header.as_ref().map_or(&[], |header| header), payload));
    }
    keep_operands(qp, request)
}

/// Where a request of a DC initiator or an SRD QP goes.
fn target_of_request(
    qp: &QpContext,
    request: &SendRequest<'_>,
) -> Result<(DatagramPath, Target), Error> {
    if request.opcode.is_local() {
        return Ok(Default::default());
    }
    const NO_ADDRESS: &str =
        "a DC or SRD request needs an address, which only ibv_wr_* can give a read or a write";
    let Datagram { ah, qpn, qkey } = request.datagram.ok_or(Error::Invalid(NO_ADDRESS))?;
    let key = match qp.transport() {
        Transport::Srd => check_efa_request(qp, request).map(|()| qkey.into())?,
        _ => request.dc_key,
    };
    let path = DatagramPath {
        destination: ah.connected_destination(),
        qpn,
        sl: ah.sl,
        ..Default::default()
    };
    Ok((path, Target { key, grh: ah.grh, ..Target::default() }))
}

fn check_efa_request(qp: &QpContext, request: &SendRequest<'_>) -> Result<(), Error> {
    let SendRequest { opcode, flags, payload, .. } = *request;
    let is_signalled = qp.setup.signal_all || flags.contains(SendFlags::SIGNALED);
    efa::check_request(opcode, flags, is_signalled, payload).map_err(Error::Invalid)
}

fn keep_operands(qp: &mut QpContext, request: &SendRequest<'_>) -> Result<Buffers, Error> {
    let SendRequest { opcode, payload, .. } = *request;
    if opcode.is_atomic() {
        let operands = [request.compare_add, request.swap].map(u64::to_ne_bytes);
        return Ok(qp.queue.keep_buffers(operands.as_flattened(), payload));
    } else if !opcode.has_data()
        && !matches!(payload, Payload::Registered([]) | Payload::Inline([]))
    {
        return Err(Error::Invalid("a bind, an invalidation or a flush has no buffers"));
    }
    match (opcode, request.binding) {
        (Opcode::Flush, _) if request.placement.is_empty() => {
            return Err(Error::Invalid("a flush needs a placement type"));
        }
        (Opcode::BindWindow, None) => return Err(Error::Invalid("a bind needs a window")),
        (Opcode::BindWindow, Some(binding)) => qp.queue.bindings.push_back(*binding),
        _ => {}
    }
    Ok(qp.queue.keep_buffers(&[], payload))
}

/// How many earlier reads and atomics an adapter would still be answering when this one arrives.
#[inline(never)]
fn reads_ahead(qp: &mut QpContext, len: u32, flags: SendFlags, follows_in_call: bool) -> u32 {
    let (place, number) = (qp.queue.len(), qp.queue.number(qp.queue.len()));
    let goes_on = qp.reads.goes_on_with(number);
    if !goes_on && u64::from(len) < LONG_READ {
        return 0;
    }
    // The requests of one call arrive together, however long this thread takes over them.
    let now = qp.reads.posted.filter(|_| goes_on && follows_in_call);
    let waits_for = if flags.contains(SendFlags::FENCE) { 0 } else { place };
    qp.reads
        .add(number, len.into(), now.unwrap_or_else(Instant::now), waits_for, qp.attr.max_rd_atomic)
        .into()
}

/// Lets the fault rules of this epoch refuse the call, or fail the adapter first.
#[cold]
fn before_post(endpoint: &Endpoint, qp: &mut QueuePair, epoch: u32) -> Result<(), Error> {
    endpoint.process.outages.follow();
    state::follow_adapter(endpoint, qp);
    match qp.context.faults.rules.as_deref() {
        Some((known, rules)) if *known == epoch => rules.check_post(),
        _ => find_rules(&endpoint.process, &mut qp.context, epoch),
    }
}

#[cold]
fn find_rules(process: &Process, qp: &mut QpContext, epoch: u32) -> Result<(), Error> {
    let (all, subject) = (
        process.rules.current(),
        Subject { device: Some(qp.setup.adapter.device_name()), qpn: Some(qp.setup.identity.qpn) },
    );
    let rules = if qp.is_manager() {
        SendRules::default()
    } else {
        SendRules::new(&all, qp.transport(), subject)
    };
    if !rules.may_refuse_post() && !all.has_timed_rules() {
        qp.faults.posts_freely_in = u64::from(epoch) + 1;
    }
    qp.faults.judged_opcodes = rules.opcodes();
    qp.faults.rules.insert(Box::new((epoch, rules))).1.check_post()
}

/// A fault rule has chosen the request that has just been queued.
#[cold]
pub fn select_latest(qp: &mut QpContext, fault: Box<InjectedFault>) {
    qp.faults.selected.push_back((qp.queue.number(qp.queue.len() - 1), fault));
}

/// Shows the request that has just been queued to `--strict` and the memory checkers.
#[cold]
fn observe(process: &Process, qp: &QpContext, request: &SendRequest<'_>) {
    let Some(wqe) = qp.queue.get(qp.queue.len() - 1).filter(|_| !qp.is_manager()) else { return };
    let (qpn, has_remote) = (qp.setup.identity.qpn, !wqe.opcode.remote_access().is_empty());
    let dest_qpn = request.datagram.map_or(qp.attr.dest_qpn, |datagram| datagram.qpn);
    let addressee = if qp.transport() == Transport::XrcSend { wqe.srqn } else { dest_qpn };
    let remote = || RemoteBytes {
        process: target_of(process, qp, addressee),
        key: request.rkey,
        address: wqe.va,
        len: wqe.len,
    };
    let posted = PostedSend {
        qpn,
        attr: &qp.attr,
        requested: qp.setup.requested,
        number: qp.queue.posted().wrapping_sub(1),
        wr_id: request.wr_id,
        opcode: request.opcode,
        flags: wqe.flags,
        payload: request.payload,
        dest_qpn,
        is_unordered: qp.transport() == Transport::Srd,
        remote: has_remote.then(remote),
    };
    if !matches!(qp.attr.state, QpState::Error | QpState::Sqe) {
        process.requests.iter().for_each(|requests| requests.send_posted(&posted));
    }
    if process.settings.strict {
        posted.check(&process.log);
        let is_signalled = wqe.flags.contains(SendFlags::SIGNALED);
        process.cqs.audit(qp.setup.send_cq, |it| {
            it.send_posted(&process.log, qpn, posted.number, is_signalled)
        });
    }
}

/// A number that is equal for the requests to one process. Of another host, only the address is known.
fn target_of(process: &Process, qp: &QpContext, qpn: Qpn) -> u64 {
    match qp.remote {
        Some(remote) => BuildHasherDefault::<DefaultHasher>::new().hash_one(remote.host.0),
        None => process.member_with(qpn).map_or(0, |member| member.raw().into()),
    }
}
