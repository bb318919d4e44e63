//! A link's state machine (IBA 7.2), for both of its ends in one word.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use softverbs_proto::numbered;
use softverbs_topology::{Speed, Width};

use crate::agent::switch_info;
use crate::agent::trap::Trap;
use crate::bits::{Bits, bits};
use crate::counters::{Counter, Traffic};
use crate::mad::Status;
use crate::state::{Changes, Node, Port, Subnet, header, port};

numbered! {
    #[derive(PartialOrd, Ord)]
    pub enum PortState {
        Down = 1,
        Init = 2,
        Armed = 3,
        Active = 4,
    }
}

numbered! {
    pub enum PhysicalState {
        Polling = 2,
        Disabled = 3,
        LinkUp = 5,
    }
}

/// The adapter at one end has not been installed.
const ABSENT: Bits = bits(0, 0, 1);
const PULLED: Bits = bits(0, 1, 1);
/// The end with the lower index comes first.
const DISABLED: [Bits; 2] = [bits(0, 2, 1), bits(0, 3, 1)];
/// Zero while the link is down.
const STATE: [Bits; 2] = [bits(1, 0, 4), bits(1, 4, 4)];
const WIDTH: Bits = bits(2, 0, 4);
const SPEED: Bits = bits(2, 4, 4);
const FAILURES: Bits = bits(4, 0, 32);

impl<'a> Port<'a> {
    /// The link's word, and which end of it this is.
    #[inline]
    fn link(self) -> (&'a AtomicU64, usize) {
        match self.peer() {
            Some(peer) if peer.index() < self.index() => (&peer.words[port::LINK], 1),
            _ => (&self.words[port::LINK], 0),
        }
    }

    fn link_field(self, field: Bits) -> u64 {
        field.of(self.link().0.load(Relaxed))
    }

    #[inline]
    pub fn state(self) -> PortState {
        if self.number() == 0 {
            return PortState::Active;
        }
        if !self.subnet.outages.is_empty() && self.has_outage() {
            return PortState::Down;
        }
        let (word, side) = self.link();
        PortState::from_raw(STATE[side].of(word.load(Relaxed)) as u32).unwrap_or(PortState::Down)
    }

    #[cold]
    fn has_outage(self) -> bool {
        let mut ends = [Some(self), self.peer()].into_iter().flatten().filter_map(Self::id);
        ends.any(|id| self.subnet.outages.contains(&id))
    }

    pub fn physical_state(self) -> PhysicalState {
        match self.state() {
            PortState::Down if self.link_field(DISABLED[self.link().1]) != 0 => {
                PhysicalState::Disabled
            }
            PortState::Down => PhysicalState::Polling,
            _ => PhysicalState::LinkUp,
        }
    }

    /// Whether it has no cable that the subnet could know of.
    pub fn is_vacant(self) -> bool {
        self.peer().is_none() || self.link_field(ABSENT) != 0
    }

    /// How often the link has gone down. It wraps around, and unlike a counter cannot be reset.
    pub fn failures(self) -> u32 {
        self.link_field(FAILURES) as u32
    }

    /// What the link last trained to.
    pub fn rate(self) -> (Width, Speed) {
        match self.peer() {
            Some(_) => crate::speeds::decode(self.link_field(WIDTH), self.link_field(SPEED)),
            None => self.ability(),
        }
    }

    pub(crate) fn lay_cable(self, absent: bool) {
        self.link().0.store(self.trained(ABSENT.with(0, absent.into())), Relaxed);
    }

    /// The word after the link has gone down, and come up again if it can.
    fn trained(self, mut word: u64) -> u64 {
        let blocked = [ABSENT, PULLED, DISABLED[0], DISABLED[1]].iter().any(|it| it.of(word) != 0);
        word = FAILURES.with(word, FAILURES.of(word) + u64::from(STATE[0].of(word) != 0));
        let Some(peer) = self.peer() else { return word };
        let (width, speed) = self.negotiate(peer);
        word = SPEED.with(WIDTH.with(word, width as u64), speed as u64);
        let state = if blocked { 0 } else { PortState::Init as u64 };
        STATE[1].with(STATE[0].with(word, state), state)
    }

    /// Trains the link anew, unless `change` gives `None`.
    fn retrain(self, changes: &mut Changes, change: impl Fn(u64) -> Option<u64>) {
        let word = self.link().0;
        if change(word.load(Relaxed)).is_none() {
            return;
        }
        // Before as well as after, so that if we die in between, someone else finishes the job.
        self.subnet.want_sweep();
        let change = |old| Some(self.trained(change(old)?));
        let Ok(old) = word.fetch_update(Relaxed, Relaxed, change) else { return };
        self.subnet.want_sweep();
        let was_up = STATE[0].of(old) != 0;
        for port in [Some(self), self.peer()].into_iter().flatten() {
            changes.note(port);
            port.add(Counter::LinkDowned, was_up.into());
            if (was_up || port.state() != PortState::Down) && port.node().is_switch() {
                switch_info::PORT_STATE_CHANGE.store(port.node().switch_info(), true);
                port.end().raise(Trap::LinkState, changes);
            }
        }
    }

    fn switch(self, field: Bits, value: bool, changes: &mut Changes) {
        let value = value.into();
        self.retrain(changes, |word| (field.of(word) != value).then(|| field.with(word, value)));
    }

    /// Pulls the cable, or plugs it back in.
    pub fn set_plugged(self, plugged: bool, changes: &mut Changes) {
        self.switch(PULLED, !plugged, changes);
    }

    pub(crate) fn set_disabled(self, disabled: bool, changes: &mut Changes) {
        let field = DISABLED[self.link().1];
        match disabled {
            true => self.switch(field, true, changes),
            false => self.retrain(changes, |word| Some(field.with(word, 0))),
        }
    }

    /// What a manager may ask for: Down, or the next step towards Active.
    pub(crate) fn set_state(self, state: PortState, changes: &mut Changes) -> Result<(), Status> {
        if state == PortState::Down {
            self.retrain(changes, |word| (STATE[0].of(word) != 0).then_some(word));
            return Ok(());
        }
        let ((word, side), state) = (self.link(), state as u64);
        let step =
            |word| (STATE[side].of(word) + 1 == state).then(|| STATE[side].with(word, state));
        match word.fetch_update(Relaxed, Relaxed, step) {
            Ok(_) => changes.note(self),
            Err(word) if STATE[side].of(word) == state => {}
            Err(_) => return Err(Status::INVALID),
        }
        Ok(())
    }

    /// Counts traffic that leaves by this port, at both ends of the link.
    #[inline]
    pub fn carry(self, traffic: Traffic) {
        self.count(traffic, self.peer().unwrap_or(self));
    }
}

impl Subnet<'_> {
    /// Pulls every cable, for good.
    pub fn switch_off(self, changes: &mut Changes) {
        header::HAS_MANAGER.store(self.words, false);
        self.nodes().flat_map(Node::ports).for_each(|port| port.set_plugged(false, changes));
    }

    /// Cables the first `count` adapters of a one-switch fabric, if nobody has yet.
    pub fn install(self, count: u8, changes: &mut Changes) {
        (0..count).for_each(|index| self.end(index.into()).switch(ABSENT, false, changes));
    }
}
