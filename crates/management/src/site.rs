//! A fabric's subnet, mapped into this process.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use softverbs_os::fabric::{self, Fabric, Hold};
use softverbs_os::mapping::Mapping;
use softverbs_os::settings::Settings;
use softverbs_os::{Errno, thread};
use softverbs_proto::address::LinkLayer;
use softverbs_proto::profile::{ALL, Hardware};
use softverbs_subnet::{
    Changes, Packet, Plan, Port, Shape, Subnet, cable, link, manager, reports, transit, traps,
};
use softverbs_timing::Load;

use crate::SiteError;
use crate::files::{DEFINITION, draft, failed, one_switch_name, registry_name, state_name};
use crate::network::measure_loads;
use crate::post::post;
use crate::registry::{Registry, manager_lock};

pub struct Site {
    pub(crate) fabric: Arc<Fabric>,
    pub(crate) settings: Settings,
    mapping: Mapping,
    shape: Shape,
    pub(crate) registry: Registry,
}

impl Site {
    /// The fabric's subnet; if nobody has created one, a single switch with this host's adapters.
    pub fn open(fabric: Arc<Fabric>, settings: &Settings) -> Result<Self, SiteError> {
        let site = match Self::find(&fabric, settings)? {
            Some(site) => site,
            None => {
                let architecture = settings.hardware.architecture();
                let plan = Plan::one_switch(architecture)?;
                match draft(&fabric, &plan)?.publish(one_switch_name(architecture)) {
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(errno) => return Err(failed(&fabric, errno)),
                }
                Self::find(&fabric, settings)?.ok_or_else(|| failed(&fabric, Errno::NOENT))?
            }
        };
        site.change(|subnet, changes| {
            if subnet.is_one_switch() {
                settings.adapters().for_each(|adapter| link::install(subnet, adapter, changes));
            }
        });
        if cable::is_any_set(site.subnet()) {
            site.expect_timing()?;
        }
        Ok(site)
    }

    /// As [`measure_loads`], by the indices of the subnet's ports.
    pub fn loads(&self) -> Result<BTreeMap<u32, Load>, SiteError> {
        measure_loads(&self.fabric, LinkLayer::InfiniBand).map_err(|it| failed(&self.fabric, it))
    }

    /// Has senders look for the rates and delays of their paths. Call it before a link gets one.
    pub fn expect_timing(&self) -> Result<(), SiteError> {
        let board = self.fabric.board().map_err(|errno| failed(&self.fabric, errno))?;
        board.expect_timing();
        Ok(())
    }

    pub fn join(settings: &Settings) -> Result<Self, SiteError> {
        Self::open(Arc::new(Fabric::join(settings)?), settings)
    }

    /// The subnet, if it was created from a topology. Finding that it was not costs one system call.
    pub fn created(settings: &Settings) -> Result<Option<Self>, SiteError> {
        Self::find_if(settings, &[DEFINITION])
    }

    /// The subnet, if it was created or some program has needed it.
    pub fn existing(settings: &Settings) -> Result<Option<Self>, SiteError> {
        Self::find_if(settings, &[DEFINITION, one_switch_name(settings.hardware.architecture())])
    }

    /// The same for a command that has no adapter. If no program on the fabric has hardware like that
    /// of `settings`, this is the switch of the other architecture.
    pub fn existing_of_any_kind(settings: &Settings) -> Result<Option<Self>, SiteError> {
        let own = settings.hardware.architecture();
        match (Self::existing(settings)?, ALL.iter().find(|it| it.port.architecture != own)) {
            (None, Some(other)) => {
                Self::existing(&Settings { hardware: Hardware::Named(other), ..settings.clone() })
            }
            (site, _) => Ok(site),
        }
    }

    fn find_if(settings: &Settings, files: &[&str]) -> Result<Option<Self>, SiteError> {
        let dir = fabric::path_of(settings);
        if !files.iter().any(|file| dir.join(file).exists()) {
            return Ok(None);
        }
        let site = Self::find(&Arc::new(Fabric::join(settings)?), settings)?;
        Ok(site.inspect(Self::reap_managers))
    }

