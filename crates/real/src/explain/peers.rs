//! Puts the facts of both ends together, if the other is under `--real` on this host too.
//!
//! The end that notices a failure first asks the other, and both keep the cause. So the second can
//! explain its own failure although the first has exited by then.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use softverbs_observe::explain::COMPLETION;
use softverbs_observe::explain::responder::damage;
use softverbs_observe::journal::Counter;
use softverbs_observe::log::Finding;
use softverbs_os::mapping::SharedFile;
use softverbs_os::socket::{Connection, Received};
use softverbs_os::thread;
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::Transport;
use softverbs_proto::work::{Opcode, Sge, Status};

use super::messages::{Body, End, Message, Sender, Sent};
use super::responder::judge;
use crate::objects::{Device, QPS, Qp, Sockets};
use crate::process::Process;
use crate::request::Request;

/// The kind of message that comes with a file which holds a [`Message`].
pub const ABOUT_A_FAILURE: u64 = 16;
/// How long a process that is running gets to answer.
const ANSWER_TIME: Duration = Duration::from_secs(2);
/// How many requests, and how many receives, are looked at for one failure.
pub const MOST_SUSPECTS: usize = 256;

/// The QP's own end, and the one that it is connected to.
fn ends(qp: &Qp) -> Option<[End; 2]> {
    if qp.device().is_iwarp {
        let Sockets { own, peer } = qp.notes.lock().sockets?;
        return Some([own, peer].map(|it| End {
            gid: it.ip().into(),
            number: it.port().into(),
            ..End::default()
        }));
    }
    let attr = qp.attr().filter(|_| matches!(qp.transport(), Transport::Rc | Transport::Uc))?;
    let gid = attr.address.grh.unwrap_or_default().dgid;
    let peer = End { lid: attr.address.dlid, gid, number: attr.dest_qpn.get() };
    Some([End { number: qp.qpn.get(), ..End::default() }, peer])
}

/// The QP of this process that the message is for.
fn addressee(Message { from, to, .. }: &Message) -> Option<Arc<Qp>> {
    let on = |device: &Device| {
        if device.is_iwarp {
            return QPS
                .all()
                .into_iter()
                .find(|qp| qp.device().is_iwarp && ends(qp) == Some([*to, *from]));
        }
        let qp = QPS.numbered(device, Qpn::new(to.number))?;
        let port = qp.context.port(qp.attr()?.port_num)?;
        (port.has_lid(to.lid) || port.has_gid(to.gid)).then_some(qp)
    };
    Device::all().into_iter().find_map(on)
}

fn sender(qp: &Qp, requests: &[Request]) -> Option<Sender> {
    // One that never reaches the peer keeps its place, as a write of nothing, which no responder checks.
    let sent = |request: &Request| {
        let (address, key) = request.remote().unwrap_or_default();
        let len = request.len().try_into().unwrap_or(u32::MAX);
        let opcode = request.opcode().filter(|it| !it.is_local());
        Sent {
            opcode: opcode.unwrap_or(Opcode::Write),
            len: opcode.map_or(0, |_| len),
            address,
            key: key.0,
        }
    };
    let (transport, mtu) = (qp.setup.transport?, qp.attr()?.path_mtu);
    let (first_psn, requests) =
        (qp.notes.lock().first_psns[0], requests.iter().map(sent).collect());
    Some(Sender { qpn: qp.qpn.get(), transport, mtu, first_psn, requests })
}

