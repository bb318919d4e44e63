//! Says once that some of the program's queues are out of our sight.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::objects::Device;

/// `how` says what the program does.
pub fn queues(device: &Device, how: &str) {
    static HAS_SAID: AtomicBool = AtomicBool::new(false);
    device.regions.note_unseen_key();
    if device.process.is_ours() && !HAS_SAID.swap(true, Ordering::Relaxed) {
        device.process.log.say(format_args!(
            "this program {how}, which --real cannot see: those requests get no explanations, \
             faults or checks (for UCX, UCX_TLS=rc_verbs,ud_verbs avoids that)"
        ));
    }
}
