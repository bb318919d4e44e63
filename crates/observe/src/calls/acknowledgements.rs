//! Explains a destruction that waits for events which the program never acknowledges.

use std::sync::{Condvar, PoisonError};

use softverbs_os::sync::Guard;

use super::names;
use crate::log::{Finding, HANG};

/// Waits until `unacknowledged` finds no more events that have yet to be passed to the call
/// `acknowledge`.
pub fn await_acknowledgements<T>(
    settled: &Condvar,
    account: Guard<'_, T>,
    unacknowledged: impl Fn(&T) -> usize,
    acknowledge: &str,
) {
    let waited = settled.wait_timeout_while(account, HANG, |account| unacknowledged(account) > 0);
    let (account, timeout) = waited.unwrap_or_else(PoisonError::into_inner);
    if timeout.timed_out() {
        let finding = Finding {
            topic: names::latest(),
            what: format!("{} has waited for {HANG:?}", names::latest()),
            why: format!(
                "events that were read are not acknowledged ({} of them); call {acknowledge} for each first",
                unacknowledged(&account)
            ),
        };
        finding.tell_anywhere();
    }
    drop(settled.wait_while(account, |account| unacknowledged(account) > 0));
}
