//! `ibv_post_send`, `ibv_post_recv` and `ibv_post_srq_recv`.
//!
//! A request is recorded before the provider gets it. Afterwards another thread may have polled its
//! completion, and freed the memory that the request was in.

use std::ffi::c_int;
use std::iter::successors;
use std::sync::atomic::Ordering::Relaxed;

use softverbs_proto::work::{Opcode, Sge};
use softverbs_sys::*;

use super::adopt;
use super::call::{On, word, wrapped};
use crate::aside::{aside, failed};
use crate::careful::receives::Destination;
use crate::careful::{Outgoing, held, sends};
use crate::explain::posts;
use crate::history::ONE;
use crate::objects::{Context, Kind, QPS, Qp, ReceiveQueue, SRQS};
use crate::original::call;
use crate::process::rules_epoch;
use crate::request::{Request, sges_of};

const POST_SEND: &str = "ibv_post_send";

/// For a queue of which we keep no record, as in a forked child.
///
/// # Safety
/// The arguments are the program's, for the function that `choose` finds.
unsafe fn forward(choose: fn(&Context) -> Slot, arguments: [usize; 3]) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        On::Object
            .context(arguments[0])
            .map_or(libc::EINVAL, |it| call(choose(it), &arguments) as c_int)
    }
}

pub unsafe extern "C" fn post_send(
    qp: usize,
    wr: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the program's arguments.
    unsafe {
        let Some(state) = QPS
            .beside
            .get_quickly(qp)
            .filter(|it| it.posts_freely_in.load(Relaxed) == rules_epoch())
        else {
            return post_sends(qp, wr, bad);
        };
        if wr.is_null() || !(*wr).next.is_null() || (*wr).num_sge != 1 {
            return post_sends(qp, wr, bad);
        }
        let record = state.sends.add(state.sends.weight((*wr).send_flags));
        record.set(wr);
        record.set_first_sge((*wr).sg_list.cast::<Sge>().read());
        match call(state.post_send, &[qp, wr as usize, bad as usize]) as c_int {
            0 => 0,
            code => sends_refused(state, wr, code),
        }
    }
}

/// The provider has refused the list from `wr` on, which may be null.
///
/// # Safety
/// The list is the program's.
#[cold]
unsafe extern "C" fn sends_refused(qp: &Qp, wr: *mut ibv_send_wr, code: c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let list = successors(Some(wr).filter(|it| !it.is_null()), |&it| {
            Some((*it).next).filter(|it| !it.is_null())
        });
        qp.sends.withdraw(list.map(|wr| qp.sends.weight((*wr).send_flags)).sum());
        let first = (!wr.is_null()).then(|| Request::read(wr, qp.sends.max_sge));
        aside(|| posts::send_refused(POST_SEND, qp, first.as_slice(), code));
    }
    // If the compiler knew the result, it would keep that across the call, at a cost to every post.
    std::hint::black_box(code)
}

/// # Safety
/// As for [`post_send`].
#[inline(never)]
unsafe extern "C" fn post_sends(
    qp: usize,
    first: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    let arguments = [qp, first as usize, bad as usize];
    // SAFETY: the program's arguments. The registry keeps what it has adopted until the QP is destroyed.
    unsafe {
        let find = || QPS.beside.get(qp);
        let state = find().or_else(|| aside(|| adopt::qp(qp as _)).and_then(|_| find()));
        let Some(state) = state.filter(|state| state.is_ours() && !bad.is_null()) else {
            return forward(|context| context.ops().post_send, arguments);
        };
        let (mut wr, flag) = (first, &state.posts_freely_in);
        if flag.load(Relaxed) == rules_epoch()
            || aside(|| sends::free_epoch(state)).map(|it| flag.store(it, Relaxed)).is_some()
        {
            while !wr.is_null() {
                state
                    .sends
                    .add_whole(wr, sges_of((*wr).sg_list, (*wr).num_sge, state.sends.max_sge));
                wr = (*wr).next;
            }
            return match call(state.post_send, &arguments) as c_int {
                0 => 0,
                code => sends_refused(state, *bad, code),
            };
        }
        while !wr.is_null() {
            let (request, next) = (Request::read(wr, state.sends.max_sge), (*wr).next);
            let code = aside(|| {
                sends::submit(POST_SEND, state, vec![Outgoing { request, ..Outgoing::default() }])
            });
            if code != 0 {
                *bad = wr;
                return failed(code);
            }
            wr = next;
        }
        0
    }
}

/// The provider posts a request for it, so that must count among the QP's.
pub unsafe extern "C" fn bind_mw(qp: usize, mw: usize, bind: *mut ibv_mw_bind) -> usize {
    let (known, call) = (
        QPS.get(qp),
        wrapped!(ibv_bind_mw at context.ops.bind_mw on Qp -> Number, [qp, mw, bind as usize]),
    );
    let Some(known) = known else { return word(call.make()) };
    aside(|| held::release_of(&known));
    // SAFETY: the program's argument.
    let (wr_id, send_flags) = unsafe { ((*bind).wr_id, (*bind).send_flags) };
    let wr =
        ibv_send_wr { wr_id, send_flags, opcode: Opcode::BindWindow as u32, ..Default::default() };
    known.sends.add_request(&Request { wr, sges: Vec::new() });
    word(call.make().inspect_err(|_| known.sends.withdraw(known.sends.weight(send_flags))))
}

