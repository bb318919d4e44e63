//! Calls, by their names in C.

use softverbs_os::settings::Settings;

use super::failure::{Cause, Failure};
use super::faults::{Target, check_call};
use crate::Error;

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
    run().inspect_err(|failure| refused(name, failure))
}

/// The call `name` has failed. The data path, which does not go through [`call`], comes here too.
#[cold]
pub fn refused(name: &'static str, failure: &Failure) {
    let cause = match &failure.cause {
        Cause::Mistake(cause) => cause.to_string(),
        Cause::Described(cause) => cause.to_string(),
        Cause::Adapter(error) if matches!(**error, Error::Modify(_)) => error.to_string(),
        Cause::Adapter(_) | Cause::Unstated => return,
    };
    if Settings::from_env().is_ok_and(|settings| !settings.quiet) {
        softverbs_os::say(format_args!("{name} failed: {cause}"));
    }
}
