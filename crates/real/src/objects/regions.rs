//! The memory regions that this process has on one adapter, by their keys.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use softverbs_observe::Regions;
use softverbs_observe::journal::ProcessName;
use softverbs_os::mapping::Shareable;
use softverbs_os::memory::{self, PageMap};
use softverbs_os::pinned::Pin;
use softverbs_os::sync::Lock;
use softverbs_proto::ids::Key;
use softverbs_proto::region::Region;

use crate::process::Process;

/// How many keys are remembered after their deregistration.
const MOST_PAST: usize = 512;

pub struct Registration {
    /// The L_Key and the R_Key, which most adapters make equal.
    pub keys: [Key; 2],
    pub region: Region,
    /// The address of its context.
    pub context: usize,
    /// Under `--strict`, it tells of the calls that release its pages. It is dropped before its map.
    pages: Option<(Pin, Box<PageMap>)>,
}

impl Registration {
    pub fn new(process: &'static Process, keys: [Key; 2], region: Region, context: usize) -> Self {
        let Region { address, len, .. } = region;
        let pin = || {
            // This fails for the memory of a GPU or of the adapter, which cannot be checked.
            memory::fault_in(address, len, false).ok()?;
            let map = Box::new(PageMap::zeroed());
            // SAFETY: the map is new and outlives the pin, and the process is never dropped.
            let pin = unsafe { Pin::new(address, len, &map, &process.log.segment.orders) };
            Some((pin.ok()?, map))
        };
        let pages = (process.settings().strict && region.is_pinned()).then(pin).flatten();
        Self { keys, region, context, pages }
    }
}

#[derive(Default)]
struct Tables {
    present: BTreeMap<u32, Arc<Registration>>,
    past: VecDeque<(Key, Region)>,
}

#[derive(Default)]
pub struct RegionTable {
    tables: Lock<Tables>,
    has_unseen_keys: AtomicBool,
}

impl RegionTable {
    pub fn add(&self, registration: Arc<Registration>) {
        let entries = registration.keys.map(|key| (key.0, registration.clone()));
        self.tables.lock().present.extend(entries);
    }

    pub fn remove(&self, lkey: Key) -> Option<Arc<Registration>> {
        let Tables { present, past } = &mut *self.tables.lock();
        let registration = present.get(&lkey.0)?.clone();
        past.truncate(MOST_PAST - registration.keys.len());
        for key in registration.keys {
            present.remove(&key.0).inspect(|_| past.push_front((key, registration.region)));
        }
        Some(registration)
    }

    pub fn all(&self) -> Vec<Arc<Registration>> {
        let present = &self.tables.lock().present;
        present.iter().filter(|(key, it)| **key == it.keys[0].0).map(|(_, it)| it.clone()).collect()
    }

    /// The process has made a window, or a key of which we learn too little.
    pub fn note_unseen_key(&self) {
        self.has_unseen_keys.store(true, Ordering::Relaxed);
    }

    /// Whether what this table says of the key is the whole truth.
    pub fn knows(&self, key: Key) -> bool {
        !self.has_unseen_keys.load(Ordering::Relaxed) || self.find(key).is_some()
    }
}

impl Regions for RegionTable {
    fn owner(&self) -> ProcessName {
        ProcessName::this_process()
    }

    fn find(&self, key: Key) -> Option<Region> {
        self.tables.lock().present.get(&key.0).map(|registration| registration.region)
    }

    fn find_past_or_present(&self, key: Key) -> Option<Region> {
        self.find(key).or_else(|| Some(self.tables.lock().past.iter().find(|it| it.0 == key)?.1))
    }

    fn with_pages(&self, key: Key, action: &mut dyn FnMut(&PageMap)) {
        let registration = self.tables.lock().present.get(&key.0).cloned();
        if let Some((_, map)) = registration.as_ref().and_then(|it| it.pages.as_ref()) {
            action(map);
        }
    }
}
