//! A node starts with a process's first context on a fabric, and stops with its last.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use softverbs_os::fork::{self, ProcessLocal};
use softverbs_os::settings::Settings;
use softverbs_os::sync::Lock;
use softverbs_os::{Errno, cancellation, thread};

use super::{Node, progress};
use crate::Error;

struct Running {
    node: Arc<Node>,
    thread: JoinHandle<()>,
    memberships: usize,
}

fn running() -> &'static Lock<Vec<Running>> {
    static RUNNING: ProcessLocal<Lock<Vec<Running>>> = ProcessLocal::new();
    RUNNING.get_or_init(Lock::default)
}

/// Most programs exit with their contexts open.
extern "C" fn tidy_up_at_exit() {
    if let Some(running) = running().try_lock() {
        cancellation::postponed(|| running.iter().for_each(|entry| entry.node.tidy_up()));
    }
}

impl Node {
    /// A running node, unless one is just being started or stopped. Most processes have one.
    pub fn any() -> Option<Arc<Self>> {
        Some(running().try_lock()?.first()?.node.clone())
    }
}

/// Keeps a node running.
pub struct Membership(Arc<Node>);

impl Membership {
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        let mut running = running().lock();
        let same_fabric = |entry: &&mut Running| {
            entry.node.settings.has_fabric_of(settings) && entry.node.settings.wire == settings.wire
        };
        if let Some(entry) = running.iter_mut().find(same_fabric) {
            entry.memberships += 1;
            return Ok(Self(entry.node.clone()));
        }
        let node = Arc::new(Node::join(settings)?);
        let its_node = node.clone();
        let thread = thread::spawn("softverbs", move || progress::run(&its_node))
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::AGAIN))?;
        static HOOKED: AtomicBool = AtomicBool::new(false);
        if !HOOKED.swap(true, Ordering::Relaxed) {
            fork::at_exit(tidy_up_at_exit);
        }
        running.push(Running { node: node.clone(), thread, memberships: 1 });
        Ok(Self(node))
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.0
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut running = running().lock();
        // A forked child finds nothing here.
        let Some(at) = running.iter().position(|entry| Arc::ptr_eq(&entry.node, &self.0)) else {
            return;
        };
        running[at].memberships -= 1;
        if running[at].memberships == 0 {
            self.0.progress.stop();
            let _ = running.swap_remove(at).thread.join();
            self.0.tidy_up();
            self.0.peers.hang_up();
            self.0.wire.iter().for_each(|wire| wire.close());
        }
    }
}
