//! Calls, by their names in C.

use softverbs_os::settings::Settings;

use super::failure::{Cause, Failure};
use crate::Error;

/// Makes the set-up call `name`. Nothing that must be dropped is alive while `run` runs, so that
/// may be a cancellation point.
pub fn call<T>(name: &'static str, run: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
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
