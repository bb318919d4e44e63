//! The queues that completions come from, as far as their CQEs need to know them.

use std::collections::BTreeMap;
use std::sync::Arc;

use softverbs_device::ReceiveQueueId;
use softverbs_prm::qpc::Reporting;
use softverbs_proto::ids::Qpn;

use crate::receive::ReceiveRing;
use crate::send::SendBuffer;

#[derive(Default)]
pub struct Sources {
    pub reporting: BTreeMap<Qpn, Reporting>,
    pub sends: BTreeMap<Qpn, Arc<SendBuffer>>,
    pub receives: BTreeMap<ReceiveQueueId, Arc<ReceiveRing>>,
}
