//! The built-in subnet manager, and which manager is in charge.
//!
//! It sends no SMPs, but writes what they would. A sweep depends on nothing but the links and the
//! LIDs, so processes that sweep at once write the same, and one that was overtaken sweeps again.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use softverbs_proto::attributes::SUBNET_TIMEOUT;

use crate::agent::trap::Trap;
use crate::agent::{port_info, switch_info};
use crate::bits::bits;
use crate::link::PortState;
use crate::state::{Changes, Port, Subnet, header};

impl<'a> Subnet<'a> {
    fn claim_slots(self) -> &'a [AtomicU64] {
        &self.words[header::CLAIMS]
    }

    /// The end ports on which programs have said that they are subnet managers.
    pub fn claims(self) -> impl Iterator<Item = Port<'a>> {
        let ids = self.claim_slots().iter().filter_map(|slot| slot.load(SeqCst).checked_sub(1));
        ids.map(move |id| self.end(id as u16))
    }

    /// Where it answers. It stands back while a program's manager runs.
    pub fn built_in_manager(self) -> Option<Port<'a>> {
        (header::HAS_MANAGER.is_set(self.words) && self.claims().next().is_none())
            .then(|| self.end(header::MANAGER.load(self.words) as u16))
    }

    pub(crate) fn want_sweep(self) {
        self.words[header::WANTED].fetch_add(1, SeqCst);
    }

    /// Has the manager react to what has changed, also for a process that died before it could, and
    /// then starts a new epoch if paths may differ.
    pub fn settle(self, changes: &mut Changes) {
        let (wanted, swept) = (&self.words[header::WANTED], &self.words[header::SWEPT]);
        let mut goal = wanted.load(SeqCst);
        let is_behind = swept.load(SeqCst) < goal;
        while let Some(manager) = self.built_in_manager().filter(|_| is_behind) {
            self.sweep(manager, changes);
            if std::mem::replace(&mut goal, wanted.load(SeqCst)) == goal {
                break;
            }
        }
        if std::mem::take(&mut changes.paths) || is_behind {
            self.epoch().fetch_add(1, SeqCst);
            swept.fetch_max(goal, SeqCst);
        }
    }

    fn sweep(self, manager: Port<'a>, changes: &mut Changes) {
        self.assign_lids(changes);
        for end in self.ends() {
            let told = port_info::SM_LID.store(end.info(), manager.lid().0);
            if port_info::SUBNET_TIMEOUT.store(end.info(), SUBNET_TIMEOUT) || told {
                changes.note(end);
            }
        }
        self.route();
        self.route_groups();
        for node in self.nodes() {
            switch_info::PORT_STATE_CHANGE.store(node.switch_info(), false);
            for port in node.ports().filter(|port| port.is_waiting()) {
                // It may have gone down meanwhile, or be armed already.
                let _ = port.set_state(PortState::Armed, changes);
                let _ = port.set_state(PortState::Active, changes);
            }
        }
    }

    /// Ports keep their LIDs, unless an earlier port has one of them.
    fn assign_lids(self, changes: &mut Changes) {
        let mut taken = vec![false; self.shape.lids];
        let mut keeps = |end: &Port<'_>| {
            let free = taken.get_mut(end.lids()).filter(|it| !it.is_empty() && !it.contains(&true));
            free.map(|lids| lids.fill(true)).is_some()
        };
        let needy: Vec<_> = self.ends().filter(|end| !keeps(end)).collect();
        let free = (1..taken.len()).filter(|&lid| !taken[lid]);
        for (end, lid) in needy.into_iter().zip(free) {
            port_info::LMC.store(end.info(), 0u8);
            port_info::LID.store(end.info(), lid as u64);
            changes.note(end);
        }
    }

    /// SMInfo (IBA 14.2.5.13), as a master of the lowest priority that is never idle.
    pub(crate) fn write_manager_info(self, data: &mut [u8], now: u32) {
        const MASTER: u8 = 3;
        bits(0, 0, 64).set(data, self.built_in_manager().map_or(0, Port::guid));
        bits(16, 0, 32).set(data, now);
        data[20] = MASTER;
    }
}

impl Port<'_> {
    fn is_waiting(self) -> bool {
        matches!(self.state(), PortState::Init | PortState::Armed)
    }

    pub(crate) fn has_manager(self) -> bool {
        self.subnet.claims().chain(self.subnet.built_in_manager()).any(|port| port == self)
    }

    /// A program's manager has started on this end port. False if there are too many already.
    pub fn claim(self, changes: &mut Changes) -> bool {
        let (subnet, mark) = (self.subnet, self.id().map_or(0, |id| u64::from(id) + 1));
        let displaced = subnet.built_in_manager();
        let take = |slot: &AtomicU64| slot.compare_exchange(0, mark, SeqCst, SeqCst).is_ok();
        if !subnet.claims().any(|port| port == self) && !subnet.claim_slots().iter().any(take) {
            return false;
        }
        displaced.into_iter().chain([self]).for_each(|port| changes.note(port));
        if subnet.claims().any(|port| port != self) {
            self.raise(Trap::Capabilities, changes);
        }
        true
    }

    /// That manager has ended. If it was the last, the built-in one takes over at the port that
    /// everyone knows, and leaves the routes alone until it has a reason to sweep.
    pub fn release(self, changes: &mut Changes) {
        let (subnet, mark) = (self.subnet, self.id().map_or(0, |id| u64::from(id) + 1));
        if let Some(id) = subnet.end_with_lid(self.sm_lid()).and_then(Port::id) {
            header::MANAGER.store(subnet.words, id);
        }
        for slot in subnet.claim_slots() {
            let _ = slot.compare_exchange(mark, 0, SeqCst, SeqCst);
        }
        changes.note(self);
        self.raise(Trap::Capabilities, changes);
        if subnet.nodes().flat_map(|node| node.ports()).any(Port::is_waiting) {
            subnet.want_sweep();
        }
    }
}
