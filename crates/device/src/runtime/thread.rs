//! The progress thread, which does the adapter's work while the program does something else.
//!
//! While the program polls, the thread only naps, and peers send without a system call. Otherwise
//! it sleeps until a peer rings. With nothing in flight it has no timeout, and so costs nothing.
//! Only a program that rings doorbells by itself keeps it napping: see [`Pace`].

use std::time::{Duration, Instant};

use softverbs_os::thread;

use super::doorbells::Pace;
use super::polling::{set_waiting, show_processor};
use super::state::Runtime;
use super::{mail, packets, pass, recovery, stalls};
use crate::carrier::shm::SocketEvent;
use crate::carrier::udp::{self, inbox::Reader};
use crate::process::lanes::lane;
use crate::process::progress::{LONGEST_NAP, TICK};
use crate::qp::state::{follow_adapter, follow_pkey, follow_remapping};
use crate::status;
use crate::xrc::relay::relay_late_events;

/// How long the thread looks for more work before it sleeps. Waking it takes about as long.
const SPIN: Duration = Duration::from_micros(50);
/// How long it goes on napping after the last traffic.
const LINGER: Duration = Duration::from_millis(20);
/// How often ports count traffic that goes on. They count it within two ticks once it stops.
const COUNTING: Duration = Duration::from_millis(50);
/// A yield that takes this long shows that another thread wants the processor.
const CROWDED: Duration = Duration::from_micros(500);
/// Timed links set a timer for each fragment. A program that polls runs those itself, so the thread
/// then wakes for them no more often than this.
const POLLERS_TURN: Duration = Duration::from_micros(500);

struct Thread<'a> {
    runtime: &'a Runtime,
    last_tick: Instant,
    /// A count that changes with any traffic, and when it last did.
    traffic: (u64, Instant),
    /// Until then, spinning would take a processor from the program.
    crowded_until: Instant,
    counting_due: Instant,
    /// The last tick found the program in a poll that reads packets, and few polls before that one.
    found_long_poll: bool,
}

pub fn run(runtime: &Runtime) {
    let (process, now) = (runtime.process(), Instant::now());
    let mut thread = Thread {
        runtime,
        last_tick: now,
        traffic: (0, now),
        crowded_until: now,
        counting_due: now,
        found_long_poll: false,
    };
    let (progress, mut is_woken) = (&process.progress, false);
    let (mut pace, mut is_timed) = (None, false);
    while !progress.is_stopping() {
        let awake = process.segment.doorbell.wake_up();
        progress.doorbell.wake_up();
        let now = Instant::now();
        let is_tick = now - thread.last_tick >= TICK;
        if is_tick {
            thread.age_polls();
        }
        follow_fabric(runtime, now);
        pass::run_timers(runtime, now);
        if is_tick {
            thread.tick(now);
        }
        pace = (!process.doorbells.is_empty()).then(|| pace.unwrap_or_else(|| Pace::new(now)));
        let is_unfinished = match &mut pace {
            Some(pace) => pace.work(runtime, is_woken),
            None => (is_woken || !progress.program_polls()) && thread.work(is_woken),
        };
        let timeout = if is_unfinished {
            Some(Duration::ZERO)
        } else if progress.program_polls()
            && thread.lingers()
            && process.segment.doorbell.stand_by(awake)
        {
            Some(if thread.found_long_poll { LONGEST_NAP } else { TICK })
        } else {
            thread.prepare_to_sleep()
        };
        if process.timing.is_used() && !std::mem::replace(&mut is_timed, true) {
            thread::wake_promptly();
        }
        let least =
            if is_timed && progress.program_polls() { POLLERS_TURN } else { Duration::ZERO };
        let timer = progress.timers.time_to_next(TICK).map(|left| left.max(least));
        let timeout = (timeout.into_iter().chain(timer))
            .chain(pace.as_ref().map(Pace::nap))
            .chain(process.counts.publish(now))
            .min();
        let timeout = runtime.endpoint.udp.as_ref().map_or(timeout, |udp| {
            let standby = udp::management::stand_by(process, udp);
            let expiry = udp::connectionless::expire(process, udp);
            [udp.before_wait(process, timeout), standby, expiry].into_iter().flatten().min()
        });
        is_woken = progress.poller.wait(timeout, |token| handle_socket(runtime, token))
            || timeout == Some(Duration::ZERO);
    }
}

/// Acts on outages, on packets and on changes to the subnet.
fn follow_fabric(runtime: &Runtime, now: Instant) {
    let (endpoint, process) = (&*runtime.endpoint, runtime.process());
    process.outages.follow();
    if process.outages.take_new_failures() {
        runtime.qps.for_each(|qp| follow_adapter(endpoint, qp));
        runtime.tell_of_exit();
    }
    if let Some(udp) = &endpoint.udp {
        let (is_polling, progress) = (process.segment.is_polling(), &process.progress);
        // A poller that is reading the socket is left to it. But a timer must not expire for a response
        // that has arrived, so before one runs, the thread waits its turn and reads.
        let defers = progress.program_polls() && !progress.timers.is_due(now);
        let reader = if defers { Reader::Poller } else { Reader::Thorough(4) };
        if packets::receive(runtime, udp, reader).has_one_sided && !is_polling {
            udp.note_thread_needed();
        }
    }
    process.subnet.follow();
    if let Some(remapped) = process.subnet.take_table_changes() {
        runtime.qps.for_each(|qp| {
            follow_pkey(process, &qp.context);
            follow_remapping(&runtime.endpoint, qp, &remapped);
        });
    }
}

