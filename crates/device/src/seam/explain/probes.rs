//! Refusals that programs provoke to learn what the adapter can do.
//!
//! A probe cannot be told from a mistake when it is made. So the latest one is held back, and
//! explained only if the program builds nothing after it and then exits with a failure.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use softverbs_os::fork::ProcessLocal;
use softverbs_os::process;
use softverbs_os::sync::Lock;

use crate::seam::calls::clears_up;
use crate::seam::voice::Finding;

/// Whether anything has ever been held.
static HOOKED: AtomicBool = AtomicBool::new(false);

fn held() -> &'static Lock<Option<Finding>> {
    static HELD: ProcessLocal<Lock<Option<Finding>>> = ProcessLocal::new();
    HELD.get_or_init(Lock::default)
}

impl Finding {
    /// Keeps it back, to be told if the program then gives up.
    pub fn hold(self) {
        *held().lock() = Some(self);
        if !HOOKED.swap(true, Ordering::Relaxed) {
            process::on_exit(at_exit);
        }
    }
}

pub fn succeeded(call: &str) {
    if HOOKED.load(Ordering::Relaxed) && !clears_up(call) {
        *held().lock() = None;
    }
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    let finding = held().try_lock().and_then(|mut held| held.take());
    if let Some(finding) = finding.filter(|_| status != 0) {
        let what = format!("before this exit with status {}, {}", status as u8, finding.what);
        Finding { what, ..finding }.tell_anywhere();
    }
}
