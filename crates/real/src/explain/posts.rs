//! Work requests that a provider refuses when they are posted.

use std::sync::atomic::{AtomicU32, Ordering};

use softverbs_observe::Error;
use softverbs_observe::calls::{self, Failure, Subject};
use softverbs_observe::journal::Counter;
use softverbs_os::Errno;
use softverbs_proto::qp::{QpState, within};

use crate::objects::{Qp, ReceiveQueue};
use crate::process::Process;
use crate::request::Request;

/// Whether the request fits one entry of the QP's send queue.
pub fn check_size(qp: &Qp, request: &Request) -> Result<(), Error> {
    let (cap, inline) = (&qp.setup.cap, request.is_inline().then(|| request.len()));
    let count = request.wr.num_sge.cast_unsigned().into();
    calls::check_request_size(count, cap.max_send_sge, inline, cap.max_inline_data)
}

/// Whether the QP takes the request once `ahead` others have been added. `state` is slow.
pub fn check_send(
    qp: &Qp,
    request: &Request,
    ahead: usize,
    state: impl FnOnce() -> Option<QpState>,
) -> Result<(), Error> {
    if let Some((opcode, transport)) = request.opcode().zip(qp.setup.transport)
        && !opcode.runs_on(transport)
    {
        return Err(Error::WrongTransport(opcode, transport));
    }
    check_size(qp, request)?;
    let (depth, mut outstanding) = (qp.setup.cap.max_send_wr, qp.outstanding_sends());
    if outstanding.len() + ahead >= depth as usize {
        let will_drain = outstanding.len() == 0 || outstanding.any(|it| qp.sends.is_signalled(it));
        return Err(if will_drain {
            Error::SendQueueFull(depth)
        } else {
            Error::NothingSignalled(depth)
        });
    }
    match state() {
        Some(state @ (QpState::Reset | QpState::Init | QpState::Rtr)) => {
            Err(Error::WrongState(state))
        }
        _ => Ok(()),
    }
}

/// Programs that post until the queue is full must not pay for an explanation each time.
fn is_worth_a_look(process: &Process, errno: Errno) -> bool {
    const FLOOD: u32 = 256;
    static FULL_QUEUES: AtomicU32 = AtomicU32::new(0);
    let earlier = if matches!(errno, Errno::NOMEM | Errno::NOSPC) {
        FULL_QUEUES.fetch_add(1, Ordering::Relaxed)
    } else {
        0
    };
    earlier < FLOOD || earlier.is_multiple_of(FLOOD) || {
        Counter::RefusedCalls.add_to(&process.log.segment);
        false
    }
}

/// `code` is what the provider has returned, which some make negative.
fn refused(
    process: &Process,
    name: &'static str,
    code: i32,
    cause: impl FnOnce() -> Option<Failure>,
) {
    let errno = Errno::from_raw_os_error(code.saturating_abs().clamp(1, 4095));
    if process.is_ours() && is_worth_a_look(process, errno) {
        match cause() {
            Some(failure) => calls::refused(name, &failure.numbered(errno)),
            None => super::calls::unexplained(name, errno, ""),
        }
    }
}

/// The provider has refused these requests, which are not in the QP's history.
pub fn send_refused(name: &'static str, qp: &Qp, requests: &[Request], code: i32) {
    refused(qp.device().process, name, code, || {
        let state = || Some(qp.attr()?.state);
        let check = |(ahead, request)| check_send(qp, request, ahead, state).err();
        let error = requests.iter().enumerate().find_map(check)?;
        Some(Failure::from(error).about(Subject::Qp(qp.qpn)))
    });
}

pub fn check_receive_size(queue: &ReceiveQueue, count: i32) -> Result<(), Error> {
    Ok(within("num_sge", count.cast_unsigned().into(), queue.max_sge).map(drop)?)
}

/// `qp` is `None` for an SRQ. `count` is that of the receive's SGEs.
pub fn receive_refused(
    process: &Process,
    qp: Option<&Qp>,
    queue: &ReceiveQueue,
    count: i32,
    code: i32,
) {
    refused(
        process,
        if qp.is_some() { "ibv_post_recv" } else { "ibv_post_srq_recv" },
        code,
        || {
            let error = match (check_receive_size(queue, count), qp) {
                (_, Some(qp)) if qp.setup.srq.is_some() => calls::RECEIVES_FROM_SRQ,
                (Err(error), _) => error,
                _ if code.saturating_abs() == libc::ENOMEM => Error::ReceiveQueueFull(queue.depth),
                _ => qp?
                    .attr()
                    .filter(|it| it.state == QpState::Reset)
                    .map(|it| Error::WrongState(it.state))?,
            };
            Some(qp.into_iter().fold(error.into(), |it: Failure, qp| it.about(Subject::Qp(qp.qpn))))
        },
    );
}
