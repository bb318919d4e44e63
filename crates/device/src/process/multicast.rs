//! Multicast groups. The sender does the switch's job, and makes a copy for each attached QP.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use softverbs_os::Errno;
use softverbs_os::fabric::{Fabric, Groups};
use softverbs_proto::ids::{Gid, Qpn};

pub struct Multicast {
    fabric: Arc<Fabric>,
    wire: Option<IpAddr>,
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
    pub fn new(fabric: &Arc<Fabric>, wire: Option<IpAddr>) -> Self {
        Self {
            fabric: fabric.clone(),
            wire,
            groups: OnceLock::new(),
            known: ArcSwapOption::empty(),
        }
    }

    /// `None` if no QP of this process has ever been attached.
    pub fn opened(&self) -> Option<&Groups> {
        self.groups.get()
    }

    pub fn groups(&self) -> Result<&Groups, Errno> {
        match self.opened() {
            Some(groups) => Ok(groups),
            None => self.fabric.groups(self.wire).map(|groups| self.groups.get_or_init(|| groups)),
        }
    }

    /// The group's members, less the QP `blocked`. `None` if that leaves none.
    pub fn receivers(
        &self,
        group: Gid,
        blocked: Option<Qpn>,
    ) -> Result<Option<Arc<Members>>, Errno> {
        let mut members = self.members_of(group)?;
        if let Some((members, blocked)) = members.as_mut().zip(blocked) {
            Arc::make_mut(members).retain(|&(_, qpn)| qpn != blocked);
        }
        Ok(members.filter(|members| !members.is_empty()))
    }

    /// `None` if the group has none.
    pub fn members_of(&self, group: Gid) -> Result<Option<Arc<Members>>, Errno> {
        let groups = self.groups()?;
        let epoch = groups.epoch();
        if let Some(known) = self.known.load().as_deref().filter(|it| it.epoch == epoch) {
            return Ok(known.members.get(&group).cloned());
        }
        let mut members = BTreeMap::<_, Arc<Vec<_>>>::new();
        let mut attachments = groups.attachments();
        attachments.sort_by_key(|&(.., adapter)| adapter);
        for (gid, qpn, adapter) in attachments {
            Arc::make_mut(members.entry(gid).or_default()).push((adapter, qpn));
        }
        let found = members.get(&group).cloned();
        self.known.store(Some(Arc::new(Known { epoch, members })));
        Ok(found)
    }
}
