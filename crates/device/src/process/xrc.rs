//! The fabric's table of XRC target QPs, as this process maps it.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use softverbs_os::Errno;
use softverbs_os::fabric::{Fabric, Holds};
use softverbs_os::mapping::{Mapped, SharedFile};
use softverbs_os::sync::Lock;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::Qpn;
use softverbs_shm::xrc::{Target, Targets};

#[derive(Default)]
pub struct Xrc {
    table: OnceLock<XrcTable>,
    /// Listeners with news, whose processes have yet to introduce themselves.
    pub unrelayed: Lock<BTreeSet<Qpn>>,
}

/// A target is held by its number, and a domain by its id, which is above those.
pub struct XrcTable {
    pub holds: Holds,
    pub file: SharedFile,
    pub targets: Mapped<Targets>,
}

impl Xrc {
    /// Opens the table on first use.
    pub fn open(&self, fabric: &Fabric) -> Result<&XrcTable, Errno> {
        if let Some(table) = self.opened() {
            return Ok(table);
        }
        let (holds, file) = fabric.holds("xrc")?;
        file.grow(size_of::<Targets>())?;
        file.reserve(0, Targets::HEADER)?;
        let targets = Mapped::new(&file)?;
        Ok(self.table.get_or_init(|| XrcTable { holds, file, targets }))
    }

    pub fn opened(&self) -> Option<&XrcTable> {
        self.table.get()
    }

    pub fn target(&self, qpn: Qpn) -> Option<Target<'_>> {
        self.opened()?.targets.get(qpn)
    }

    /// Puts it in the error state, if the number is a target's.
    #[cold]
    pub fn fail_target(&self, qpn: Qpn, event: Option<EventKind>) {
        self.target(qpn).into_iter().for_each(|target| _ = target.record.fail(event));
    }

    /// Asks the kernel: a killed process leaves its records as they were.
    pub fn target_exists(&self, qpn: Qpn) -> bool {
        self.opened().is_some_and(|table| table.holds.exists(qpn.get().into()))
    }
}
