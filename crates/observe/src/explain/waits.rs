//! Explains a wait for a completion event that cannot come.

use crate::log::{Finding, Log};
use crate::strict::report_or_explain;

/// A thread has waited for a second, although the CQ with this index holds completions. `place` says
/// where the oldest one's request was posted.
#[cold]
pub fn lost_wakeup(log: &Log, cq: u32, is_armed: bool, place: impl FnOnce() -> Option<String>) {
    let why = match is_armed {
        true => format!(
            "CQ {cq} holds completions that came before ibv_req_notify_cq, and those raise no event; \
             after you call ibv_req_notify_cq, poll until the CQ is empty"
        ),
        false => format!(
            "CQ {cq} holds completions, but no CQ of the channel is armed; call ibv_req_notify_cq \
             before the first wait and after each event"
        ),
    };
    let what = "ibv_get_cq_event waits for an event that cannot come".into();
    report_or_explain(log, Finding { topic: "hang", what, why }, place);
}
