//! A fabric's subnet, mapped into this process.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use softverbs_os::Errno;
use softverbs_os::dirs::DirError;
use softverbs_os::fabric::{self, Draft, Fabric, JoinError, Table};
use softverbs_os::mapping::Mapping;
use softverbs_os::settings::Settings;
use softverbs_subnet::{Changes, Plan, Shape, Subnet};

use crate::SiteError;
use crate::kept::{DEFINITION, state_name};

const ONE_SWITCH: &str = "subnet";

pub struct Site {
    pub(crate) fabric: Arc<Fabric>,
    pub(crate) settings: Settings,
    mapping: Mapping,
    shape: Shape,
    /// Holds no lock, so that it shows all that are held. Opened on first use.
    observer: OnceLock<Table>,
}

impl Site {
    /// The fabric's subnet; if nobody has created one, a single switch with this host's adapters.
    pub fn open(fabric: Arc<Fabric>, settings: &Settings) -> Result<Self, SiteError> {
        let site = match Self::find(&fabric, settings)? {
            Some(site) => site,
            None => {
                match draft(&fabric, &Plan::one_switch()?)?.publish(ONE_SWITCH) {
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(errno) => return Err(failed(&fabric, errno)),
                }
                Self::find(&fabric, settings)?.ok_or_else(|| failed(&fabric, Errno::NOENT))?
            }
        };
        site.change(|subnet, changes| {
            if subnet.is_one_switch() {
                subnet.install(settings.devices, changes);
            }
        });
        Ok(site)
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
        Self::find_if(settings, &[DEFINITION, ONE_SWITCH])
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
            Err(Errno::NOENT) => fabric.map(ONE_SWITCH),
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
        Ok(Some(Self { fabric, settings, mapping, shape, observer: OnceLock::new() }))
    }

    #[inline]
    pub fn subnet(&self) -> Subnet<'_> {
        Subnet::new(self.mapping.slice(0, self.shape.words()).unwrap_or_default(), &self.shape)
    }

    /// Runs `action`, and then lets the manager, senders and hosts know what it has changed.
    pub fn change<'a, T>(&'a self, action: impl FnOnce(Subnet<'a>, &mut Changes) -> T) -> T {
        let (subnet, changes) = (self.subnet(), &mut Changes::default());
        let outcome = action(subnet, changes);
        subnet.settle(changes);
        if !changes.ports.is_empty() {
            self.fabric.wake_members();
        }
        changes.traps.sort_unstable();
        changes.traps.dedup();
        for end in changes.traps.iter().map(|&id| subnet.end(id)) {
            for mut trap in end.traps() {
                if let Ok(manager) = end.send(&mut trap, now(), &mut Changes::default()) {
                    self.forward(manager, &trap);
                }
            }
        }
        outcome
    }

    /// The file whose locks say which managers and agents live.
    pub(crate) fn locks(&self) -> Result<Table, Errno> {
        self.fabric.table("agents")
    }

    pub(crate) fn observer(&self) -> Result<&Table, Errno> {
        match self.observer.get() {
            Some(table) => Ok(table),
            None => self.locks().map(|table| self.observer.get_or_init(|| table)),
        }
    }
}

pub(crate) fn draft<'a>(fabric: &'a Fabric, plan: &Plan) -> Result<Draft<'a>, SiteError> {
    let (draft, mapping) = fabric.draft(8 * plan.words()).map_err(|errno| failed(fabric, errno))?;
    plan.write(mapping.slice(0, plan.words()).ok_or_else(|| failed(fabric, Errno::INVAL))?);
    Ok(draft)
}

pub(crate) fn failed(fabric: &Fabric, errno: Errno) -> SiteError {
    JoinError::Dir(DirError::io(fabric.dir().path(), errno)).into()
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
        static TIMELESS: AtomicU64 = AtomicU64::new(0);
        let word = site.map_or(&TIMELESS, |site| site.subnet().epoch()).into();
        Self { word, _site: site.cloned() }
    }

    /// Not in a forked child, which lacks the mapping.
    #[inline]
    pub fn get(&self) -> u64 {
        // SAFETY: the word is static, or in the mapping that we keep alive.
        // Acquire: pairs with `Subnet::settle`, so that the tables are seen as it left them.
        unsafe { self.word.as_ref() }.load(Ordering::Acquire)
    }
}
