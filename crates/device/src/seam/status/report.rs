//! One process as a JSON object. What only the process itself knows is null without its node.

use softverbs_os::thread::Backoff;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::Key;
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::region::{Access, Region, RegionKind};
use softverbs_shm::qp::{Identity, Snapshot};
use softverbs_shm::segment::Segment;
use softverbs_wire::mad::GSI_QKEY;

use super::json::{Json, object};
use super::listeners;
use crate::Device;
use crate::node::Node;
use crate::node::completions::{Armed, CompletionQueue};
use crate::seam::explain::requester;
use crate::seam::journal::{self, Counter, Who};

pub fn process(segment: &Segment, node: Option<&Node>) -> Json {
    let qps = segment.used_qps().filter_map(|(index, record)| Some((index, record.snapshot()?)));
    // The connection manager's objects are not the program's.
    let (managers, qps): (Vec<_>, Vec<_>) = qps.partition(|(_, qp)| {
        qp.identity.transport == Transport::Ud && qp.responder.qkey == GSI_QKEY
    });
    let managers: Vec<_> = managers.iter().map(|(_, qp)| qp.identity).collect();
    // Random keys lie all over the table, and reading the whole of it would bring it into memory.
    let keys: Vec<_> = match node.and_then(|node| node.numbers.drawn_keys()) {
        Some(indices) => indices.into_iter().map(|index| &segment.keys[index]).collect(),
        None => segment.used_keys().collect(),
    };
    let regions = keys.into_iter().filter_map(|entry| {
        let key = entry.key()?;
        let found = entry.find(key).filter(|it| managers.iter().all(|qp| qp.pd != it.pd))?;
        Some(region(key, &found))
    });
    let errors = journal::last_errors(segment)
        .map(|(age, text)| object! { seconds_ago: age.as_secs(), text: text });
    object! {
        name: Who::owner_of(segment).name,
        adapters: node.map(|node| adapters(&Device::list_with(&node.settings))),
        qps: qps.iter().map(|(index, snapshot)| qp(segment, node, *index, snapshot)).collect::<Json>(),
        cqs: node.map(|node| cqs(node, &managers)),
        listeners: node.map(|_| listeners::all().into_iter().map(Json::from).collect::<Json>()),
        regions: regions.collect::<Json>(),
        counters: Json::Object(Counter::all(segment).map(|(name, n)| (name, n.into())).collect()),
        errors: errors.collect::<Json>(),
    }
}

pub fn adapters(devices: &[Device]) -> Json {
    let describe = |adapter: Adapter| {
        object! {
            name: adapter.name(),
            link: softverbs_os::settings::link_name(adapter.link).to_owned(),
            lid: u32::from(adapter.lid().0),
            guid: format!("{:#018x}", adapter.guid()),
            gid: adapter.gid(0).map(|gid| std::net::Ipv6Addr::from(gid.0).to_string()),
            address: adapter.uplink.map_or(adapter.ip().into(), |it| it.address.ip()).to_string(),
        }
    };
    devices.iter().map(|device| describe(device.adapter())).collect()
}

/// A thread that is stopped in a debugger may hold a lock for good.
fn briefly<T>(try_lock: impl Fn() -> Option<T>) -> Option<T> {
    let mut backoff = Backoff::default();
    (0..400).find_map(|_| {
        try_lock().or_else(|| {
            backoff.pause();
            None
        })
    })
}

fn qp(segment: &Segment, node: Option<&Node>, index: u32, qp: &Snapshot) -> Json {
    let Snapshot { identity, progress, responder, .. } = qp;
    let slot = node.and_then(|node| node.qps.get(index));
    let locked = slot.and_then(|slot| briefly(|| slot.core.try_lock()));
    let core = locked.as_ref().and_then(|core| core.as_deref());
    let is_connected = !matches!(identity.transport, Transport::Ud | Transport::XrcRecv)
        && !matches!(progress.state, QpState::Reset | QpState::Init);
    let send_queue = core.zip(slot).map(|(core, slot)| {
        object! {
            depth: core.setup.cap.max_send_wr,
            used: core.send_slots_used(slot),
            in_flight: core.queued() as u64,
            completed: core.completed(),
            cq: core.setup.send_cq,
        }
    });
    let receive_queue = segment.receive_queue(identity.receive_queue).map(|queue| {
        object! {
            depth: queue.depth(),
            posted: queue.len(),
            consumed: queue.posts().saturating_sub(queue.len()),
            shared: core.map(|core| core.setup.srq_events.is_some()),
            cq: identity.receive_cq,
        }
    });
    // The record of a handle on an XRC target stays idle.
    let (qpn, state) = match core.and_then(|core| Some((core.setup.target.as_ref()?, core.attr())))
    {
        Some((target, attr)) => (target.qpn, attr.state),
        None => (identity.qpn, progress.state),
    };
    object! {
        qpn: qpn.get(),
        type: identity.transport.to_string(),
        state: state.to_string(),
        adapter: core.map(|core| core.setup.adapter.name()),
        pd: identity.pd.0,
        peer_qpn: is_connected.then_some(responder.peer.get()),
        send_queue: send_queue,
        receive_queue: receive_queue,
        waiting: node.zip(core).and_then(|(node, core)| requester::waiting_for(node, core)),
    }
}

fn cqs(node: &Node, managers: &[Identity]) -> Json {
    let describe = |(index, queue): (u32, &CompletionQueue)| {
        let state = briefly(|| queue.state.try_lock()).filter(|state| state.capacity > 0)?;
        Some(object! {
            cq: index,
            depth: state.capacity,
            entries: state.len() as u64,
            armed: state.channel.is_some().then_some(state.armed != Armed::No),
        })
    };
    (0..)
        .zip(node.cqs.iter())
        .filter(|(index, _)| managers.iter().all(|qp| qp.receive_cq != *index))
        .filter_map(describe)
        .collect()
}

fn region(key: Key, region: &Region) -> Json {
    let rights = (region.access - Access::OPTIONAL).iter_names();
    let kind = match region.kind {
        RegionKind::Window | RegionKind::WindowOf(_) => "MW",
        _ => "MR",
    };
    object! {
        key: key.0,
        type: kind.to_owned(),
        pd: region.pd.0,
        address: format!("{:#x}", region.iova),
        length: region.len,
        access: rights.map(|(name, _)| name.to_owned().into()).collect::<Json>(),
    }
}
