//! Keeps the cause of a QP's failure for a caller that wants it as a value.

use std::collections::BTreeMap;
use std::sync::Arc;

use softverbs_os::sync::Lock;
use softverbs_proto::ids::Qpn;

use crate::node::Node;
use crate::seam::voice::Finding;

/// The QPs that have an [`Inquest`], each with its first failure.
#[derive(Default)]
pub struct Causes(Lock<BTreeMap<Qpn, Option<String>>>);

impl Causes {
    /// Passes on what `find` finds. That runs under the lock, since it may take the only note of
    /// the cause while another thread completes the request.
    pub fn keep(&self, qpn: Qpn, find: impl FnOnce() -> Option<Finding>) -> Option<Finding> {
        let mut causes = self.0.lock();
        let finding = find()?;
        if let Some(cause) = causes.get_mut(&qpn) {
            cause.get_or_insert_with(|| finding.to_string());
        }
        Some(finding)
    }
}

/// While it lasts, the reason why its QP fails is kept.
pub struct Inquest {
    node: Arc<Node>,
    qpn: Qpn,
}

impl Inquest {
    pub(crate) fn open(node: &Arc<Node>, qpn: Qpn) -> Self {
        if node.is_ours() {
            node.memory.causes.0.lock().insert(qpn, None);
        }
        Self { node: node.clone(), qpn }
    }

    /// What failed first, and why. If that is known, it is by the time of the first bad completion.
    pub fn cause(&self) -> Option<String> {
        self.node.check_ours().ok()?;
        self.node.memory.causes.0.lock().get(&self.qpn)?.clone()
    }
}

impl Drop for Inquest {
    fn drop(&mut self) {
        if self.node.is_ours() {
            self.node.memory.causes.0.lock().remove(&self.qpn);
        }
    }
}
