//! Shows send requests to the fault rules, `--strict` and `--chaos`, and then posts or holds them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Instant;

use softverbs_chaos::Freedom;
use softverbs_observe::Error;
use softverbs_observe::calls::{self, Failure, Subject};
use softverbs_observe::faults::SendRules;
use softverbs_observe::strict::{PostedSend, RemoteBytes};
use softverbs_os::thread;
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::work::{Payload, SendFlags};

use super::held::{self, Held};
use super::outgoing::{Outgoing, build};
use crate::explain::posts;
use crate::objects::{Notes, QPS, Qp};
use crate::process::rules_epoch;

/// The rules for the QP as they are now, with their epoch.
fn rules(qp: &Qp) -> (u64, Arc<SendRules>) {
    let (epoch, known) = (rules_epoch(), qp.notes.lock().rules.clone());
    known.filter(|known| known.0 == epoch).unwrap_or_else(|| {
        let rules =
            SendRules::new(&qp.device().process.rules.current(), qp.transport(), qp.subject());
        qp.notes.lock().rules.insert((epoch, Arc::new(rules))).clone()
    })
}

/// The present epoch of the rules, if nothing needs to see the QP's requests in it.
pub fn free_epoch(qp: &Qp) -> Option<u64> {
    let (epoch, rules) = rules(qp);
    if rules.opcodes() != 0 || rules.may_refuse_post() || qp.device().process.is_careful() {
        return None;
    }
    // Under this lock, a request that is no longer held has reached the provider.
    let _held = held::lock();
    (qp.notes.lock().held == 0).then_some(epoch)
}

/// A refusal of our own, as the provider would report it.
fn refuse(name: &'static str, qp: &Qp, error: Error) -> i32 {
    let failure = Failure::from(error).about(Subject::Qp(qp.qpn));
    calls::refused(name, &failure);
    failure.errno().raw_os_error()
}

/// Posts all of `batch` or none, and returns what the call `name` must.
///
/// # Safety
/// The program is in that call, and lends the buffers that have not been copied.
pub unsafe fn submit(name: &'static str, qp: &Qp, mut batch: Vec<Outgoing>) -> i32 {
    let (mut held, (_, rules), chaos) =
        (held::lock(), rules(qp), qp.device().process.settings().chaos);
    let state = || Some(qp.known_attr()?.state);
    let mut flaw = None;
    for (ahead, Outgoing { request, .. }) in batch.iter().enumerate() {
        let size =
            || if chaos.has(Freedom::Grants) { posts::check_size(qp, request) } else { Ok(()) };
        if let Err(error) = rules.check_post().and_then(|()| size()) {
            return refuse(name, qp, error);
        }
        flaw = flaw.or_else(|| posts::check_send(qp, request, ahead, state).err());
    }
    let (is_behind, is_broken) = {
        let Notes { held, has_failed, injected, .. } = &*qp.notes.lock();
        (*held > 0, *has_failed || injected.is_some())
    };
    // What our rules would refuse is for the provider to decide, unless it would overtake others.
    let is_sound = match flaw {
        Some(error) if is_behind => return refuse(name, qp, error),
        flaw => flaw.is_none() && !is_broken && state() != Some(QpState::Error),
    };
    let (first, mut weight, mut dues) = (qp.sends.posted(), 0, Vec::new());
    for outgoing in &mut batch {
        let (request, number) = (&outgoing.request, qp.sends.posted());
        qp.sends.add_request(request);
        weight += qp.sends.weight(request.wr.send_flags);
        check_strictly(qp, number, outgoing);
        outgoing.fault =
            request.opcode().filter(|_| is_sound).and_then(|opcode| rules.judge(opcode));
        let due = due(&held, qp, number, outgoing, is_sound);
        let is_chosen = outgoing.fault.as_ref().is_some_and(|fault| fault.failure().is_some());
        dues.push(if is_chosen { held.wait_for_turn(qp, number, outgoing, due) } else { due });
    }
    let requests: Vec<_> = batch.iter().map(|outgoing| outgoing.request.clone()).collect();
    let is_plain = |it: &Outgoing| !it.steps.is_empty() && it.fault.is_none();
    let code = if dues.iter().all(Option::is_none) && batch.iter().all(is_plain) {
        build(qp, &batch)
    } else {
        // SAFETY: the caller's promise.
        let mut codes = batch
            .into_iter()
            .zip(dues)
            .map(|(it, due)| unsafe { issue_or_hold(&mut held, qp, it, due) });
        codes.find(|&code| code != 0).unwrap_or(0)
    };
    if code != 0 {
        qp.sends.withdraw(weight);
        qp.device().requests.iter().for_each(|requests| requests.sends_withdrawn(qp.qpn, first));
        posts::send_refused(name, qp, &requests, code);
    }
    code
}

