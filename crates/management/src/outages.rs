//! The ports that `port-down` rules have taken down, as one process's MADs find them.
//!
//! For the process's own adapters, its own rules decide, as they do for its verbs. Any other port is
//! down while some process that uses it has it down.

use std::sync::Arc;

use softverbs_os::Errno;
use softverbs_os::fabric::Board;
use softverbs_os::mapping::Mapped;
use softverbs_os::settings::Settings;
use softverbs_proto::adapter::Adapter;
use softverbs_subnet::Port;

use crate::Site;

pub struct Outages {
    site: Arc<Site>,
    board: Mapped<Board>,
    adapters: Vec<Adapter>,
    is_down: fn(&Settings, Adapter) -> bool,
}

impl Outages {
    /// `is_down` applies this process's rules to one of its `adapters`.
    pub fn new(
        site: &Arc<Site>,
        adapters: &[Adapter],
        is_down: fn(&Settings, Adapter) -> bool,
    ) -> Result<Self, Errno> {
        Ok(Self {
            site: site.clone(),
            board: site.fabric.board()?,
            adapters: adapters.into(),
            is_down,
        })
    }

    /// The ids of the end ports that are down now. It costs nothing while there is no rule.
    pub fn ports(&self) -> Vec<u16> {
        let Site { settings, fabric, .. } = &*self.site;
        if settings.faults.is_empty() && !self.board.wants_attention() {
            return Vec::new();
        }
        let own = self.adapters.iter().filter(|&&adapter| (self.is_down)(settings, adapter));
        let is_held = |id: u16| fabric.outages().is_ok_and(|it| it.is_held_by_another(id.into()));
        let others =
            (self.site.subnet().ends().filter(|end| end.had_outage()).filter_map(Port::id)).filter(
                |&id| self.adapters.iter().all(|adapter| adapter.port.id != id) && is_held(id),
            );
        own.map(|adapter| adapter.port.id).chain(others).collect()
    }
}
