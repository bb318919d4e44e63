//! What a reliable requester adds on a carrier that loses packets without notice: how much it has in
//! flight, and how soon it suspects a loss.

use std::time::{Duration, Instant};

use softverbs_proto::ids::Psn;
use softverbs_proto::qp::{QpAttr, Transport};
use softverbs_proto::retry::ack_timeout;

const FIRST_WINDOW: u32 = 32;
const SMALLEST_WINDOW: u32 = 2;
/// Less than this would take a busy scheduler for a loss.
const SHORTEST_PROBE: Duration = Duration::from_millis(3);
const LONGEST_PROBE: Duration = Duration::from_secs(1);
/// Within a long message, one packet in this many asks for an acknowledgement.
const ASK_EVERY: u32 = 16;
/// On a quick path this many are enough for a window. Each costs both ends a system call, and frees
/// the room for only one short burst.
const ACKS_PER_WINDOW: u32 = 4;
/// The responder may be software that waits for a processor, which cannot be seen from here. So the
/// timeout has a floor, as it has on adapters.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(4);
/// A QP without a timeout reports once that it gets no response, after this long.
const LONG_SILENCE: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct FlowControl {
    window: Window,
    probe: Probe,
    /// The first PSN that has never been sent.
    unsent: Psn,
    /// The latest packet that has asked for an acknowledgement, for whatever reason.
    asked: Psn,
    timeout_at: Option<Instant>,
    /// The requester has gone back to its oldest packet, so more signs of that loss mean nothing.
    is_recovering: bool,
    /// The carrier has held a packet back, as under a rate limit. Packets may then leave so far apart
    /// that a share of the window takes longer than the timeout, however quick the path is.
    pub is_paced: bool,
    /// Present on SRD, whose QPs have no attributes for timeouts and reads.
    own_attr: Option<Box<QpAttr>>,
}

impl FlowControl {
    pub fn new(transport: Transport, largest_window: u32, first: Psn) -> Self {
        // Such a QP changes paths, and so cannot learn first whether one loses packets.
        let probe = Probe { is_lossy: transport.is_connectionless(), ..Probe::default() };
        // These give up after four seconds, as SRD does on one host.
        let srd = || QpAttr { timeout: 17, retry_cnt: 7, max_rd_atomic: 16, ..QpAttr::default() };
        Self {
            window: Window::new(largest_window),
            probe,
            unsent: first,
            asked: first.before(),
            timeout_at: None,
            is_recovering: false,
            is_paced: false,
            own_attr: (transport == Transport::Srd).then(|| Box::new(srd())),
        }
    }

    /// The attributes that hold for timeouts and reads, given the QP's.
    pub fn attr<'a>(this: Option<&'a Self>, attr: &'a QpAttr) -> &'a QpAttr {
        this.and_then(|flow| flow.own_attr.as_deref()).unwrap_or(attr)
    }

    /// Forgets the packets in flight. The next one has this PSN.
    pub fn restart(&mut self, psn: Psn) {
        (self.unsent, self.asked) = (psn, psn.before());
        self.stop_timers();
    }

    /// Whether `psn` has been sent, given the oldest PSN that has no response.
    pub fn is_outstanding(&self, psn: Psn, oldest: Psn) -> bool {
        psn.since(oldest) < self.unsent.since(oldest)
    }

    /// For a request of `span` PSNs at `psn`, behind `ahead` that are in flight. `None` if it must
    /// wait, and otherwise whether it should ask for an acknowledgement.
    pub fn admit(&self, psn: Psn, ahead: u32, span: u32) -> Option<bool> {
        let (end, size) = (ahead + span, self.window.size());
        (ahead == 0 || end <= size).then(|| self.quiet_packets(psn, size.saturating_sub(end)) == 0)
    }

    /// How many of the `most` packets from `psn` on are new, and may go without asking for an
    /// acknowledgement.
    pub fn admit_quietly(&self, psn: Psn, ahead: u32, most: u32) -> u32 {
        let room = self.window.size().saturating_sub(ahead);
        if psn == self.unsent && room > 0 {
            self.quiet_packets(psn, room - 1).min(room).min(most)
        } else {
            0
        }
    }

    /// How many packets from `psn` on need not ask for an acknowledgement, if the window has room for
    /// `spare` behind the first.
    fn quiet_packets(&self, psn: Psn, spare: u32) -> u32 {
        let share = self.window.size() / ACKS_PER_WINDOW;
        let is_quick = !self.is_paced && self.probe.round_trip < SHORTEST_TIMEOUT;
        if is_quick && share > ASK_EVERY {
            share.saturating_sub(psn.since(self.asked))
        } else {
            spare.min(psn.get().wrapping_neg() % ASK_EVERY)
        }
    }

    /// Returns whether the request had been sent before.
    pub fn note_sent(
        &mut self,
        psn: Psn,
        span: u32,
        asks_for_ack: bool,
        now: impl FnOnce() -> Instant,
    ) -> bool {
        let is_resent = psn != self.unsent;
        if asks_for_ack {
            self.asked = psn;
        }
        if !is_resent {
            self.unsent = psn.after(span);
            if asks_for_ack {
                self.probe.time(psn, now());
            }
        }
        is_resent
    }

    /// `count` packets from `first` on have been acknowledged.
    pub fn note_progress(&mut self, first: Psn, count: u32, now: Instant) {
        self.window.grow(count);
        self.probe.note_progress(first, count, now);
        self.probe.is_lossy |= std::mem::take(&mut self.is_recovering);
        self.stop_timers();
    }