/// When the request may go to the provider. `None` is at once.
fn due(held: &Held, qp: &Qp, number: u32, outgoing: &Outgoing, is_sound: bool) -> Option<Instant> {
    let (request, chaos) = (&outgoing.request, qp.device().process.settings().chaos);
    let has_buffers = !request.is_inline() && request.len() > 0;
    let hold =
        request.opcode().and_then(|opcode| qp.schedule.hold(number.into(), opcode, has_buffers));
    let delay = outgoing.fault.as_ref().and_then(|fault| fault.delay());
    let own = hold.max(delay).filter(|_| is_sound).map(|time| Instant::now() + time);
    // Only that freedom lets a request overtake those of other QPs.
    let others =
        held.last_due().filter(|_| is_sound && !chaos.is_empty() && !chaos.has(Freedom::QpOrder));
    let notes = &mut *qp.notes.lock();
    let earlier = notes.last_due.filter(|&due| notes.held > 0 || due > Instant::now() && is_sound);
    notes.last_due = own.max(others).max(earlier);
    notes.last_due
}

/// # Safety
/// As for [`submit`].
unsafe fn issue_or_hold(
    held: &mut Held,
    qp: &Qp,
    mut outgoing: Outgoing,
    due: Option<Instant>,
) -> i32 {
    let due = due.or_else(|| Some(Instant::now()).filter(|_| qp.notes.lock().held > 0));
    if let Some((due, shared)) = due.zip(QPS.get(qp.handle.address)) {
        if outgoing.can_wait() {
            // SAFETY: the caller's promise.
            unsafe { outgoing.keep_inline_data() };
            held.add(shared, outgoing, due);
            return 0;
        }
        thread::sleep(due.saturating_duration_since(Instant::now()));
        held.release_due(due);
    }
    outgoing.issue(qp)
}

fn check_strictly(qp: &Qp, number: u32, Outgoing { request, inline, .. }: &Outgoing) {
    let Some((requests, opcode)) = qp.device().requests.as_ref().zip(request.opcode()) else {
        return;
    };
    let Some(attr) = qp.known_attr() else { return };
    let pieces: Vec<&[u8]> = match inline {
        Some(data) => vec![data],
        None if !request.is_inline() => Vec::new(),
        None => (request.sges.iter().filter(|sge| sge.length > 0))
            // SAFETY: the program lends these bytes until its call returns.
            .map(|sge| unsafe {
                std::slice::from_raw_parts(sge.addr as *const u8, sge.length as usize)
            })
            .collect(),
    };
    let is_datagram = qp.transport().names_destination();
    // Keys are unique on an adapter, so one address stands for all the processes behind it.
    let peer = (
        attr.address.dlid,
        attr.address.grh.map(|grh| grh.dgid),
        qp.notes.lock().sockets.map(|it| it.peer.ip()),
    );
    let process = BuildHasherDefault::<DefaultHasher>::new().hash_one(peer);
    let remote = request.remote().filter(|_| !is_datagram);
    let posted = PostedSend {
        qpn: qp.qpn,
        attr: &attr,
        requested: qp.setup.requested,
        number,
        wr_id: request.wr.wr_id,
        opcode,
        flags: request.flags()
            | if qp.setup.signals_all { SendFlags::SIGNALED } else { SendFlags::empty() },
        payload: if request.is_inline() {
            Payload::Inline(&pieces)
        } else {
            Payload::Registered(&request.sges)
        },
        dest_qpn: if is_datagram { request.remote_qpn() } else { attr.dest_qpn },
        is_unordered: qp.transport() == Transport::Srd,
        remote: remote.map(|(address, key)| RemoteBytes {
            process,
            key,
            address,
            len: request.len() as u32,
        }),
    };
    if !matches!(attr.state, QpState::Error | QpState::Sqe) {
        requests.send_posted(&posted);
    }
    let (log, is_signalled) =
        (&qp.device().process.log, posted.flags.contains(SendFlags::SIGNALED));
    posted.check(log);
    qp.setup
        .send_cq
        .iter()
        .for_each(|cq| cq.audit(|it| it.send_posted(log, qp.qpn, number, is_signalled)));
}
