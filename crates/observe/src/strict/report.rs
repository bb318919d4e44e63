//! Tells the user and the launcher of a finding.

use softverbs_os::call_site::CallSite;
use softverbs_os::run::{self, STRICT_TOPIC};

use crate::log::{Finding, Log};

/// For a finding about the call that the program is making.
#[cold]
pub fn report(log: &Log, what: String, why: String) {
    report_at(log, what, why, || Some(format!("called in {}", CallSite::here().describe()?)));
}

/// `place` says where in the program that was. It is slow, and so is called only for a new cause.
#[cold]
pub fn report_at(log: &Log, what: String, why: String, place: impl FnOnce() -> Option<String>) {
    let mut finding = Finding { topic: "strict", what: format!("strict: {what}"), why };
    if finding.record(Some(log)) {
        finding.why.extend(place().map(|place| format!(" ({place})")));
        finding.say(&log.settings);
        let _ = run::report(&log.settings, STRICT_TOPIC, &finding.to_string());
    }
}

/// For a finding that is also explained without `--strict`.
pub fn report_or_explain(log: &Log, finding: Finding, place: impl FnOnce() -> Option<String>) {
    if log.settings.strict {
        report_at(log, finding.what, finding.why, place);
    } else {
        finding.tell(log);
    }
}
