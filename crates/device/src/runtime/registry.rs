//! A runtime starts with a process's first context on a fabric, and stops with its last.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use softverbs_observe::Error;
use softverbs_os::fork::{self, ProcessLocal};
use softverbs_os::settings::Settings;
use softverbs_os::sync::Lock;
use softverbs_os::{Errno, cancellation, thread};

use super::packets;
use super::state::Runtime;

struct Running {
    runtime: Arc<Runtime>,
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
        for Running { runtime, .. } in running.iter() {
            cancellation::postponed(|| {
                runtime.process().chaos.iter().for_each(|chaos| chaos.drain());
                tidy_up(runtime);
            });
        }
    }
}

/// Leaves nothing of ours in the runtime directory.
fn tidy_up(runtime: &Runtime) {
    let (endpoint, process) = (&*runtime.endpoint, runtime.process());
    process.outages.take_down_notice();
    process.requests.iter().for_each(|requests| requests.finish());
    endpoint.peers.list().all.iter().for_each(|peer| _ = peer.hand_over());
    endpoint.udp.iter().for_each(|udp| packets::finish(runtime, udp));
    runtime.count_traffic();
    process.fabric.forget(process.member);
    process.fabric.leave();
}

/// Keeps a runtime running.
pub struct Membership(Arc<Runtime>);

impl Membership {
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        let mut running = running().lock();
        let same_fabric = |entry: &&mut Running| {
            let known = &entry.runtime.process().settings;
            known.has_fabric_of(settings) && known.wire == settings.wire
        };
        if let Some(entry) = running.iter_mut().find(same_fabric) {
            entry.memberships += 1;
            return Ok(Self(entry.runtime.clone()));
        }
        let runtime = Arc::new(Runtime::join(settings)?);
        let its_runtime = runtime.clone();
        let thread = thread::spawn("softverbs", move || super::thread::run(&its_runtime))
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::AGAIN))?;
        static HOOKED: AtomicBool = AtomicBool::new(false);
        if !HOOKED.swap(true, Ordering::Relaxed) {
            fork::at_exit(tidy_up_at_exit);
        }
        running.push(Running { runtime: runtime.clone(), thread, memberships: 1 });
        Ok(Self(runtime))
    }

    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.0
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut running = running().lock();
        // A forked child finds nothing here.
        let Some(at) = running.iter().position(|entry| Arc::ptr_eq(&entry.runtime, &self.0)) else {
            return;
        };
        running[at].memberships -= 1;
        if running[at].memberships == 0 {
            let (runtime, process) = (&self.0, self.0.process());
            process.progress.stop();
            let _ = running.swap_remove(at).thread.join();
            tidy_up(runtime);
            runtime.endpoint.peers.hang_up(process);
            runtime.workers.iter().for_each(|worker| worker.clear());
            runtime.endpoint.udp.iter().for_each(|udp| udp.close());
        }
    }
}
