//! The QPs and the regions in a segment that are the program's own.

use std::collections::BTreeSet;

use softverbs_os::thread::briefly;
use softverbs_proto::ids::{Key, PdId};
use softverbs_proto::qp::Transport;
use softverbs_proto::region::Region;
use softverbs_shm::qp::{Identity, Snapshot};
use softverbs_shm::segment::Segment;
use softverbs_wire::mad::GSI_QKEY;

use crate::process::Process;

pub struct Listed {
    /// Each with its index.
    pub qps: Vec<(u32, Snapshot)>,
    /// Windows too.
    pub regions: Vec<(Key, Region)>,
    /// The connection manager's QPs, whose objects are not the program's.
    managers: Vec<Identity>,
}

impl Listed {
    /// `own` is present if the segment is this process's.
    pub fn of(segment: &Segment, own: Option<&Process>) -> Self {
        // ibacm has the managers' Q_Key too. Only a process itself knows whose a domain is.
        let inventory = own.and_then(|own| briefly(|| own.inventory.try_lock()));
        let pds: BTreeSet<_> = inventory.iter().flat_map(|it| it.pds.keys().copied()).collect();
        drop(inventory);
        let is_programs = |pd: PdId| pds.contains(&pd.0);
        let qps =
            segment.used_qps().filter_map(|(index, record)| Some((index, record.snapshot()?)));
        let (managers, qps): (Vec<_>, Vec<_>) = qps.partition(|(_, qp)| {
            qp.identity.transport == Transport::Ud
                && qp.responder.qkey == GSI_QKEY
                && !is_programs(qp.identity.pd)
        });
        let managers: Vec<_> = managers.iter().map(|(_, qp)| qp.identity).collect();
        // Random keys lie all over the table, and reading the whole of it would bring it into memory.
        let keys: Vec<_> = match own.and_then(|own| own.numbers.drawn_keys()) {
            Some(indices) => indices.into_iter().map(|index| &segment.keys[index]).collect(),
            None => segment.used_keys().collect(),
        };
        let regions = keys.into_iter().filter_map(|entry| {
            let key = entry.key()?;
            Some((key, entry.find(key).filter(|it| managers.iter().all(|qp| qp.pd != it.pd))?))
        });
        Self { qps, regions: regions.collect(), managers }
    }

    pub fn is_managers_cq(&self, index: u32) -> bool {
        self.managers.iter().any(|qp| qp.receive_cq == index)
    }
}
