//! This process's report to `softverbs status`. What only the adapter knows is null.

use std::net::Ipv6Addr;
use std::sync::atomic::Ordering;

use softverbs_observe::json::Json;
use softverbs_observe::{object, status};
use softverbs_os::settings::link_name;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::qp::{QpState, Transport};

use crate::objects::{Armed, CONTEXTS, CQS, Context, Cq, Device, QPS, Qp};
use crate::process::Process;

pub fn report(process: &Process) -> Json {
    let (devices, contexts) = (Device::all(), CONTEXTS.all());
    let open =
        devices.iter().filter_map(|it| contexts.iter().find(|its| std::ptr::eq(its.device, *it)));
    let regions = devices.iter().flat_map(|device| device.regions.all());
    let objects = object! {
        adapters: open.filter_map(|context| adapter(context)).collect::<Json>(),
        qps: QPS.all().iter().map(|it| qp(it)).collect::<Json>(),
        cqs: CQS.all().iter().map(|it| cq(it)).collect::<Json>(),
        regions: regions.map(|it| status::region(it.keys[1], &it.region)).collect::<Json>(),
    };
    status::process(&process.log.segment, objects)
}

fn adapter(context: &Context) -> Option<Json> {
    let adapter = context.port(1)?.adapter;
    let best = adapter
        .best_gid()
        .filter(|_| adapter.link == LinkLayer::Ethernet && !context.device.is_iwarp);
    Some(object! {
        name: adapter.name(),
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
    let held = qp.notes.lock().held;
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
        waiting: (held > 0).then(|| format!("QP {} has requests that are held back ({held})", qp.qpn)),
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
