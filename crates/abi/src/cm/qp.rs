//! Changing an id's QP as its connection and its groups change.

use softverbs_cm as cm;
use softverbs_cm::{ConnParam, EventKind};
use softverbs_proto::qp::{AttrMask, QpAttr, QpCap, QpState};

use super::done;
use super::id::Id;
use crate::errno::Result;
use crate::sys::convert::qp_attr_to_c;
use crate::verbs::multicast::ibv_attach_mcast;
use crate::verbs::qp::{Qp, ibv_modify_qp};

fn modify(qp: &Qp, attr: &QpAttr, mask: AttrMask) -> Result {
    done(ibv_modify_qp(Some(qp), Some(&qp_attr_to_c(attr, QpCap::default())), mask.bits()))
}

/// Takes a QP through the states. `accepted` has this side's last word on reads and atomics.
pub(super) fn step_qp(
    id: &Id,
    qp: &Qp,
    states: &[QpState],
    accepted: Option<&ConnParam>,
) -> Result {
    states.iter().try_for_each(|&state| {
        let (mut attr, mask) = id.manager.transition(state)?;
        if let Some(param) = accepted {
            attr.max_dest_rd_atomic = param.responder_resources;
            attr.max_rd_atomic = param.initiator_depth;
        }
        modify(qp, &attr, mask)
    })
}

/// `Init` comes again, since the access rights depend on what the peer has said.
pub(super) fn start_qp(id: &Id, accepted: Option<&ConnParam>) -> Result {
    let states = [QpState::Init, QpState::Rtr, QpState::Rts];
    id.qp().map_or(Ok(()), |qp| step_qp(id, qp, &states, accepted))
}

pub(super) fn stop_qp(id: &Id) {
    if let Some(qp) = id.qp() {
        let attr = QpAttr { state: QpState::Error, ..QpAttr::default() };
        let _ = modify(qp, &attr, AttrMask::STATE);
    }
}

/// Completes the connection, unless the program steps its QP itself.
pub(super) fn take_response(id: &Id, event: &mut cm::Event) -> Result {
    id.offer.set(event.param);
    id.publish()?;
    if id.qp().is_some() {
        let started = start_qp(id, None).and_then(|()| Ok(id.manager.establish()?));
        id.has_failed_to_connect.set(started.is_err());
        started.inspect_err(|_| stop_qp(id))?;
        event.kind = EventKind::Established;
    }
    Ok(())
}

/// Attaches the id's QP to the group that `joined` reports, if it is to receive.
pub(super) fn attach(id: &Id, joined: &cm::Event) -> Result {
    let group = joined.datagram.and_then(|peer| Some((peer.address.grh?, peer.address.dlid)));
    match id.qp().zip(group).filter(|_| !joined.send_only) {
        Some((qp, (grh, lid))) => done(ibv_attach_mcast(Some(qp), Some(&grh.dgid.0), lid.0)),
        None => Ok(()),
    }
}
