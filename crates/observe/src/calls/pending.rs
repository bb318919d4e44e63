//! Refusals that may be harmless, kept back until what the program does next tells.
//!
//! - A probe of what the adapter can do looks like a mistake when it is made. The latest one is
//!   explained if the program builds nothing after it, and then exits with a failure.
//! - Many programs tear down in the wrong order, and exit without looking at the results. Such a
//!   refusal is explained if the program goes on to build, and so leaks, or exits with a failure.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use softverbs_os::fork::ProcessLocal;
use softverbs_os::process;
use softverbs_os::sync::Lock;

use super::names::is_teardown;
use crate::log::Finding;

/// Whether anything has ever been kept back.
static HOOKED: AtomicBool = AtomicBool::new(false);
/// Counts the findings that [`hold`] has kept back.
static HELD: AtomicU32 = AtomicU32::new(0);
/// The program has cleared something up, and built nothing since.
static TEARING_DOWN: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
struct Pending {
    probe: Option<Finding>,
    /// At most one for each call.
    leaks: Vec<Finding>,
}

fn pending() -> &'static Lock<Pending> {
    static PENDING: ProcessLocal<Lock<Pending>> = ProcessLocal::new();
    PENDING.get_or_init(Lock::default)
}

fn hook() {
    if !HOOKED.swap(true, Ordering::Relaxed) {
        process::on_exit(at_exit);
    }
}

/// Keeps a finding back, to be told if the program then gives up.
pub fn hold(finding: Finding) {
    hook();
    let pending = &mut *pending().lock();
    pending.probe = Some(finding);
    HELD.fetch_add(1, Ordering::Relaxed);
}

/// For an object that could not be destroyed.
pub fn tell_unless_leaving(finding: Finding) {
    if !TEARING_DOWN.load(Ordering::Relaxed) {
        return finding.tell_anywhere();
    }
    hook();
    let leaks = &mut pending().lock().leaks;
    if leaks.iter().all(|leak| leak.topic != finding.topic) {
        leaks.push(finding);
    }
}

/// For [`succeeded`]: what has been kept back when a call begins.
pub fn held() -> u32 {
    HELD.load(Ordering::Relaxed)
}

/// The program cannot have acted on a finding that came during the call, so such a one is kept.
pub fn succeeded(call: &str, held_before: u32) {
    if is_teardown(call) {
        TEARING_DOWN.store(true, Ordering::Relaxed);
    } else if !call.contains("_query_") && !call.contains("_modify_") {
        TEARING_DOWN.store(false, Ordering::Relaxed);
        if HOOKED.load(Ordering::Relaxed) {
            let leaks = {
                let pending = &mut *pending().lock();
                pending.probe.take_if(|_| held() == held_before);
                std::mem::take(&mut pending.leaks)
            };
            leaks.iter().for_each(Finding::tell_anywhere);
        }
    }
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    let Some(mut pending) = pending().try_lock().filter(|_| status != 0) else { return };
    let Pending { probe, leaks } = std::mem::take(&mut *pending);
    for finding in probe.into_iter().chain(leaks) {
        let what = format!("before this exit with status {}, {}", status as u8, finding.what);
        Finding { what, ..finding }.tell_anywhere();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_outlasts_the_call_during_which_it_came_but_not_the_next() {
        let before = held();
        hold(Finding { topic: "test", what: String::new(), why: String::new() });
        succeeded("rdma_connect", before);
        assert!(pending().lock().probe.is_some());
        succeeded("rdma_create_id", held());
        assert!(pending().lock().probe.is_none());
    }
}
