//! The counts of a fabric's adapters, which its processes keep together in one file.
//!
//! They last as long as the subnet's port counters do. Each `--wire` address is a host with a file of
//! its own.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use softverbs_os::Errno;
use softverbs_os::fabric::{self, Fabric, LAYOUT_VERSION, sysfs_trees};
use softverbs_os::mapping::Mapping;
use softverbs_os::settings::Settings;
use softverbs_proto::hardware_counters::hardware_counters;
use softverbs_proto::limits::MAX_ADAPTERS;
use softverbs_proto::profile::Profile;
use softverbs_proto::route::without_side;
use softverbs_proto::statistics::Statistic;

use crate::Site;
use crate::files::KEPT;

/// The words before the first port's. The first is random, and the second says that the counts are
/// shown in a live sysfs tree.
const LIFE: usize = 0;
const IS_SHOWN: usize = 1;
const HEADER: usize = 8;

pub struct Statistics {
    mapping: Mapping,
    words: usize,
}

/// The file's path in the fabric's directory, and the number of ports.
fn layout(settings: &Settings, site: Option<&Site>) -> (String, usize) {
    match site.map(Site::subnet).filter(|subnet| !subnet.is_one_switch()) {
        Some(subnet) => (format!("{KEPT}/statistics.{LAYOUT_VERSION}"), subnet.end_count().into()),
        None => (format!("statistics.{}", network(settings, site)), MAX_ADAPTERS.into()),
    }
}

/// Tells apart the sets of ports that one fabric can have, whose ids all start at zero.
pub(crate) fn network(settings: &Settings, site: Option<&Site>) -> String {
    let architecture =
        site.map_or(settings.hardware.architecture(), |it| it.subnet().architecture());
    match settings.wire {
        Some(address) => address.to_string(),
        None => format!("{architecture:?}").to_lowercase(),
    }
}

impl Statistics {
    pub fn open(fabric: &Fabric, settings: &Settings, site: Option<&Site>) -> Result<Self, Errno> {
        let (name, ports) = layout(settings, site);
        let (file, words) = (fabric.table(&name)?.into_shared(), HEADER + ports * Statistic::COUNT);
        file.grow(8 * words).and_then(|()| file.reserve(0, 8 * words))?;
        let statistics = Self { mapping: file.map(0, 8 * words)?, words };
        let life = softverbs_os::random() | 1;
        if statistics.words()[LIFE].compare_exchange(0, life, Relaxed, Relaxed).is_ok()
            && sysfs_trees::path_of(settings).exists()
        {
            statistics.mark_as_shown();
        }
        Ok(statistics)
    }

    /// For a reader. `None` if nothing has been counted.
    pub fn existing(settings: &Settings, site: Option<&Site>) -> Option<Self> {
        let exists = fabric::path_of(settings).join(layout(settings, site).0).exists();
        Self::open(&exists.then(|| Fabric::join(settings))?.ok()?, settings, site).ok()
    }

    fn words(&self) -> &[AtomicU64] {
        self.mapping.slice(0, self.words).unwrap_or_default()
    }

    fn word(&self, port: u16, statistic: Statistic) -> Option<&AtomicU64> {
        let port = usize::from(without_side(port));
        self.words().get(HEADER + port * Statistic::COUNT + statistic.index())
    }

    /// `port` is the id of an adapter's port.
    pub fn add(&self, port: u16, statistic: Statistic, amount: u64) {
        if let Some(word) = self.word(port, statistic).filter(|_| amount > 0) {
            word.fetch_add(amount, Relaxed);
        }
    }

    /// Differs once the counts have started again from zero.
    pub(crate) fn life(&self) -> u64 {
        self.words()[LIFE].load(Relaxed)
    }

    pub(crate) fn is_shown(&self) -> bool {
        self.words()[IS_SHOWN].load(Relaxed) != 0
    }

    pub(crate) fn mark_as_shown(&self) {
        self.words()[IS_SHOWN].store(1, Relaxed);
    }
}

/// One port's counts. Without a file, all are zero.
#[derive(Clone, Copy)]
pub struct PortStatistics<'a> {
    pub all: Option<&'a Statistics>,
    pub port: u16,
}

impl PortStatistics<'_> {
    pub fn get(self, statistic: Statistic) -> u64 {
        self.all.and_then(|all| all.word(self.port, statistic)).map_or(0, |it| it.load(Relaxed))
    }

    /// The counters that this model of adapter has, with their values.
    pub fn named(self, profile: &Profile) -> impl Iterator<Item = (&'static str, u64)> {
        let sum = move |parts: &[Statistic]| parts.iter().map(|&part| self.get(part)).sum();
        hardware_counters(profile).iter().map(move |&(name, parts)| (name, sum(parts)))
    }
}
