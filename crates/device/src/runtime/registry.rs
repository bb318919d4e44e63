//! A runtime starts with a process's first context on a fabric, and stops with its last.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use softverbs_observe::Error;
use softverbs_os::fork::{self, ProcessLocal};
use softverbs_os::settings::Settings;
use softverbs_os::sync::Lock;
use softverbs_os::{Errno, cancellation, clock, thread};

use super::packets;
use super::state::Runtime;
use crate::process::progress::TICK;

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
                finish_sending(runtime);
                tidy_up(runtime);
            });
        }
    }
}

/// What is on a cable arrives although its sender ends. So this waits while the progress thread
/// delivers that, and gives what waits for a link as long as the kernel would take to end the process.
fn finish_sending(runtime: &Runtime) {
    const GRACE: u64 = 5_000_000;
    /// How much longer it waits for a receiver that is late.
    const PATIENCE: u64 = 1_000_000_000;
    let (endpoint, timing, start) = (&*runtime.endpoint, &runtime.process().timing, clock::now());
    if !timing.is_used() {
        return;
    }
    runtime.process().progress.forget_polls();
    runtime.process().progress.poller.wake();
    while timing.waiting.load(Ordering::Relaxed) > 0 && clock::now() < start + GRACE {
        thread::sleep(TICK / 10);
    }
    let end = endpoint.delayed.last_arrival(start).map_or(0, |last| last + PATIENCE);
    while clock::now() < end && endpoint.delayed.last_arrival(start).is_some() {
        thread::sleep(TICK);
    }
    timing.finish();
}

/// Leaves nothing of ours in the runtime directory.
fn tidy_up(runtime: &Runtime) {
    let (endpoint, process) = (&*runtime.endpoint, runtime.process());
    process.outages.take_down_notice();
    process.requests.iter().for_each(|requests| requests.finish());
    endpoint.peers.list().all.iter().for_each(|peer| _ = peer.hand_over());
    endpoint.udp.iter().for_each(|udp| packets::finish(runtime, udp));
    process.subnet.leave_groups();
    runtime.count_traffic();
    process.counts.finish();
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
        softverbs_os::barrier::prepare();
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
            finish_sending(runtime);
            process.progress.stop();
            let _ = running.swap_remove(at).thread.join();
            tidy_up(runtime);
            runtime.endpoint.peers.hang_up(process);
            runtime.workers.iter().for_each(|worker| worker.clear());
            runtime.endpoint.udp.iter().for_each(|udp| udp.close());
        }
    }
}
