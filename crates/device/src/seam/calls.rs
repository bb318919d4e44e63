//! Calls, by their names in C.

use std::cell::Cell;

use softverbs_os::{Errno, cancellation};

use super::explain::{self, pending};
use super::failure::Failure;
use super::faults::{Target, check_call};
use super::voice::Finding;
use crate::Error;

thread_local! {
    static LATEST: Cell<&'static str> = const { Cell::new("a call") };
    /// A failure within the current call that has been dealt with. Should the call fail for it in
    /// turn, as `rdma_create_qp` does for `ibv_create_qp`, there is nothing to add.
    static SETTLED: Cell<Option<Errno>> = const { Cell::new(None) };
}

/// A call, and what it acts on.
#[derive(Clone, Copy)]
pub struct Site {
    pub name: &'static str,
    pub target: Target,
}

impl From<&'static str> for Site {
    fn from(name: &'static str) -> Self {
        Self { name, target: Target::default() }
    }
}

/// Makes a set-up call. Nothing that must be dropped is alive while `run` runs, so that
/// may be a cancellation point. Nothing else here is one.
pub fn call<T>(
    site: impl Into<Site>,
    run: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let Site { name, target } = site.into();
    let earlier = SETTLED.take();
    let outcome = cancellation::postponed(|| check_call(name, target))
        .map_err(Failure::from)
        .and_then(|()| {
            LATEST.set(name);
            run().inspect(|_| pending::succeeded(name)).inspect_err(|failure| {
                if SETTLED.get() != Some(failure.errno()) {
                    refused(name, failure);
                }
            })
        });
    SETTLED.set(outcome.as_ref().err().map(Failure::errno).or(earlier));
    outcome
}

/// No adapter can be used. Programs report that as a missing device at best, so it is said even
/// when quiet.
#[cold]
pub(crate) fn unusable(what: String, error: &Error) {
    let finding = Finding { topic: "device", what, why: explain::calls::explain(error, None) };
    if finding.record(None) {
        softverbs_os::say(format_args!("{finding}"));
    }
    SETTLED.set(Some(Errno::from_raw_os_error(error.errno())));
}

/// The call `name` has failed. The data path, which does not go through [`call`], comes here too.
#[cold]
pub fn refused(name: &'static str, failure: &Failure) {
    cancellation::postponed(|| explain::calls::refused(name, failure));
}

/// Whether the call is one that a program makes on its way out.
pub(super) fn clears_up(name: &str) -> bool {
    let verbs = ["destroy", "dealloc", "dereg", "close", "detach", "free", "disconnect"];
    verbs.iter().any(|verb| name.contains(verb))
}

/// The set-up call that this thread began last.
pub(super) fn latest() -> &'static str {
    LATEST.get()
}
