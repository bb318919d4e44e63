//! Tells the user and the launcher of a finding.

use softverbs_os::run::{self, STRICT_TOPIC};

use crate::log::{Finding, Log};

#[cold]
pub fn report(log: &Log, what: String, why: String) {
    let finding = Finding { topic: "strict", what: format!("strict: {what}"), why };
    if finding.record(Some(log)) {
        finding.say();
        let _ = run::report(&log.settings, STRICT_TOPIC, &finding.to_string());
    }
}