    fn find(fabric: &Arc<Fabric>, settings: &Settings) -> Result<Option<Self>, SiteError> {
        let unreadable = || SiteError::Unreadable(settings.fabric.clone());
        let mapped = match fabric.map(&state_name()) {
            Err(Errno::NOENT) if fabric.dir().path().join(DEFINITION).exists() => {
                return Err(SiteError::Dormant(settings.fabric.clone()));
            }
            Err(Errno::NOENT) => fabric.map(one_switch_name(settings.hardware.architecture())),
            mapped => mapped,
        };
        let (mapping, len) = match mapped {
            Ok(mapped) => mapped,
            Err(Errno::NOENT) => return Ok(None),
            Err(Errno::INVAL) => return Err(unreadable()),
            Err(errno) => return Err(failed(fabric, errno)),
        };
        let shape = mapping.slice(0, len / 8).and_then(Shape::of).ok_or_else(unreadable)?;
        let (fabric, settings) = (fabric.clone(), settings.clone());
        let registry = Registry::new(fabric.clone(), registry_name(shape.architecture()));
        Ok(Some(Self { fabric, settings, mapping, shape, registry }))
    }

    #[inline]
    pub fn subnet(&self) -> Subnet<'_> {
        Subnet::new(self.mapping.slice(0, self.shape.words()).unwrap_or_default(), &self.shape)
    }

    /// Runs `action`, and then lets the manager, senders and hosts know what it has changed.
    pub fn change<'a, T>(&'a self, action: impl FnOnce(Subnet<'a>, &mut Changes) -> T) -> T {
        let (subnet, changes) = (self.subnet(), &mut Changes::default());
        let outcome = action(subnet, changes);
        manager::settle(subnet, changes);
        if !changes.ports.is_empty() {
            self.fabric.wake_members();
        }
        changes.traps.sort_unstable();
        changes.traps.dedup();
        for end in changes.traps.iter().map(|&id| subnet.end(id)) {
            traps(end).for_each(|trap| self.send_from(end, trap));
        }
        for report in reports(subnet, changes) {
            subnet.built_in_manager().inspect(|&manager| self.send_from(manager, report));
        }
        outcome
    }

    /// Sends what a node of the subnet has to say by itself, to the program that takes it.
    fn send_from(&self, end: Port<'_>, mut packet: Packet) {
        if let Ok(to) = transit::send(end, &mut packet, now(), &mut Changes::default())
            && let Some(agent) = self.registry.agent_for(to, &packet)
        {
            post(&self.fabric, agent, to, &packet);
        }
    }

    /// Sets the port's IsSM bit until the descriptor is closed, as opening Linux's `issm` does.
    pub fn claim_manager(&self, id: u16, wait: bool) -> Result<OwnedFd, Errno> {
        let (port, file) = (self.subnet().end(id), self.registry.locks()?);
        self.reap_managers();
        while !file.try_hold(manager_lock(port), Hold::Exclusive)? {
            if !wait {
                return Err(Errno::AGAIN);
            }
            thread::sleep(Duration::from_millis(20));
        }
        if !self.change(|_, changes| manager::claim(port, changes)) {
            return Err(Errno::NOSPC);
        }
        file.as_fd().try_clone_to_owned().or(Err(Errno::MFILE))
    }

    /// Notices the managers that have ended. It costs nothing while there is none.
    pub fn reap_managers(&self) {
        let lives = |port| {
            self.registry.observer().map_or(true, |it| it.is_held_by_another(manager_lock(port)))
        };
        for port in self.subnet().claims().filter(|&port| !lives(port)) {
            self.change(|_, changes| {
                manager::release(port, changes);
                // Its successor may have come in between.
                lives(port).then(|| manager::claim(port, changes));
            });
        }
    }
}

/// Seconds, by a clock that all processes share.
pub(crate) fn now() -> u32 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(1, |time| time.as_secs() as u32)
}

/// A subnet's epoch, which the data path reads with one load.
#[derive(Clone)]
pub struct Epoch {
    word: NonNull<AtomicU64>,
    _site: Option<Arc<Site>>,
}

// SAFETY: it is a shared reference to an atomic, with the mapping that holds that.
unsafe impl Send for Epoch {}
// SAFETY: as above.
unsafe impl Sync for Epoch {}

impl Epoch {
    /// Without a subnet, it never changes.
    pub fn of(site: Option<&Arc<Site>>) -> Self {
        static CONSTANT: AtomicU64 = AtomicU64::new(0);
        let word = site.map_or(&CONSTANT, |site| site.subnet().epoch()).into();
        Self { word, _site: site.cloned() }
    }

    /// Not in a forked child, which lacks the mapping.
    #[inline]
    pub fn get(&self) -> u64 {
        // SAFETY: the word is static, or in the mapping that we keep alive.
        // Acquire: pairs with `manager::settle`, so that the tables are seen as it left them.
        unsafe { self.word.as_ref() }.load(Ordering::Acquire)
    }
}
