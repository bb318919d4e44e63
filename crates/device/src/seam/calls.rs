//! Calls, by their names in C.

use std::cell::Cell;

use super::explain::{self, pending};
use super::failure::Failure;
use super::faults::{Target, check_call};

thread_local! {
    static LATEST: Cell<&'static str> = const { Cell::new("a call") };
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
/// may be a cancellation point.
pub fn call<T>(
    site: impl Into<Site>,
    run: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let Site { name, target } = site.into();
    check_call(name, target)?;
    LATEST.set(name);
    run().inspect(|_| pending::succeeded(name)).inspect_err(|failure| refused(name, failure))
}

/// The call `name` has failed. The data path, which does not go through [`call`], comes here too.
#[cold]
pub fn refused(name: &'static str, failure: &Failure) {
    explain::calls::refused(name, failure);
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
