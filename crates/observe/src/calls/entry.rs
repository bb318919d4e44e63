//! The one place that every set-up call passes through.

use std::cell::Cell;

use softverbs_fault::Subject;
use softverbs_os::{Errno, cancellation};

use super::failure::Failure;
use super::scope::CallScope;
use super::{advice, names, pending};
use crate::Error;
use crate::log::Finding;

thread_local! {
    /// A failure within the current call that has been dealt with. Should the call fail for it in
    /// turn, as `rdma_create_qp` does for `ibv_create_qp`, there is nothing to add.
    static SETTLED: Cell<Option<Errno>> = const { Cell::new(None) };
}

/// A call, and what it acts on.
#[derive(Clone, Copy)]
pub struct Site {
    pub name: &'static str,
    pub scope: CallScope,
}

impl From<&'static str> for Site {
    fn from(name: &'static str) -> Self {
        Self { name, scope: CallScope::default() }
    }
}

/// Makes a set-up call. Nothing that must be dropped is alive while `run` runs, so that
/// may be a cancellation point. Nothing else here is one.
pub fn call<T>(
    site: impl Into<Site>,
    run: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let Site { name, scope } = site.into();
    let (earlier, held) = (SETTLED.take(), pending::held());
    let outcome =
        cancellation::postponed(|| scope.check(name)).map_err(Failure::from).and_then(|()| {
            names::set_latest(name);
            let misuse = scope.misuse.map(|it| it.failure(names::is_destruction(name)));
            let run =
                || run().map_err(|failure| scope.profile.into_iter().fold(failure, Failure::on));
            misuse.map_or_else(run, Err).inspect(|_| pending::succeeded(name, held)).inspect_err(
                |failure| {
                    if SETTLED.get() != Some(failure.errno()) {
                        refused(name, failure);
                    }
                },
            )
        });
    SETTLED.set(outcome.as_ref().err().map(Failure::errno).or(earlier));
    outcome
}

/// Decides whether a rule fails a call that waits for an event. That must work on a failed adapter too,
/// or the program would never hear of the failure.
pub fn check_wait(name: &'static str, subject: Subject) -> Result<(), Failure> {
    Ok(cancellation::postponed(|| CallScope { subject, ..CallScope::default() }.check(name))?)
}

/// No adapter can be used. Programs report that as a missing device at best, so it is said even
/// when quiet.
#[cold]
pub fn unusable(what: String, error: &Error) {
    let finding = Finding { topic: "device", what, why: advice::explain(error, None) };
    if finding.record(None) {
        softverbs_os::say(format_args!("{finding}"));
    }
    SETTLED.set(Some(Errno::from_raw_os_error(error.errno())));
}

/// The call `name` has failed. The data path, which does not go through [`call`], comes here too.
#[cold]
pub fn refused(name: &'static str, failure: &Failure) {
    cancellation::postponed(|| advice::refused(name, failure));
}
