//! Multicast groups. The sender does the switch's job, and makes a copy for each attached QP.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use softverbs_os::Errno;
use softverbs_os::fabric::Groups;
use softverbs_proto::ids::{Gid, Qpn};

use super::Node;

#[derive(Default)]
pub struct Multicast {
    /// Opened on first use.
    groups: OnceLock<Groups>,
    known: ArcSwapOption<Known>,
}

/// Each with its adapter, and in the order of those.
pub type Members = Vec<(u16, Qpn)>;

struct Known {
    epoch: u32,
    members: BTreeMap<Gid, Arc<Members>>,
}

impl Multicast {
    /// `None` if no QP of this process has ever been attached.
    pub fn opened(&self) -> Option<&Groups> {
        self.groups.get()
    }
}

impl Node {
    pub fn groups(&self) -> Result<&Groups, Errno> {
        match self.multicast.opened() {
            Some(groups) => Ok(groups),
            None => self.fabric.groups().map(|groups| self.multicast.groups.get_or_init(|| groups)),
        }
    }

    /// `None` if the group has none.
    pub fn members_of(&self, group: Gid) -> Option<Arc<Members>> {
        let groups = self.groups().inspect_err(|&errno| self.report_trouble(errno)).ok()?;
        let epoch = groups.epoch();
        if let Some(known) = self.multicast.known.load().as_deref().filter(|it| it.epoch == epoch) {
            return known.members.get(&group).cloned();
        }
        let mut members = BTreeMap::<_, Arc<Vec<_>>>::new();
        let mut attachments = groups.attachments();
        attachments.sort_by_key(|&(.., adapter)| adapter);
        for (gid, qpn, adapter) in attachments {
            Arc::make_mut(members.entry(gid).or_default()).push((adapter, qpn));
        }
        let found = members.get(&group).cloned();
        self.multicast.known.store(Some(Arc::new(Known { epoch, members })));
        found
    }
}
