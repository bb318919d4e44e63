//! Why a call was refused, and what to do about it.

use softverbs_fault::errno_name;
use softverbs_os::{Errno, memory};
use softverbs_proto::qp::{OverLimit, QpState};
use softverbs_proto::transition::ModifyError;

use super::failure::{Cause, Failure, Subject};
use super::names::is_teardown;
use super::pending;
use crate::error::{Error, Object};
use crate::explain::range;
use crate::journal::Counter;
use crate::log::{Finding, Log};

pub fn refused(name: &'static str, failure: &Failure) {
    let errno = failure.errno();
    let (why, subject) = match &failure.cause {
        Cause::Unstated if errno == Errno::OPNOTSUPP => {
            ("the adapter does not offer what it asks for".into(), None)
        }
        Cause::Unstated => match shortage(errno) {
            Some(why) => (why.into(), None),
            None => return,
        },
        Cause::OutOfOrder => {
            (format!("the state of the id does not allow that; {}", proper_order(name)), None)
        }
        Cause::Mistake(cause) => (cause.to_string(), None),
        Cause::Described(cause) => (cause.to_string(), None),
        Cause::Adapter(cause) => match &cause.error {
            // A rule speaks for itself, and the others are ordinary outcomes.
            Error::Injected(_) | Error::System(Errno::AGAIN | Errno::INTR) => return,
            error => {
                let model = cause.profile.filter(|_| error.depends_on_model());
                let on = model.map(|it| format!("on {} ({}), ", it.name, it.model));
                (on.unwrap_or_default() + &explain(error, cause.subject), cause.subject)
            }
        },
    };
    let symbol = errno_name(errno.raw_os_error());
    let what = match subject {
        Some(Subject::Qp(qpn)) => format!("{name} on QP {qpn} failed with {symbol}"),
        _ => format!("{name} failed with {symbol}"),
    };
    let finding = Finding { topic: name, what, why };
    if may_be_probe(name, failure) {
        return pending::hold(finding);
    }
    if let Some(log) = Log::any() {
        Counter::RefusedCalls.add_to(&log.segment);
    }
    if errno == Errno::BUSY && is_teardown(name) {
        pending::tell_unless_leaving(finding);
    } else {
        finding.tell_anywhere();
    }
}

/// Whether trying is the only way, or the usual way, to find out.
fn may_be_probe(name: &str, failure: &Failure) -> bool {
    let is_inline_limit = matches!(
        &failure.cause,
        Cause::Adapter(cause)
            if matches!(cause.error, Error::OverLimit(OverLimit { what: "max_inline_data", .. }))
    );
    let is_posting = name.contains("_post_") || name.contains("_wr_");
    is_inline_limit
        || name.contains("_query_") && !matches!(failure.cause, Cause::Described(_))
        || failure.errno() == Errno::OPNOTSUPP && !is_posting
}

/// The cause, and the cure unless that is plain from it.
pub fn explain(error: &Error, subject: Option<Subject>) -> String {
    let cure = match error {
        Error::System(errno) => return explain_system(*errno, subject),
        // The directory is not to blame, though it was where this showed.
        Error::Join(_) | Error::Site(_) | Error::Port(_) | Error::Interface(_)
            if error.errno() == Errno::MFILE.raw_os_error() =>
        {
            return explain_system(Errno::MFILE, None);
        }
        Error::Modify(ModifyError::Illegal { .. }) => {
            "a QP goes RESET, INIT, RTR, RTS, one call for each step, and leaves ERR only for RESET"
        }
        Error::Modify(ModifyError::Missing { .. }) => "add that to attr_mask, with its fields set",
        Error::Modify(ModifyError::Unexpected { .. }) => {
            "leave that out of attr_mask for this step and this type of QP"
        }
        Error::OverLimit(OverLimit { what: "num_sge", .. }) => {
            "raise max_recv_sge, or an SRQ's max_sge, when creating the queue"
        }
        Error::RequestTooLarge(OverLimit { what: "num_sge", .. }) => {
            "raise max_send_sge when creating the QP"
        }
        Error::RequestTooLarge(_) => {
            "raise max_inline_data when creating the QP, or leave IBV_SEND_INLINE out"
        }
        Error::OverLimit(_) | Error::Modify(ModifyError::OverLimit(_)) => {
            "ask for no more than that"
        }
        Error::SendQueueFull(_) => {
            "a request keeps its place until its completion is polled, so poll the CQ first"
        }
        Error::NothingSignalled(_) => {
            "places come back only when a later completion is polled, so set IBV_SEND_SIGNALED at \
             least once in that many requests"
        }
        Error::ReceiveQueueFull(_) => {
            "a receive keeps its place until its completion is polled, so poll the CQ first, or \
             create a deeper queue"
        }
        Error::Exhausted(..) => "use fewer, or look for a leak with `softverbs status`",
        Error::ExhaustedOnHost { .. } => {
            "all that use the adapter share its limit, so use fewer in each, or keep unrelated runs \
             apart with --isolate"
        }
        Error::LockedMemory { .. } => {
            "register less at a time, or have `ulimit -l` raised on the cluster, also for its jobs"
        }
        Error::InUse(object) => release(*object),
        Error::WrongState(QpState::Reset) => {
            "receives can be posted from INIT on, and sends in RTS"
        }
        Error::WrongState(_) => "move it to RTS before sending",
        _ => return error.to_string(),
    };
    format!("{error}; {cure}")
}

