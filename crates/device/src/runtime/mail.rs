//! Finishes what peers have left in the mailbox, when they executed requests in this process.

use super::responses;
use super::state::Runtime;
use crate::qp::state;

#[inline(always)]
pub fn has_mail(runtime: &Runtime) -> bool {
    let mailbox = &runtime.process().segment.mailbox;
    mailbox.has_receives() || mailbox.has_marks()
}

#[cold]
pub fn read(runtime: &Runtime) {
    collect_receives(runtime);
    let mailbox = &runtime.process().segment.mailbox;
    if mailbox.has_marks() {
        mailbox.take_marks(|index| {
            _ = runtime.qps.with(index, |qp| state::follow_record(&runtime.endpoint, qp))
        });
    }
}

/// Completes the receives that peers have filled, and before them the requests that they may be
/// replies to.
#[inline(always)]
pub fn collect_receives(runtime: &Runtime) {
    while runtime.process().segment.mailbox.has_receives() && !collect_after_responses(runtime) {}
}

/// False if more has been delivered meanwhile.
#[cold]
fn collect_after_responses(runtime: &Runtime) -> bool {
    let seen = runtime.process().segment.mailbox.deliveries();
    runtime
        .endpoint
        .peers
        .list()
        .all
        .iter()
        .for_each(|peer| responses::read_before_reply(runtime, peer));
    runtime.process().collect_only(Some(seen))
}
