//! The lines that follow an explanation: the QP's settings, and what the adapter has counted.

use softverbs_proto::address::LinkLayer;
use softverbs_proto::qp::{QpAttr, Transport};

use crate::objects::Qp;

/// The other end, as far as the QP's own attributes name it.
pub fn peer(qp: &Qp, attr: &QpAttr) -> String {
    match (qp.notes.lock().sockets, attr.address.grh) {
        (Some(sockets), _) if qp.device().is_iwarp => format!("the peer at {}", sockets.peer),
        _ if qp.device().is_iwarp || qp.transport().names_destination() => "the peer".into(),
        (_, Some(grh)) => format!("QP {} at GID {}", attr.dest_qpn, grh.dgid.ip()),
        _ => format!("QP {} at LID {}", attr.dest_qpn, attr.address.dlid.0),
    }
}

pub fn details(qp: &Qp) -> Vec<String> {
    let Some(attr) = qp.attr() else { return Vec::new() };
    let (device, port) = (qp.device(), attr.port_num.max(1));
    let mut settings =
        vec![qp.setup.transport.map_or("a vendor's type".into(), |it| it.to_string())];
    let QpAttr { timeout, retry_cnt, rnr_retry, min_rnr_timer, access, .. } = attr;
    if !qp.transport().names_destination() {
        settings.push(format!("connected to {}", peer(qp, &attr)));
    }
    if !qp.transport().names_destination() && !device.is_iwarp {
        let adapter = qp.context.port(port).map(|port| port.adapter);
        let on_ethernet = adapter.filter(|adapter| adapter.link == LinkLayer::Ethernet);
        settings.extend(
            on_ethernet.and_then(|it| it.source_of(&attr.address)).map(|it| format!("from {it}")),
        );
        let [sq_psn, rq_psn] = qp.notes.lock().first_psns.map(|psn| psn.get());
        let mtu = attr.path_mtu.bytes();
        settings.push(format!(
            "path_mtu {mtu}, sq_psn {sq_psn:#x}, rq_psn {rq_psn:#x}, qp_access_flags {access}"
        ));
    }
    if qp.transport() == Transport::Rc && !device.is_iwarp {
        settings.push(format!(
            "timeout {timeout}, retry_cnt {retry_cnt}, rnr_retry {rnr_retry}, min_rnr_timer {min_rnr_timer}"
        ));
    }
    if qp.transport() == Transport::Rc {
        settings.push(format!(
            "max_rd_atomic {}, max_dest_rd_atomic {}",
            attr.max_rd_atomic, attr.max_dest_rd_atomic
        ));
    }
    let place = format!("{} port {port}", device.name);
    let mut lines = vec![format!("QP {} on {place}: {}", qp.qpn, settings.join(", "))];
    let risen = Some(device.counters.risen(port).join(", ")).filter(|risen| !risen.is_empty());
    lines
        .extend(risen.map(|it| {
            format!("error counters of {place} that have risen, for all programs: {it}")
        }));
    lines
}
