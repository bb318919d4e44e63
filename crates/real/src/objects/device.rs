//! One real adapter. Keys and QP numbers are unique only within it.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use softverbs_fault::Subject;
use softverbs_observe::strict::Requests;
use softverbs_os::fork::ProcessLocal;
use softverbs_os::sync::Lock;
use softverbs_proto::ids::PdId;
use softverbs_proto::profile::Name;
use softverbs_sys::*;

use super::counters::ErrorCounters;
use super::query::Profiles;
use super::regions::RegionTable;
use super::tallies::Tallies;
use crate::process::Process;

/// It is never dropped.
pub struct Device {
    pub process: &'static Process,
    pub name: &'static str,
    /// On iWARP, the kernel connects a QP, and its attributes say little.
    pub is_iwarp: bool,
    pub tallies: &'static Tallies,
    pub regions: Arc<RegionTable>,
    /// Present under `--strict`.
    pub requests: Option<Arc<Requests>>,
    pub counters: ErrorCounters,
    pub(super) profiles: Profiles,
    /// By their contexts' addresses and their handles, which a parent domain shares with its PD.
    domains: Lock<BTreeMap<(usize, u32), PdId>>,
}

fn devices() -> &'static Lock<Vec<&'static Device>> {
    static DEVICES: ProcessLocal<Lock<Vec<&'static Device>>> = ProcessLocal::new();
    DEVICES.get_or_init(Lock::default)
}

impl Device {
    pub fn of(process: &'static Process, device: &ibv_device) -> &'static Self {
        // SAFETY: libibverbs ends both with a zero.
        let [name, folder] = [device.name.as_ptr(), device.ibdev_path.as_ptr()]
            .map(|it| unsafe { CStr::from_ptr(it) });
        let (name, devices) = (name.to_string_lossy(), &mut *devices().lock());
        if let Some(known) = devices.iter().find(|known| known.name == name) {
            return known;
        }
        let regions = Arc::<RegionTable>::default();
        let new = Box::leak(Box::new(Self {
            process,
            name: name.into_owned().leak(),
            is_iwarp: device.transport_type == IBV_TRANSPORT_IWARP,
            tallies: Tallies::new(),
            requests: Requests::new(&process.log, regions.clone()),
            regions,
            counters: ErrorCounters::new(OsStr::from_bytes(folder.to_bytes()).into()),
            profiles: Profiles::default(),
            domains: Lock::default(),
        }));
        devices.push(new);
        new
    }

    pub fn all() -> Vec<&'static Self> {
        devices().lock().clone()
    }

    /// What a fault rule is matched against.
    pub fn subject(&self) -> Subject {
        Subject { device: Some(Name::Given(self.name).of(0)), qpn: None }
    }

    /// Domains are numbered from 1, in the order of their first use. No domain is 0.
    pub fn pd_id(&self, pd: Option<&ibv_pd>) -> PdId {
        let domains = &mut *self.domains.lock();
        let next = PdId(domains.len() as u32 + 1);
        pd.map_or(PdId(0), |pd| *domains.entry((pd.context as usize, pd.handle)).or_insert(next))
    }
}