fn handle_socket(runtime: &Runtime, token: u64) {
    let (endpoint, process) = (&*runtime.endpoint, runtime.process());
    if let Some(udp) = endpoint.udp.as_ref().filter(|_| token >= udp::SOCKET) {
        return udp.handle_socket(&process.progress.poller, token);
    }
    endpoint.peers.handle_socket(process, token, |event| match event {
        SocketEvent::Introduced => relay_late_events(endpoint),
        SocketEvent::Inquiry(inquiry) => {
            let answered = status::answer(process, &runtime.qps, inquiry);
            answered.unwrap_or_else(|errno| endpoint.peers.report(process, errno));
        }
        SocketEvent::Exited(peer) => recovery::handle_exit(runtime, peer),
    });
}

impl Thread<'_> {
    /// Finds out whether the program still polls.
    fn age_polls(&mut self) {
        let (udp, progress) = (&self.runtime.endpoint.udp, &self.runtime.process().progress);
        progress.age_polls();
        // A poll that moves many packets takes so long that the program would seem to have stopped
        // polling, and this thread would compete for the work.
        self.found_long_poll =
            !progress.program_polls() && udp.as_ref().is_some_and(|udp| udp.is_being_read());
        if self.found_long_poll {
            progress.assume_polls();
        }
    }

    /// Does the rest of what is done once in a tick.
    fn tick(&mut self, now: Instant) {
        let (runtime, elapsed) = (self.runtime, now - self.last_tick);
        self.last_tick = now;
        let (endpoint, process) = (&*runtime.endpoint, runtime.process());
        if endpoint.peers.is_behind() {
            endpoint.peers.accept(process);
        }
        let mut count = endpoint.udp.as_ref().map_or(0, |udp| udp.traffic());
        for peer in &endpoint.peers.list().all {
            peer.outbound().for_each(|link| stalls::check(runtime, link, elapsed));
            count = count.wrapping_add(peer.traffic());
        }
        if count == self.traffic.0 || now >= self.counting_due {
            runtime.count_traffic();
            self.counting_due = now + COUNTING;
        }
        if count != self.traffic.0 {
            self.traffic = (count, now);
        }
    }

    fn lingers(&self) -> bool {
        self.last_tick - self.traffic.1 < LINGER
    }

    /// Works for up to a tick, and returns whether it should go on.
    fn work(&mut self, is_woken: bool) -> bool {
        let (process, start) = (self.runtime.process(), Instant::now());
        let mut last_work = is_woken.then_some(start);
        set_waiting(process, lane(), true);
        loop {
            let has_worked = pass::work(self.runtime);
            let now = Instant::now();
            if process.progress.timers.is_urgent(now) {
                return true;
            } else if has_worked {
                show_processor(process);
                last_work = Some(now);
            } else if process.progress.program_polls()
                || now < self.crowded_until
                || last_work.is_none_or(|last_work| now - last_work > SPIN)
            {
                set_waiting(process, lane(), false);
                return false;
            } else {
                thread::yield_now();
                if now.elapsed() > CROWDED {
                    self.crowded_until = Instant::now() + 20 * CROWDED;
                }
            }
            if now - start > TICK {
                // A program that has begun to poll would only compete for the work.
                let goes_on = !process.progress.program_polls();
                set_waiting(process, lane(), goes_on);
                return goes_on;
            }
        }
    }

    /// Asks to be woken, and returns for how long the thread may then sleep.
    fn prepare_to_sleep(&mut self) -> Option<Duration> {
        let (runtime, process) = (self.runtime, self.runtime.process());
        process.segment.doorbell.listen();
        if pass::work(runtime) {
            return Some(Duration::ZERO);
        } else if self.lingers() {
            return Some(TICK);
        }
        process.progress.doorbell.listen();
        let peers = &runtime.endpoint.peers.list().all;
        let sending = peers.iter().flat_map(|peer| peer.outbound()).filter(|link| link.is_busy());
        // Work that we could not do is in other hands, which may drop it.
        let is_blocked = mail::has_mail(runtime)
            || runtime.endpoint.peers.is_behind()
            || peers.iter().flat_map(|peer| peer.inbound()).any(|link| link.ring.has_work());
        (sending.map(stalls::next_check))
            .chain(is_blocked.then_some(LINGER))
            .chain(process.subnet.has_uncounted_traffic().then_some(TICK))
            .chain(process.outages.time_to_next_change())
            .min()
    }
}
