//! All flows of a fabric at one moment. Processes share it as a row of words.

use std::collections::BTreeMap;

use crate::flow::{Flow, LEASE};
use crate::rate::{UNLIMITED, bytes_in, time_for};
use crate::sharing::share;

/// A flow that has stopped is kept for this long, so that an owner that goes on finds its credit.
const FORGOTTEN_AFTER: u64 = 30 * LEASE;

#[derive(Clone, Debug, Default)]
pub struct Network {
    time: u64,
    /// In the order of their ids, which keeps those of a process together.
    flows: Vec<Flow>,
}

/// What a port sends at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    /// The link's own rate, and the sum of its flows'.
    pub capacity: u64,
    pub rate: f64,
    /// The part of the time for which it sends, and that for which a sender has to wait.
    pub busy: f64,
    pub waiting: f64,
    /// The lane of one of its flows: of one that a later link holds up, if there is any.
    pub lane: u8,
}

/// A port has had data that it could not send.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub port: u32,
    pub lane: u8,
    pub time: u64,
}

impl Network {
    /// The most words that it takes. A flow that would make it longer waits for others to end.
    pub const WORDS: usize = 16 * 1024 - 1;

    /// Words that make no sense give fewer flows. Their owners then put them in again.
    pub fn read(words: &[u64]) -> Self {
        let Some((&time, mut words)) = words.split_first() else { return Self::default() };
        Self { time, flows: std::iter::from_fn(|| Flow::read(&mut words)).collect() }
    }

    pub fn write(&self, words: &mut Vec<u64>) {
        words.clear();
        words.push(self.time);
        self.flows.iter().for_each(|flow| flow.write(words));
    }

    pub(crate) fn time(&self) -> u64 {
        self.time
    }

    /// Drains the flows until `now`. `waited` hears of the ports at which senders have waited.
    pub fn advance(&mut self, now: u64, mut waited: impl FnMut(Wait)) {
        if self.time > now + FORGOTTEN_AFTER {
            // It was written before the machine last started.
            *self = Self::default();
        }
        while let Some(change) = self.next_change().filter(|_| self.time < now) {
            let step = change.min(now) - self.time;
            if self.has_waiting_sender() {
                for (port, load) in self.loads().into_iter().filter(|it| it.1.waiting > 0.0) {
                    waited(Wait {
                        port,
                        lane: load.lane,
                        time: (step as f64 * load.waiting) as u64,
                    });
                }
            }
            self.drain(step);
            if change <= now {
                self.share();
            }
        }
        self.time = self.time.max(now);
        self.flows.retain(|flow| now.saturating_sub(flow.renewed) < FORGOTTEN_AFTER);
    }

    /// No flow changes its rate within `step`.
    fn drain(&mut self, step: u64) {
        for flows in self.flows.chunk_by_mut(|a, b| a.process() == b.process()) {
            let count = flows.iter().filter(|flow| flow.is_active(self.time)).count() as u64;
            for flow in flows.iter_mut().filter(|flow| flow.is_active(self.time)) {
                flow.backlog = (flow.backlog - bytes_in(step, flow.rate)).max(0.0);
                flow.busy += step.div_ceil(count);
            }
        }
        self.time += step;
    }

    fn active(&self) -> impl Iterator<Item = &Flow> {
        self.flows.iter().filter(|flow| flow.is_active(self.time))
    }

    /// When the next flow runs dry or loses its lease.
    fn next_change(&self) -> Option<u64> {
        let dry = |flow: &Flow| self.time.saturating_add(time_for(flow.backlog, flow.rate).max(1));
        self.active().map(|flow| dry(flow).min(flow.lease_end())).min()
    }

    /// A quick test, which is false for the flows of one process that only its own port holds up.
    fn has_waiting_sender(&self) -> bool {
        let first = self.active().next().map(Flow::process);
        self.active().any(|flow| flow.bottleneck > Some(0) || Some(flow.process()) != first)
    }

    /// Those of the ports that send now.
    ///
    /// No packet is dropped, so a port before a flow's bottleneck waits whenever it does not send.
    /// And the processes that share a port wait for their turns.
    pub fn loads(&self) -> BTreeMap<u32, Load> {
        let mut loads = BTreeMap::<u32, Load>::new();
        let mut senders = BTreeMap::<(u32, u64), f64>::new();
        for flow in self.active() {
            for (place, hop) in flow.hops.iter().enumerate() {
                let load = loads.entry(hop.port).or_default();
                let busy = if hop.rate < UNLIMITED { flow.rate / hop.rate as f64 } else { 0.0 };
                (load.capacity, load.rate, load.lane) = (hop.rate, load.rate + flow.rate, hop.lane);
                load.busy = (load.busy + busy).min(1.0);
                if place == 0 && flow.bottleneck == Some(0) {
                    *senders.entry((hop.port, flow.process())).or_default() += busy;
                }
            }
        }
        for flow in self.active() {
            for hop in &flow.hops[..flow.bottleneck.unwrap_or(0)] {
                loads
                    .entry(hop.port)
                    .and_modify(|it| (it.waiting, it.lane) = (1.0 - it.busy, hop.lane));
            }
        }
        for ((port, _), own) in senders {
            loads.entry(port).and_modify(|load| load.waiting = load.waiting.max(load.busy - own));
        }
        loads
    }

    pub(crate) fn remove(&mut self, id: u64) -> Option<Flow> {
        let at = self.flows.iter().position(|flow| flow.id == id)?;
        Some(self.flows.remove(at))
    }

    /// Does nothing if there is no room. Call [`Self::share`] after this and [`Self::remove`].
    pub(crate) fn insert(&mut self, flow: Flow) {
        if 1 + flow.words() + self.flows.iter().map(Flow::words).sum::<usize>() <= Self::WORDS {
            self.flows.insert(self.flows.partition_point(|it| it.id < flow.id), flow);
        }
    }

    pub(crate) fn share(&mut self) {
        share(&mut self.flows, self.time);
    }

    pub(crate) fn rate_of(&self, id: u64) -> Option<f64> {
        self.flows.iter().find(|flow| flow.id == id).map(|flow| flow.rate)
    }
}