    /// Starts the probe, and the QP's timeout unless that is running.
    pub fn start_timers(&mut self, attr: &QpAttr, now: Instant) {
        let code = Self::attr(Some(self), attr).timeout;
        let timeout = ack_timeout(code).map_or(LONG_SILENCE, |it| it.max(SHORTEST_TIMEOUT));
        self.timeout_at.get_or_insert(now + timeout);
        self.probe.arm(now);
    }

    pub fn stop_timers(&mut self) {
        (self.timeout_at, self.probe.due) = (None, None);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timeout_at.into_iter().chain(self.probe.due).min()
    }

    /// Call it when the deadline has passed. Returns whether that was the QP's timeout.
    pub fn expire(&mut self, now: Instant) -> bool {
        self.probe.back_off();
        (self.probe.due, self.is_recovering) = (None, false);
        self.timeout_at.take_if(|timeout| *timeout <= now).is_some()
    }

    /// A packet seems lost. Returns false if the requester has gone back for it already.
    pub fn begin_recovery(&mut self) -> bool {
        let is_new = !std::mem::replace(&mut self.is_recovering, true);
        if is_new {
            self.slow_down();
        }
        is_new
    }

    /// The requester is about to send packets again.
    pub fn slow_down(&mut self) {
        self.window.halve();
        self.probe.forget_sample();
    }
}

/// A congestion window in packets, which grows and halves as TCP's does. No switch pauses a UDP
/// sender, so nothing else keeps it from overrunning the receiver's socket.
#[derive(Debug)]
struct Window {
    size: u32,
    threshold: u32,
    largest: u32,
    /// Packets acknowledged since it last grew.
    credit: u32,
}

impl Window {
    fn new(largest: u32) -> Self {
        let largest = largest.max(SMALLEST_WINDOW);
        Self { size: FIRST_WINDOW.min(largest), threshold: largest, largest, credit: 0 }
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn grow(&mut self, acknowledged: u32) {
        if self.size < self.threshold {
            self.size = (self.size + acknowledged).min(self.threshold);
        } else if self.size < self.largest {
            self.credit += acknowledged;
            if self.credit >= self.size {
                (self.size, self.credit) = (self.size + 1, 0);
            }
        }
    }

    fn halve(&mut self) {
        self.size = (self.size / 2).max(SMALLEST_WINDOW);
        (self.threshold, self.credit) = (self.size, 0);
    }
}

/// Sends again well before the QP's timeout, which programs set to half a second or more. It does so
/// only on a path that has lost a packet and then delivered one, and uses up no retries.
#[derive(Debug, Default)]
struct Probe {
    is_lossy: bool,
    round_trip: Duration,
    /// The packet that is being timed.
    sample: Option<(Psn, Instant)>,
    /// Since the last progress.
    tries: u32,
    due: Option<Instant>,
}

impl Probe {
    /// For a packet that asks for an answer and has not been sent before.
    fn time(&mut self, psn: Psn, now: Instant) {
        self.sample.get_or_insert((psn, now));
    }

    /// There is no telling which of two copies an answer is to.
    fn forget_sample(&mut self) {
        self.sample = None;
    }

    /// `count` packets from `first` on have been acknowledged.
    fn note_progress(&mut self, first: Psn, count: u32, now: Instant) {
        self.tries = 0;
        if let Some((_, sent)) = self.sample.take_if(|(psn, _)| psn.since(first) < count) {
            let taken = now.saturating_duration_since(sent);
            self.round_trip = taken.max((self.round_trip * 7 + taken) / 8);
        }
    }

    fn arm(&mut self, now: Instant) {
        let delay = || (3 * self.round_trip).max(SHORTEST_PROBE) * (1 << self.tries.min(10));
        self.due = self.is_lossy.then(|| now + delay().min(LONGEST_PROBE));
    }

    fn back_off(&mut self) {
        self.tries = self.tries.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: u32 = 256;

    /// With its largest window, after a response that took `round_trip`.
    fn warmed_up(round_trip: Duration) -> FlowControl {
        let (first, start) = (Psn::default(), Instant::now());
        let mut flow = FlowControl::new(Transport::Rc, WINDOW, first);
        flow.note_sent(first, 1, true, || start);
        flow.note_progress(first, WINDOW, start + round_trip);
        flow
    }

    /// The last packet of each message asks in any case.
    fn asks_in_a_window(mut flow: FlowControl, packets_in_message: u32) -> usize {
        let asks = |&ahead: &u32| {
            let psn = Psn::new(1).after(ahead);
            let asks = flow.admit(psn, ahead, 1).unwrap() || (ahead + 1) % packets_in_message == 0;
            flow.note_sent(psn, 1, asks, Instant::now);
            asks
        };
        (0..WINDOW).filter(asks).count()
    }

    #[test]
    fn only_a_quick_path_without_pacing_gets_few_acknowledgements() {
        let quick = || warmed_up(Duration::from_micros(200));
        assert_eq!(asks_in_a_window(quick(), WINDOW), 4);
        assert_eq!(asks_in_a_window(FlowControl { is_paced: true, ..quick() }, WINDOW), 16);
        assert_eq!(asks_in_a_window(warmed_up(Duration::from_millis(50)), WINDOW), 16);
    }

    #[test]
    fn the_ends_of_messages_take_the_place_of_other_requests_for_acknowledgement() {
        assert_eq!(asks_in_a_window(warmed_up(Duration::from_micros(200)), 50), 5);
    }
}
