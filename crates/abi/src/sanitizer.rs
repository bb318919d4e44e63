//! What ThreadSanitizer needs to know of a program's calls.
//!
//! It sees none of our atomics and locks, but it does see our calls of `memcpy` and `free`, and
//! would take them for races. So it is told to ignore those, and told instead which of the
//! program's calls happen before which:
//!
//! - Posting to a send queue comes before the completions of that QP.
//! - Any post or set-up call comes before whatever arrives later: a receive, the result of a read,
//!   an error or an event. Another process may have passed the cause on by any QP. ThreadSanitizer
//!   treats sockets in the same way.
//! - Acknowledging an event comes before the destruction that waits for it.

use std::ffi::c_char;
use std::sync::atomic::AtomicU8;

use softverbs_os::tsan;
use softverbs_proto::limits::MAX_QP;
use softverbs_proto::work::{Completion, CompletionOpcode, Status};

/// Only the addresses matter. They are never touched, and so cost no memory.
static FABRIC: AtomicU8 = AtomicU8::new(0);
static SEND_QUEUES: [AtomicU8; MAX_QP as usize] = [const { AtomicU8::new(0) }; _];

/// The launcher names a file with the same line in `TSAN_OPTIONS`, since a program may replace either.
pub extern "C" fn __tsan_default_suppressions() -> *const c_char {
    c"called_from_lib:libsoftverbs.so.0\n".as_ptr()
}

/// Our thread makes a process multi-threaded, which would forbid its children to open a device.
pub extern "C" fn __tsan_default_options() -> *const c_char {
    c"die_after_fork=0".as_ptr()
}

fn send_queue(qp_num: u32) -> &'static AtomicU8 {
    &SEND_QUEUES[qp_num as usize % SEND_QUEUES.len()]
}

/// Call it before anything that can cause a message or an event.
#[inline(always)]
pub fn before_output() {
    tsan::release(&FABRIC);
}

/// Call it after anything that has taken a message or an event.
#[inline(always)]
pub fn after_input() {
    tsan::acquire(&FABRIC);
}

#[inline(always)]
pub fn before_send(qp_num: impl FnOnce() -> u32) {
    if tsan::is_on() {
        note_send(qp_num());
    }
}

#[cold]
fn note_send(qp_num: u32) {
    tsan::release(send_queue(qp_num));
    before_output();
}

#[inline(always)]
pub fn after_completion(completion: &Completion) {
    if tsan::is_on() {
        note_completion(completion);
    }
}

#[cold]
fn note_completion(completion: &Completion) {
    match (completion.status, completion.opcode) {
        (Status::Success, CompletionOpcode::Send | CompletionOpcode::Write) => {
            tsan::acquire(send_queue(completion.qpn.get()));
        }
        _ => after_input(),
    }
}
