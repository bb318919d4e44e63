//! Sysfs trees whose files really change, for programs that read them without the C library.
//!
//! `softverbs status` makes a tree for a host. From then on, whichever process changes a count or a
//! link rewrites the files that show it. A tree may outlast its fabric, whose counts then start again
//! from zero; the tree's own go on from where they were.
//!
//! Beside `sys`, a tree has the file `ports`, which says whose it is, and the file `shown`. That has
//! the life of the counts on its first line, and then each file's path, line and last count. Whoever
//! updates the tree holds a lock on its directory.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use softverbs_os::fabric::{Fabric, sysfs_trees};
use softverbs_os::redirect::ADAPTER_CLASS;
use softverbs_os::settings::{Settings, link_name, parse_link};
use softverbs_os::sync::{Guard, Lock};
use softverbs_os::{Errno, cancellation, thread};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;

use crate::statistics::{PortStatistics, Statistics, network};
use crate::sysfs::{hardware_counter_files, port_counter_files, port_files};
use crate::{Host, PortView, Site};

/// How long a process lets changes gather before it updates the trees again.
const INTERVAL: Duration = Duration::from_millis(100);
const PORTS: &str = "ports";
const SHOWN: &str = "shown";

/// What the names of the trees start with that show one file of statistics.
fn prefix(settings: &Settings, site: Option<&Site>) -> String {
    format!("{}_", network(settings, site))
}

/// Where the tree with this name is, or would be.
pub fn tree_path(settings: &Settings, name: &str) -> PathBuf {
    sysfs_trees::path_of(settings).join(prefix(settings, None) + name)
}

/// Makes the files below `root` a tree that processes keep up to date, once that is at [`tree_path`].
pub fn describe_tree(root: &Path, settings: &Settings, host: &Host) -> io::Result<()> {
    let ids: Vec<_> = host.adapters.iter().map(|adapter| adapter.port.id.to_string()).collect();
    let link = if settings.wire.is_some() { LinkLayer::Ethernet } else { settings.link };
    let text = format!("{}\n{}\n{}", ids.join(" "), link_name(link), settings.hardware);
    fs::write(root.join(PORTS), text)
}

/// A process's counts, and its duty to show them.
pub struct Publisher {
    pub statistics: Statistics,
    settings: Settings,
    is_behind: AtomicBool,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    next_update: Option<Instant>,
    /// The adapters of the trees that have been read.
    adapters: BTreeMap<PathBuf, Vec<Adapter>>,
}

impl Publisher {
    pub fn new(fabric: &Fabric, settings: &Settings, site: Option<&Site>) -> Result<Self, Errno> {
        let statistics = Statistics::open(fabric, settings, site)?;
        let (is_behind, state) = Default::default();
        Ok(Self { statistics, settings: settings.clone(), is_behind, state })
    }

    /// Something has changed that a tree would show. Returns whether the thread that calls
    /// [`Self::update_if_due`] must be woken. It costs one load while there is no tree.
    pub fn note_change(&self) -> bool {
        self.statistics.is_shown() && !self.is_behind.swap(true, Relaxed)
    }

    /// Returns when to call it again, if changes are still waiting.
    pub fn update_if_due(&self, site: Option<&Site>, now: Instant) -> Option<Instant> {
        if !self.is_behind.load(Relaxed) {
            return None;
        }
        let state = &mut *self.state.lock();
        if state.next_update.is_none_or(|due| due <= now) {
            state.next_update = Some(now + INTERVAL);
            self.update(state, site);
        }
        state.next_update.filter(|_| self.is_behind.load(Relaxed))
    }

    /// For a process that is leaving. Only one that is stopped holds a tree for longer than it waits.
    pub fn finish(&self, site: Option<&Site>) {
        let deadline = Instant::now() + 10 * INTERVAL;
        // Another thread may be in the midst of an update, which must end too.
        let is_done = |mut state: Guard<'_, State>| {
            if self.is_behind.load(Relaxed) {
                self.update(&mut state, site);
            }
            !self.is_behind.load(Relaxed)
        };
        while !self.state.try_lock().is_some_and(is_done) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn update(&self, state: &mut State, site: Option<&Site>) {
        self.is_behind.store(false, Relaxed);
        cancellation::postponed(|| {
            let prefix = prefix(&self.settings, site);
            let entries = fs::read_dir(sysfs_trees::path_of(&self.settings)).into_iter().flatten();
            let trees = entries.flatten();
            for tree in trees.filter(|it| it.file_name().to_string_lossy().starts_with(&prefix)) {
                let adapters = state.adapters.entry(tree.path()).or_default();
                if adapters.is_empty() {
                    *adapters = read_adapters(&tree.path(), site).unwrap_or_default();
                }
                // Other errors would only come again, and the next change is another try.
                if update_tree(&tree.path(), adapters, site, &self.statistics)
                    .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
                {
                    self.is_behind.store(true, Relaxed);
                }
            }
        });
    }
}

