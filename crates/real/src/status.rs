//! This process's report to `softverbs status`. What only the adapter knows is null.

use std::net::Ipv6Addr;
use std::sync::atomic::Ordering;

use softverbs_observe::json::Json;
use softverbs_observe::{object, status};
use softverbs_os::settings::link_name;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::qp::{QpState, Transport};

use crate::careful::held;
use crate::objects::{Armed, CONTEXTS, CQS, Context, Cq, Device, QPS, Qp};
use crate::process::Process;

pub fn report(process: &Process) -> Json {
    let (devices, contexts) = (Device::all(), CONTEXTS.all());
    let open =
        devices.iter().filter_map(|it| contexts.iter().find(|its| std::ptr::eq(its.device, *it)));
    let regions = devices.iter().flat_map(|device| device.regions.all());
    let objects = object! {
        adapters: open.flat_map(|context| ports(context)).collect::<Json>(),
        qps: QPS.all().iter().map(|it| qp(it)).collect::<Json>(),
        cqs: CQS.all().iter().map(|it| cq(it)).collect::<Json>(),
        regions: regions.map(|it| status::region(it.keys[1], &it.region)).collect::<Json>(),
    };
    status::process(&process.log.segment, objects)
}

fn ports(context: &Context) -> impl Iterator<Item = Json> {
    let count = context.port(1).map_or(0, |first| first.adapter.profile.port.count);
    (1..=count).filter_map(|number| port(context, number))
}

fn port(context: &Context, number: u8) -> Option<Json> {
    let real = context.port(number)?;
    let adapter = real.adapter;
    let best = adapter
        .best_gid()
        .filter(|_| adapter.link == LinkLayer::Ethernet && !context.device.is_iwarp);
    Some(object! {
        name: adapter.name(),
        port: u32::from(number),
        state: status::port_state(real.attr.state).to_owned(),
        link: if context.device.is_iwarp { "iwarp" } else { link_name(adapter.link) }.to_owned(),
        lid: u32::from(adapter.lid().0),
        guid: format!("{:#018x}", adapter.port.node_guid),
        gid: adapter.gid(0).map(|gid| Ipv6Addr::from(gid.0).to_string()),
        address: best.map(|entry| entry.gid.ip().to_string()),
    })
}

fn qp(qp: &Qp) -> Json {
    let (attr, queue) = (qp.attr(), qp.receive_queue());
    // What a failed QP had is flushed.
    let live =
        |count: usize| attr.filter(|it| it.state != QpState::Error).map_or(0, |_| count as u32);
    let (sends, receives) =
        (live(qp.outstanding_sends().len()), live(QPS.outstanding_receives(qp).len()));
    let has_peer = matches!(qp.transport(), Transport::Rc | Transport::Uc) && !qp.device().is_iwarp;
    let connected =
        attr.filter(|it| has_peer && !matches!(it.state, QpState::Reset | QpState::Init));
    let count = Some(qp.notes.lock().held).filter(|&count| count > 0);
    let by_rule = count.and_then(|_| held::lock().by_rule(qp));
    let waiting = by_rule.as_ref().map(ToString::to_string).or_else(|| {
        count.map(|count| format!("QP {} has requests that are held back ({count})", qp.qpn))
    });
    object! {
        qpn: qp.qpn.get(),
        type: qp.setup.transport.map_or("DRIVER".into(), |it| it.to_string()),
        state: attr.map(|attr| attr.state.to_string()),
        adapter: qp.device().name.to_owned(),
        pd: qp.pd.0,
        peer_qpn: connected.map(|attr| attr.dest_qpn.get()),
        send_queue: object! {
            depth: qp.setup.cap.max_send_wr,
            used: sends,
            in_flight: Json::Null,
            completed: qp.sends.posted().wrapping_sub(sends),
            cq: qp.setup.send_cq.as_ref().map(|cq| cq.number),
        },
        receive_queue: object! {
            depth: queue.depth,
            posted: receives,
            consumed: queue.history.posted().wrapping_sub(receives),
            shared: qp.setup.srq.is_some(),
            cq: qp.setup.receive_cq.as_ref().map(|cq| cq.number),
        },
        waiting: waiting,
        held: by_rule,
    }
}

fn cq(cq: &Cq) -> Json {
    object! {
        cq: cq.number,
        depth: cq.capacity.load(Ordering::Relaxed),
        entries: Json::Null,
        armed: cq.channel.filter(|_| cq.context.device.process.is_careful()).map(|_| cq.watch.lock().armed != Armed::No),
    }
}
