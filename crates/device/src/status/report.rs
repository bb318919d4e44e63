//! One process as a JSON object. What only the process itself knows is null in the report of a
//! stopped one.

use std::os::fd::AsFd;

use softverbs_observe::json::Json;
use softverbs_observe::{object, status};
use softverbs_os::Errno;
use softverbs_os::mapping::SharedFile;
use softverbs_os::settings::Settings;
use softverbs_os::thread::briefly;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::attributes::PortAttr;
use softverbs_proto::qp::{QpState, Transport};
use softverbs_shm::qp::Snapshot;
use softverbs_shm::segment::Segment;

use super::objects::Listed;
use super::{listeners, resources};
use crate::carrier::shm::{Inquiry, Message, Topic};
use crate::process::Process;
use crate::process::cq::{Armed, CompletionQueue};
use crate::qp::QpTable;

/// What only the process itself can see.
type Inside<'a> = Option<(&'a Process, &'a QpTable)>;

/// For the progress thread: answers an inquiry. Without room for the report, the asker gets none.
pub fn answer(own: &Process, qps: &QpTable, inquiry: Inquiry<'_>) -> Result<(), Errno> {
    let Inquiry { topic, connection } = inquiry;
    own.outages.follow();
    let report = match topic {
        Topic::Status => process(&own.segment, Some((own, qps))).to_string().into_bytes(),
        Topic::Resources => resources::of_this_process(own, qps),
    };
    match SharedFile::holding(&report) {
        Ok(file) => Message::Inquiry(topic).send(connection, &[file.as_fd()]),
        Err(_) => Message::Inquiry(topic).send(connection, &[]),
    }
}

pub fn process(segment: &Segment, inside: Inside<'_>) -> Json {
    let own = inside.map(|(own, _)| own);
    let listed = Listed::of(segment, own);
    let objects = object! {
        adapters: own.map(|own| adapters(&own.settings, |adapter| own_port_state(own, adapter))),
        qps: listed.qps.iter().map(|(index, snapshot)| qp(segment, inside, *index, snapshot)).collect::<Json>(),
        cqs: own.map(|own| cqs(own, &listed)),
        listeners: own.map(|_| listeners::all().into_iter().map(Json::from).collect::<Json>()),
        regions: listed.regions.iter().map(|(key, it)| status::region(*key, it)).collect::<Json>(),
        model: own.map(|own| model(&own.settings)),
    };
    status::process(segment, objects)
}

/// What it takes to make the sysfs tree of its host.
fn model(settings: &Settings) -> Json {
    object! {
        adapter: settings.hardware.to_string(),
        link: softverbs_os::settings::link_name(settings.link).to_owned(),
        devices: u32::from(settings.devices),
        wire: settings.wire.map(|address| address.to_string()),
    }
}

/// What `ibv_query_port` gives, unless the whole adapter has failed.
pub fn port_state(attr: PortAttr, is_down: bool, has_failed: bool) -> &'static str {
    match has_failed {
        true => "FAILED",
        false => status::port_state(if is_down { attr.unplugged() } else { attr }.state.into()),
    }
}

fn own_port_state(own: &Process, adapter: Adapter) -> &'static str {
    let (outages, attr) = (&own.outages, own.subnet.port(adapter).attr());
    port_state(attr, outages.port_is_down(adapter.index), outages.is_failing(adapter.index))
}

pub fn adapters(settings: &Settings, state: impl Fn(Adapter) -> &'static str) -> Json {
    let describe = |adapter: Adapter| {
        object! {
            name: adapter.name(),
            port: u32::from(adapter.port_num()),
            state: state(adapter).to_owned(),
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
    let mut locked = inside.and_then(|(_, qps)| briefly(|| qps.0.get(index)?.try_lock()));
    let mut pair = locked.as_mut().and_then(|slot| slot.as_deref_mut());
    let waiting = inside.zip(pair.as_mut()).and_then(|((own, _), pair)| pair.waiting_for(own));
    let held = inside.zip(pair.as_ref()).and_then(|((own, _), pair)| pair.held_request(own));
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
        held: held,
    }
}

fn cqs(own: &Process, listed: &Listed) -> Json {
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
        .filter(|(index, _)| !listed.is_managers_cq(*index))
        .filter_map(describe)
        .collect()
}
