//! One process as a JSON object. What only the process itself knows is null in the report of a
//! stopped one.

use std::os::fd::AsFd;

use softverbs_observe::json::Json;
use softverbs_observe::{object, status};
use softverbs_os::Errno;
use softverbs_os::mapping::SharedFile;
use softverbs_os::settings::Settings;
use softverbs_os::socket::Connection;
use softverbs_os::thread::briefly;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::qp::{QpState, Transport};
use softverbs_shm::qp::{Identity, Snapshot};
use softverbs_shm::segment::Segment;
use softverbs_wire::mad::GSI_QKEY;

use super::listeners;
use crate::carrier::shm::Message;
use crate::process::Process;
use crate::process::cq::{Armed, CompletionQueue};
use crate::qp::QpTable;

/// What only the process itself can see.
type Inside<'a> = Option<(&'a Process, &'a QpTable)>;

/// For the progress thread: answers an inquiry. Without room for the report, the asker gets none.
pub fn answer(own: &Process, qps: &QpTable, connection: &Connection) -> Result<(), Errno> {
    match SharedFile::holding(process(&own.segment, Some((own, qps))).to_string().as_bytes()) {
        Ok(file) => Message::Inquiry.send(connection, &[file.as_fd()]),
        Err(_) => Message::Inquiry.send(connection, &[]),
    }
}

pub fn process(segment: &Segment, inside: Inside<'_>) -> Json {
    let own = inside.map(|(own, _)| own);
    let qps = segment.used_qps().filter_map(|(index, record)| Some((index, record.snapshot()?)));
    // The connection manager's objects are not the program's.
    let (managers, qps): (Vec<_>, Vec<_>) = qps.partition(|(_, qp)| {
        qp.identity.transport == Transport::Ud && qp.responder.qkey == GSI_QKEY
    });
    let managers: Vec<_> = managers.iter().map(|(_, qp)| qp.identity).collect();
    // Random keys lie all over the table, and reading the whole of it would bring it into memory.
    let keys: Vec<_> = match own.and_then(|own| own.numbers.drawn_keys()) {
        Some(indices) => indices.into_iter().map(|index| &segment.keys[index]).collect(),
        None => segment.used_keys().collect(),
    };
    let regions = keys.into_iter().filter_map(|entry| {
        let key = entry.key()?;
        let found = entry.find(key).filter(|it| managers.iter().all(|qp| qp.pd != it.pd))?;
        Some(status::region(key, &found))
    });
    let objects = object! {
        adapters: own.map(|own| adapters(&own.settings)),
        qps: qps.iter().map(|(index, snapshot)| qp(segment, inside, *index, snapshot)).collect::<Json>(),
        cqs: own.map(|own| cqs(own, &managers)),
        listeners: own.map(|_| listeners::all().into_iter().map(Json::from).collect::<Json>()),
        regions: regions.collect::<Json>(),
    };
    status::process(segment, objects)
}

pub fn adapters(settings: &Settings) -> Json {
    let describe = |adapter: Adapter| {
        object! {
            name: adapter.name(),
            link: softverbs_os::settings::network_name(adapter.profile, adapter.link).to_owned(),
            lid: u32::from(adapter.lid().0),
            guid: format!("{:#018x}", adapter.guid()),
            gid: adapter.gid(0).map(|gid| std::net::Ipv6Addr::from(gid.0).to_string()),
            address: adapter.uplink.map_or(adapter.ip().into(), |it| it.address.ip()).to_string(),
        }
    };
    softverbs_management::adapters(settings).into_iter().flatten().map(describe).collect()
}

fn qp(segment: &Segment, inside: Inside<'_>, index: u32, qp: &Snapshot) -> Json {
    let Snapshot { identity, progress, responder, .. } = qp;
    let mut locked = inside.and_then(|(_, qps)| briefly(|| qps.0.get(index)?.0.try_lock()));
    let mut pair = locked.as_mut().and_then(|slot| slot.as_deref_mut());
    let waiting = inside.zip(pair.as_mut()).and_then(|((own, _), pair)| pair.waiting_for(own));
    let context = pair.map(|pair| &pair.context);
    let is_connected =
        !matches!(identity.transport, Transport::Ud | Transport::RawPacket | Transport::XrcRecv)
            && !identity.transport.is_connectionless()
            && !matches!(progress.state, QpState::Reset | QpState::Init);
    let send_queue = context.map(|context| {
        object! {
            depth: context.setup.ring_blocks.unwrap_or(context.setup.cap.max_send_wr),
            used: context.send_slots_used(),
            in_flight: (context.queue.len() + context.postponed.as_ref().map_or(0, |it| it.len())) as u64,
            completed: context.queue.completed(),
            cq: context.setup.send_cq,
        }
    });
    let receive_queue = segment.receive_queue(identity.receive_queue).map(|queue| {
        object! {
            depth: queue.depth(),
            posted: queue.len(),
            consumed: queue.posts().saturating_sub(queue.len()),
            shared: context.map(|context| context.setup.srq_events.is_some()),
            cq: identity.receive_cq,
        }
    });
    // The record of a handle on an XRC target stays idle.
    let (qpn, state) =
        match context.and_then(|context| Some((context.setup.target.as_ref()?, &context.attr))) {
            Some((target, attr)) => (target.qpn, attr.state),
            None => (identity.qpn, progress.state),
        };
    object! {
        qpn: qpn.get(),
        type: identity.transport.to_string(),
        state: state.to_string(),
        adapter: context.map(|context| context.setup.adapter.name()),
        pd: identity.pd.0,
        peer_qpn: is_connected.then_some(responder.peer.get()),
        send_queue: send_queue,
        receive_queue: receive_queue,
        waiting: waiting,
    }
}

fn cqs(own: &Process, managers: &[Identity]) -> Json {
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
        .zip(own.cqs.queues.iter())
        .filter(|(index, _)| managers.iter().all(|qp| qp.receive_cq != *index))
        .filter_map(describe)
        .collect()
}
