//! Sends a UD request: to one QP, to the members of a multicast group, or to another host.

use softverbs_engine::requester::{Fragment, NotSent, Sent};
use softverbs_proto::efa;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_proto::responder::Request;
use softverbs_proto::route::Route;
use softverbs_proto::work::Status;

use super::link::{self, Options};
use super::packet;
use crate::carrier::Endpoint;
use crate::qp::context::QpContext;
use crate::qp::send_queue::DatagramPath;
use crate::qp::timing::departure;

#[inline(never)]
pub fn send(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    fragment: Fragment,
    has_turn: bool,
) -> Result<Sent, NotSent> {
    let DatagramPath { destination, group, qpn, .. } = qp.queue.datagrams[fragment.place];
    let longest = if qp.setup.adapter.is_efa() { efa::MAX_SEND } else { qp.datagram_mtu().bytes() };
    if qp.wqe(&fragment).len > longest {
        return Err(NotSent::Failed(Status::LocalLengthError));
    } else if let Some(group) = group {
        multicast(endpoint, qp, &fragment, group, has_turn)?;
    } else {
        qp.paths.select(&endpoint.process, &qp.setup, destination, false);
        match qp.paths.label.route {
            Route::Nowhere => return Err(NotSent::Lost),
            Route::Wire => {
                departure::admit_to_wire(&endpoint.process, qp, &fragment)?;
                packet::send_datagram(endpoint, qp, &fragment)?
            }
            _ => {
                qp.peer = endpoint.owner_of(qpn);
                link::admit(&endpoint.process, qp, &fragment, (qpn, destination))?;
                put(endpoint, qp, &fragment, qpn, has_turn, true)?
            }
        }
        qp.paths.count(&qp.request(&fragment));
    }
    departure::note_sent(&endpoint.process, qp, &fragment, false);
    Ok(Sent::Finished)
}

/// Puts it on the way to the QP's peer, which has `dest_qpn`.
fn put(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    fragment: &Fragment,
    dest_qpn: Qpn,
    has_turn: bool,
    is_captured: bool,
) -> Result<(), NotSent> {
    if qp.paths.label.route == Route::Nowhere {
        return Err(NotSent::Lost);
    }
    let options = Options { awaits_response: false, has_turn, is_captured };
    let request = Request { dest_qpn, ..qp.request(fragment) };
    link::find(endpoint, qp)?;
    link::put_on_arrival(endpoint, qp, options, fragment, &request)
}

/// Puts a copy on the way to each member of this host, starting where a full link interrupted that.
/// The network copies one packet for all other hosts.
fn multicast(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    fragment: &Fragment,
    group: Gid,
    has_turn: bool,
) -> Result<(), NotSent> {
    let (process, destination) =
        (&endpoint.process, qp.queue.datagrams[fragment.place].destination);
    let blocked = qp.setup.blocks_own_multicast.then_some(qp.setup.identity.qpn);
    let members = || {
        process
            .multicast
            .receivers(group, blocked)
            .inspect_err(|&errno| endpoint.peers.report(process, errno))
    };
    let is_wired = destination.route == Route::Wire;
    if is_wired && qp.copies.is_none() {
        departure::admit_to_wire(process, qp, fragment)?;
        packet::send_datagram(endpoint, qp, fragment)?;
    }
    let Some((members, sent)) = qp.copies.take().or_else(|| Some((members().ok()??, 0))) else {
        return if is_wired { Ok(()) } else { Err(NotSent::Lost) };
    };
    if sent == 0 && !is_wired {
        let receivers = members.iter().map(|&(adapter, qpn)| (qpn, destination.of_member(adapter)));
        link::admit_copies(endpoint, qp, fragment, receivers)?;
    }
    for (at, &(adapter, dest_qpn)) in members.iter().enumerate().skip(sent) {
        if process.board.has_notices() && endpoint.is_unplugged(dest_qpn, None) {
            continue;
        }
        qp.paths.select(process, &qp.setup, destination.of_member(adapter), true);
        qp.peer = endpoint.owner_of(dest_qpn);
        // A capture shows one packet, however many copies it takes.
        match put(endpoint, qp, fragment, dest_qpn, has_turn, at == 0 && !is_wired) {
            // One packet reaches all members on an adapter.
            Ok(()) if at == 0 || members[at - 1].0 != adapter => {
                qp.paths.count(&qp.request(fragment))
            }
            Ok(()) | Err(NotSent::Lost) => {}
            Err(cause) => {
                qp.copies = Some((members, at));
                return Err(cause);
            }
        }
    }
    Ok(())
}
