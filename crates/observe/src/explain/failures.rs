//! Keeps the cause of a QP's failure for a caller that wants it as a value.

use std::collections::BTreeMap;

use softverbs_os::sync::Lock;
use softverbs_proto::ids::Qpn;

use crate::log::Finding;

/// The QPs that somebody has asked about, each with its first failure.
#[derive(Default)]
pub struct FailureCauses(Lock<BTreeMap<Qpn, Option<String>>>);

impl FailureCauses {
    pub fn watch(&self, qpn: Qpn) {
        self.0.lock().insert(qpn, None);
    }

    pub fn forget(&self, qpn: Qpn) {
        self.0.lock().remove(&qpn);
    }

    pub fn get(&self, qpn: Qpn) -> Option<String> {
        self.0.lock().get(&qpn)?.clone()
    }

    /// Passes on what `find` finds. That runs under the lock, since it may take the only note of
    /// the cause while another thread completes the request.
    pub(super) fn keep(&self, qpn: Qpn, find: impl FnOnce() -> Option<Finding>) -> Option<Finding> {
        let mut causes = self.0.lock();
        let finding = find()?;
        if let Some(cause) = causes.get_mut(&qpn) {
            cause.get_or_insert_with(|| finding.to_string());
        }
        Some(finding)
    }
}
