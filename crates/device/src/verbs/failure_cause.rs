//! Keeps the cause of a QP's failure for a caller that wants it as a value.

use std::sync::Arc;

use softverbs_proto::ids::Qpn;

use crate::runtime::Runtime;

/// While it lasts, the reason why its QP fails is kept.
pub struct FailureCause {
    runtime: Arc<Runtime>,
    qpn: Qpn,
}

impl FailureCause {
    pub(super) fn watch(runtime: &Arc<Runtime>, qpn: Qpn) -> Self {
        if runtime.process().is_ours() {
            runtime.process().explainer.causes.watch(qpn);
        }
        Self { runtime: runtime.clone(), qpn }
    }

    /// What failed first, and why. If that is known, it is by the time of the first bad completion.
    pub fn get(&self) -> Option<String> {
        self.runtime.process().check_ours().ok()?;
        self.runtime.process().explainer.causes.get(self.qpn)
    }
}

impl Drop for FailureCause {
    fn drop(&mut self) {
        if self.runtime.process().is_ours() {
            self.runtime.process().explainer.causes.forget(self.qpn);
        }
    }
}