/// Updates the fabric's trees now, if it has any, and has its processes do so from now on.
pub fn update_trees(settings: &Settings, site: Option<&Site>) -> Result<(), Errno> {
    if !sysfs_trees::path_of(settings).exists() {
        return Ok(());
    }
    let fabric = Fabric::join(settings).map_err(|error| error.errno())?;
    let publisher = Publisher::new(&fabric, settings, site)?;
    publisher.statistics.mark_as_shown();
    publisher.note_change();
    publisher.finish(site);
    Ok(())
}

fn read_adapters(tree: &Path, site: Option<&Site>) -> Option<Vec<Adapter>> {
    let text = fs::read_to_string(tree.join(PORTS)).ok()?;
    let mut lines = text.splitn(3, '\n');
    let (ids, link) = (lines.next()?, parse_link(lines.next()?).ok()?);
    let hardware = lines.next()?.parse().ok()?;
    let adapter = |(index, id): (u8, &str)| {
        let (adapter, id) = (Adapter::of(hardware, index, link)?, id.parse().ok()?);
        match site.map(Site::subnet).filter(|subnet| !subnet.is_one_switch()) {
            Some(subnet) => {
                (id < subnet.end_count()).then(|| adapter.at(subnet.end(id).identity()))
            }
            None => Some(adapter),
        }
    };
    (0..).zip(ids.split(' ')).map(adapter).collect()
}

/// What a counter's file is to show, given what it showed when the count was `before`.
fn carried(shown: u64, before: u64, now: u64) -> u64 {
    // A count that has fallen was reset on purpose.
    now.checked_sub(before).map_or(now, |growth| shown.saturating_add(growth))
}

fn update_tree(
    tree: &Path,
    adapters: &[Adapter],
    site: Option<&Site>,
    statistics: &Statistics,
) -> io::Result<()> {
    let lock = File::open(tree)?;
    lock.try_lock()?;
    // A forked child may have a copy of the descriptor, so closing it is not enough.
    let outcome = write_changes(tree, adapters, site, statistics);
    lock.unlock().and(outcome)
}

fn write_changes(
    tree: &Path,
    adapters: &[Adapter],
    site: Option<&Site>,
    statistics: &Statistics,
) -> io::Result<()> {
    let (old, life) = (fs::read_to_string(tree.join(SHOWN)).unwrap_or_default(), statistics.life());
    let is_same_life = old.lines().next() == Some(&life.to_string());
    let known: BTreeMap<_, _> = old.lines().filter_map(|it| it.split_once('\t')).collect();
    let mut new = format!("{life}\n");
    for &adapter in adapters {
        let port = PortView::new(adapter, site);
        let counts = PortStatistics { all: Some(statistics), port: adapter.port.id };
        // A process on Ethernet does not see the subnet.
        let is_seen = port.end.is_some() || adapter.link != LinkLayer::InfiniBand;
        let counters = port_counter_files(port, counts).chain(hardware_counter_files(port, counts));
        let texts =
            port_files(port, &port.attr()).into_iter().map(|(name, line)| (name, Err(line)));
        for (name, value) in counters.map(|(name, count)| (name, Ok(count))).chain(texts) {
            let path = format!(
                "{}/{}/ports/{}/{name}",
                &ADAPTER_CLASS[1..],
                adapter.name(),
                adapter.port_num()
            );
            let (line, before) = known.get(&*path).and_then(|it| it.split_once('\t')).unzip();
            let number = |text: Option<&str>| text.and_then(|it| it.parse().ok()).unwrap_or(0);
            let before = if is_same_life { number(before) } else { 0 };
            let (now, count) = match (value, line) {
                (_, Some(line)) if !is_seen => (line.into(), before),
                (Ok(count), _) => (carried(number(line), before, count).to_string(), count),
                (Err(text), _) => (text, 0),
            };
            if line != Some(&now) {
                replace(tree, &path, &format!("{now}\n"))?;
            }
            let _ = writeln!(new, "{path}\t{now}\t{count}");
        }
    }
    replace(tree, SHOWN, &new)
}

/// In one step, so that no reader sees half of it.
fn replace(tree: &Path, path: &str, text: &str) -> io::Result<()> {
    let draft = tree.join("draft");
    fs::write(&draft, text).and_then(|()| fs::rename(&draft, tree.join(path)))
}