/// What this process has to say to a message. `is_own` if it is from this process too.
fn answer(message: &Message, is_own: bool) -> Option<Body> {
    let qp = addressee(message)?;
    let is_its_peer = || ends(&qp).is_some_and(|[_, peer]| peer.number == message.from.number);
    match &message.body {
        Body::Failed(status, sender) => {
            let (history, receives) = (&qp.receive_queue().history, QPS.outstanding_receives(&qp));
            let receives: Vec<_> =
                receives.take(MOST_SUSPECTS).map(|it| history.get(it).sges).collect();
            let verdict = judge(&qp, sender, *status, &receives)?;
            let (log, why) = (&qp.device().process.log, verdict.why);
            if let Some((counter, what)) = damage(&verdict.request, verdict.refusal) {
                qp.notes.lock().cause = Some(why.clone());
                // No completion of this QP will tell. Within one process, the failed request says more.
                if matches!(counter, Counter::RefusedRequests) {
                    counter.add_to(&log.segment);
                    let finding = Finding { topic: COMPLETION, what, why: why.clone() };
                    (!is_own).then(|| finding.tell(log));
                }
            }
            Some(Body::Cause(verdict.place, why))
        }
        Body::Broken if is_its_peer() => {
            // On iWARP, a request completes when it has left, so it may have failed after that.
            let numbers: Vec<_> = match qp.device().is_iwarp {
                true => qp.sends.kept().take(MOST_SUSPECTS).collect(),
                false => qp.outstanding_sends().take(MOST_SUSPECTS).collect(),
            };
            let requests: Vec<_> = numbers.into_iter().map(|it| qp.sends.get(it)).collect();
            Some(Body::Requests(sender(&qp, &requests)?))
        }
        Body::Cause(_, why) if is_its_peer() => {
            qp.notes.lock().cause = Some(why.clone());
            // Any answer ends the other end's wait.
            Some(Body::Broken)
        }
        _ => None,
    }
}

fn send(connection: &Connection, message: &Message) -> Option<()> {
    let file = SharedFile::holding(&message.to_bytes()).ok()?;
    connection.send(ABOUT_A_FAILURE << 32, &[file.as_fd()]).ok()
}

/// For our thread: another process has sent this file.
pub fn serve(connection: &Connection, file: SharedFile) -> Option<()> {
    let question = Message::parse(&file.contents().ok()?)?;
    send(
        connection,
        &Message { from: question.to, to: question.from, body: answer(&question, false)? },
    )
}

/// The answer of the process that has the other end of the QP.
fn ask(qp: &Qp, body: Body) -> Option<Body> {
    let ([from, to], Process { fabric, member, .. }) = (ends(qp)?, qp.device().process);
    let question = Message { from, to, body };
    if let Some(answer) = answer(&question, true) {
        return Some(answer);
    }
    let others = fabric.members().filter(|other| other != member);
    let connections = others.filter_map(|other| fabric.connect(other).ok());
    let mut asked: Vec<_> = connections.filter(|it| send(it, &question).is_some()).collect();
    let (deadline, mut answer) = (Instant::now() + ANSWER_TIME, None);
    while !asked.is_empty() && answer.is_none() && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(200));
        asked.retain(|connection| match connection.receive() {
            Received::Message(_, [Some(file), _]) => {
                answer = SharedFile::from(file).contents().ok().and_then(|it| Message::parse(&it));
                false
            }
            Received::Nothing => connection.pid().and_then(thread::is_stopped) != Some(true),
            _ => false,
        });
    }
    answer.map(|message| message.body)
}

/// Why the peer has given one of these requests its status, and the place of that one.
pub fn why_refused_there(qp: &Qp, requests: &[Request], status: Status) -> Option<(usize, String)> {
    let asked = sender(qp, requests).and_then(|sender| ask(qp, Body::Failed(status, sender)));
    match asked {
        Some(Body::Cause(place, why)) => Some((place, why)),
        _ => Some((0, qp.notes.lock().cause.clone()?)),
    }
}

/// Why the QP has refused a request of its peer's, which has taken `receive` if there is one.
pub fn why_refused_here(qp: &Qp, receive: Option<Vec<Sge>>) -> Option<String> {
    let asked = || {
        let Body::Requests(sender) = ask(qp, Body::Broken)? else { return None };
        let why = judge(qp, &sender, Status::RemoteInvalidRequest, receive.as_slice())?.why;
        ask(qp, Body::Cause(0, why.clone()));
        Some(why)
    };
    let known = || qp.notes.lock().cause.clone();
    // The peer may find the cause, and exit, while we ask.
    known().or_else(asked).or_else(known)
}
