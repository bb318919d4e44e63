//! The built-in subnet manager, and which manager is in charge.
//!
//! It sends no SMPs, but writes what they would. A sweep depends on nothing but the links and the
//! LIDs, so processes that sweep at once write the same, and one that was overtaken sweeps again.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use softverbs_proto::attributes::{OPA_DATA_LANES, SUBNET_TIMEOUT};

use crate::bits::bits;
use crate::groups::route_groups;
use crate::layout::link::PortState;
use crate::layout::trap::Trap;
use crate::layout::{FIRST_MLID, MULTICAST_LIDS, header, opa, port_info, switch_info};
use crate::link::set_state;
use crate::routing::route_unicast;
use crate::state::{Changes, Node, Port, Subnet};
use crate::subscriptions::note_ports_in_service;

/// Has the manager react to what has changed, also for a process that died before it could, and
/// then starts a new epoch if paths may differ.
pub fn settle(subnet: Subnet<'_>, changes: &mut Changes) {
    let (wanted, swept) = (&subnet.words[header::WANTED], &subnet.words[header::SWEPT]);
    let mut goal = wanted.load(SeqCst);
    let is_behind = swept.load(SeqCst) < goal;
    while let Some(manager) = subnet.built_in_manager().filter(|_| is_behind) {
        sweep(subnet, manager, changes);
        if std::mem::replace(&mut goal, wanted.load(SeqCst)) == goal {
            break;
        }
    }
    if std::mem::take(&mut changes.paths) || is_behind {
        subnet.epoch().fetch_add(1, SeqCst);
        swept.fetch_max(goal, SeqCst);
    }
}

fn sweep<'a>(subnet: Subnet<'a>, manager: Port<'a>, changes: &mut Changes) {
    assign_lids(subnet, changes);
    for end in subnet.ends() {
        let told = port_info::SM_LID.store(end.info(), manager.lid().0);
        if port_info::SUBNET_TIMEOUT.store(end.info(), SUBNET_TIMEOUT) || told {
            changes.note(end);
        }
    }
    route_unicast(subnet);
    route_groups(subnet);
    for node in subnet.nodes() {
        switch_info::PORT_STATE_CHANGE.store(node.switch_info(), false);
        if subnet.is_omni_path() {
            configure_opa(node);
        }
        for port in node.ports().filter(|&port| is_waiting(port)) {
            // It may have gone down meanwhile, or be armed already.
            let _ = set_state(port, PortState::Armed, changes);
            let _ = set_state(port, PortState::Active, changes);
        }
    }
    note_ports_in_service(subnet, changes);
}

/// Leaves the service channels as they are, and sets what a manager that takes over expects to find.
fn configure_opa(node: Node<'_>) {
    let last_mlid = FIRST_MLID + (MULTICAST_LIDS - 1) as u16;
    switch_info::MULTICAST_TOP.store(node.switch_info(), last_mlid);
    for port in node.ports().filter(|port| port.state() != PortState::Down) {
        let words = port.opa_words();
        if let Some(host) = port.peer().filter(|peer| node.is_switch() && peer.id().is_some()) {
            let [lid, lmc] = opa::info::NEIGHBOUR_LIDS;
            lid.store(words, host.lid().0);
            lmc.store(words, host.lmc());
        }
        if opa::info::IS_CONFIGURED.store(words, true) && port.number() != 0 {
            // All data lanes share all of the neighbour's buffer.
            let limits = (0..=usize::from(OPA_DATA_LANES)).map(|at| bits(2 + 4 * at, 0, 16));
            let table = &words[opa::port::BUFFER_CONTROL];
            limits.for_each(|limit| _ = limit.store(table, opa::BUFFER_SPACE));
        }
    }
}

/// Ports keep their LIDs, unless an earlier port has one of them.
fn assign_lids(subnet: Subnet<'_>, changes: &mut Changes) {
    let mut taken = vec![false; subnet.shape.lids];
    let mut keeps = |end: &Port<'_>| {
        let free = taken.get_mut(end.lids()).filter(|it| !it.is_empty() && !it.contains(&true));
        free.map(|lids| lids.fill(true)).is_some()
    };
    let needy: Vec<_> = subnet.ends().filter(|end| !keeps(end)).collect();
    let free = (1..taken.len()).filter(|&lid| !taken[lid]);
    for (end, lid) in needy.into_iter().zip(free) {
        port_info::LMC.store(end.info(), 0u8);
        port_info::LID.store(end.info(), lid as u64);
        changes.note(end);
    }
}

fn is_waiting(end: Port<'_>) -> bool {
    matches!(end.state(), PortState::Init | PortState::Armed)
}

/// A program's manager has started on this end port. False if there are too many already.
pub fn claim(end: Port<'_>, changes: &mut Changes) -> bool {
    let (subnet, mark) = (end.subnet, end.id().map_or(0, |id| u64::from(id) + 1));
    let displaced = subnet.built_in_manager();
    let take = |slot: &AtomicU64| slot.compare_exchange(0, mark, SeqCst, SeqCst).is_ok();
    if !subnet.claims().any(|port| port == end) && !subnet.claim_slots().iter().any(take) {
        return false;
    }
    displaced.into_iter().chain([end]).for_each(|port| changes.note(port));
    if subnet.claims().any(|port| port != end) {
        end.raise(Trap::Capabilities, changes);
    }
    true
}

/// That manager has ended. If it was the last, the built-in one takes over at the port that
/// everyone knows, and leaves the routes alone until it has a reason to sweep.
pub fn release(end: Port<'_>, changes: &mut Changes) {
    let (subnet, mark) = (end.subnet, end.id().map_or(0, |id| u64::from(id) + 1));
    if let Some(id) = subnet.end_with_lid(end.sm_lid()).and_then(Port::id) {
        header::MANAGER.store(subnet.words, id);
    }
    for slot in subnet.claim_slots() {
        let _ = slot.compare_exchange(mark, 0, SeqCst, SeqCst);
    }
    changes.note(end);
    end.raise(Trap::Capabilities, changes);
    if subnet.nodes().flat_map(|node| node.ports()).any(is_waiting) {
        subnet.want_sweep();
    }
}