/// Posts a lone receive with one SGE, if nothing needs a closer look. `None` if it has not tried.
///
/// # Safety
/// The arguments are the program's, and `queue` is that of `object`.
#[inline(always)]
unsafe fn post_lone(
    queue: &ReceiveQueue,
    object: usize,
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> Option<c_int> {
    // SAFETY: the caller's promise.
    unsafe {
        if queue.posts_freely_in.load(Relaxed) != rules_epoch()
            || wr.is_null()
            || !(*wr).next.is_null()
            || (*wr).num_sge != 1
        {
            return None;
        }
        let record = queue.history.add(ONE);
        record.set_kind((*wr).wr_id, 1, 0);
        record.set_first_sge((*wr).sg_list.cast::<Sge>().read());
        Some(call(queue.post, &[object, wr as usize, bad as usize]) as c_int)
    }
}

macro_rules! receiver {
    ($name:ident, $registry:ident, $adopt:ident, |$state:ident| $queue:expr, $qp:expr) => {
        pub unsafe extern "C" fn $name(
            object: usize,
            wr: *mut ibv_recv_wr,
            bad: *mut *mut ibv_recv_wr,
        ) -> c_int {
            /// # Safety
            /// The object is alive.
            unsafe fn find<'a>(address: usize) -> Option<Destination<'a>> {
                // SAFETY: the caller's promise. The registry keeps what it has adopted.
                let $state = unsafe {
                    let find = || $registry.beside.get(address);
                    find().or_else(|| aside(|| adopt::$adopt(address as _)).and_then(|_| find()))
                }?;
                Some(Destination { device: $state.context.device, address, queue: $queue, qp: $qp })
            }

            #[inline(never)]
            unsafe extern "C" fn post_any(
                object: usize,
                wr: *mut ibv_recv_wr,
                bad: *mut *mut ibv_recv_wr,
            ) -> c_int {
                // SAFETY: the program's arguments.
                unsafe {
                    match find(object).filter(|it| it.device.process.is_ours() && !bad.is_null()) {
                        Some(destination) => post_receives(destination, wr, bad),
                        None => forward(
                            |context| context.ops().$name,
                            [object, wr as usize, bad as usize],
                        ),
                    }
                }
            }

            #[cold]
            unsafe extern "C" fn refused(object: usize, code: c_int) -> c_int {
                // SAFETY: the program's argument.
                let destination = unsafe { find(object) };
                aside(|| destination.map(|destination| destination.withdraw(1, 1, code)));
                code
            }

            // SAFETY: the program's arguments.
            unsafe {
                match $registry
                    .beside
                    .get_quickly(object)
                    .and_then(|$state| post_lone($queue, object, wr, bad))
                {
                    Some(0) => 0,
                    Some(code) => refused(object, code),
                    None => post_any(object, wr, bad),
                }
            }
        }
    };
}

receiver!(post_recv, QPS, qp, |qp| &qp.receives, Some(qp));
receiver!(post_srq_recv, SRQS, srq, |srq| &srq.queue, None);

/// # Safety
/// The arguments are the program's.
unsafe fn post_receives(
    to: Destination<'_>,
    first: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    let is_free = || to.queue.posts_freely_in.load(Relaxed) == rules_epoch();
    let rules = if is_free() { None } else { aside(|| to.rules()) };
    // SAFETY: the caller's promise. Each request's successor is read before the request is posted.
    unsafe {
        let list = |first: *mut ibv_recv_wr| {
            successors(Some(first).filter(|it| !it.is_null()), |&it| {
                Some((*it).next).filter(|it| !it.is_null())
            })
        };
        if rules.is_none() && !to.device.process.is_careful() {
            list(first).for_each(|wr| {
                to.queue.history.add_receive(
                    (*wr).wr_id,
                    sges_of((*wr).sg_list, (*wr).num_sge, to.queue.history.max_sge),
                )
            });
            let code = call(to.queue.post, &[to.address, first as usize, bad as usize]) as c_int;
            if code != 0 {
                aside(|| {
                    to.withdraw(
                        list(*bad).count() as u64,
                        (*bad).as_ref().map_or(0, |wr| wr.num_sge),
                        code,
                    )
                });
            }
            return code;
        }
        let refusal = |wr: *mut ibv_recv_wr| {
            Some((wr, aside(|| to.submit(rules.as_ref(), *wr)))).filter(|it| it.1 != 0)
        };
        list(first).find_map(refusal).map_or(0, |(wr, code)| {
            *bad = wr;
            failed(code)
        })
    }
}