fn release(object: Object) -> &'static str {
    match object {
        Object::Pd => "first destroy its QPs, SRQs, address handles, windows and memory regions",
        Object::Wq => "first destroy the indirection tables that have it",
        Object::IndirectionTable => "first destroy the RSS QPs that use it",
        Object::Td => "first free the parent domains that have it",
        Object::Xrcd => "first destroy its SRQs and target QPs",
        Object::Mr => "first invalidate or free the windows that are bound to it",
        Object::Dm => "first deregister the regions that lie in it",
        Object::Channel => "first destroy the CQs that use it",
        Object::Cq | Object::Srq | Object::Counter => "first destroy the QPs that use it",
        Object::Qp => "first detach it from its multicast groups",
    }
}

fn explain_system(errno: Errno, subject: Option<Subject>) -> String {
    match (errno, subject) {
        (Errno::FAULT, Some(Subject::Memory { address, len })) => {
            let range = range(address, len);
            if memory::fault_in(address, len, false).is_ok() {
                format!(
                    "{range} is not all writable, but the access flags allow writing; register \
                     read-only memory without IBV_ACCESS_LOCAL_WRITE"
                )
            } else {
                format!("{range} is not all mapped; check the pointer and the length")
            }
        }
        // Any machine can pin a small range, so then it is our own tables that had no room.
        (Errno::NOMEM, Some(Subject::Memory { len, .. })) if len > 16 << 20 => {
            format!("{len} bytes are more than this machine could pin; check the length")
        }
        (Errno::FAULT, _) => "the memory is not all mapped, or not writable as asked".into(),
        (Errno::AGAIN, _) => "no thread can be started; check `ulimit -u`".into(),
        (Errno::NOMEM, _) => "the process has no memory left; check `ulimit -v`".into(),
        _ => shortage(errno).map_or_else(|| errno.to_string(), Into::into),
    }
}

/// For the numbers that mean the same whichever call gives them.
fn shortage(errno: Errno) -> Option<&'static str> {
    Some(match errno {
        Errno::MFILE => "the process has no descriptor left; raise `ulimit -n`",
        Errno::FBIG => "shared memory counts as a file; raise `ulimit -f`",
        Errno::NOSPC | Errno::DQUOT => {
            "the runtime directory is full; make room there, or set SOFTVERBS_DIR to another"
        }
        _ => return None,
    })
}

/// Where an rdma_cm call belongs among the others.
fn proper_order(name: &str) -> &'static str {
    match name {
        "rdma_bind_addr" => "an id is bound once, before it listens or resolves",
        "rdma_listen" => "only a new or a bound id can listen",
        "rdma_resolve_addr" => "only a new or a bound id can resolve an address, so make another",
        "rdma_resolve_route" => "call it after RDMA_CM_EVENT_ADDR_RESOLVED",
        "rdma_connect" => {
            "call it once, after RDMA_CM_EVENT_ROUTE_RESOLVED; a retry needs a new id"
        }
        "rdma_accept" | "rdma_reject" => {
            "call it once, on the new id of an RDMA_CM_EVENT_CONNECT_REQUEST, while the peer waits"
        }
        "rdma_establish" => "call it after RDMA_CM_EVENT_CONNECT_RESPONSE",
        "rdma_set_option" => "set options before binding the id",
        _ => "first bind or resolve its address",
    }
}
