//! Sends a UD request: to one QP, to the members of a multicast group, or to another host.

use softverbs_engine::requester::{Fragment, NotSent, Sent};
use softverbs_proto::address::Mtu;
use softverbs_proto::efa;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_proto::responder::Request;
use softverbs_proto::route::Route;
use softverbs_proto::work::Status;
use softverbs_shm::ring::Addressing;

use super::link::{self, Options};
use super::packet;
use crate::carrier::Endpoint;
use crate::qp::context::QpContext;
use crate::qp::send_queue::DatagramPath;

#[inline(never)]
pub fn send(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    fragment: Fragment,
    has_turn: bool,
) -> Result<Sent, NotSent> {
    let DatagramPath { destination, group, qpn, .. } = qp.queue.datagrams[fragment.place];
    let longest = if qp.setup.adapter.is_efa() { efa::MAX_SEND } else { Mtu::MAX.bytes() };
    if qp.wqe(&fragment).len > longest {
        return Err(NotSent::Failed(Status::LocalLengthError));
    } else if let Some(group) = group {
        multicast(endpoint, qp, &fragment, group, has_turn)?;
    } else {
        qp.paths.select(&endpoint.process, &qp.setup, destination, false);
        match qp.paths.label.route {
            Route::Wire => packet::send_datagram(endpoint, qp, &fragment)?,
            _ => put(endpoint, qp, &fragment, qpn, has_turn, true)?,
        }
        qp.paths.count(&qp.request(&fragment));
    }
    Ok(Sent::Finished)
}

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
    qp.peer = endpoint.owner_of(dest_qpn);
    let options = Options { awaits_response: false, has_turn, is_captured };
    let request = Request { dest_qpn, ..qp.request(fragment) };
    let addressing = &Addressing::of(&request);
    link::find(endpoint, qp)?;
    link::put(&endpoint.process, qp, options, (qp.wqe(fragment), fragment), addressing, || request)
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
    let members = || {
        process
            .multicast
            .members_of(group)
            .inspect_err(|&errno| endpoint.peers.report(process, errno))
    };
    let is_wired = destination.route == Route::Wire;
    if is_wired && qp.copies.is_none() {
        packet::send_datagram(endpoint, qp, fragment)?;
    }
    let Some((members, sent)) = qp.copies.take().or_else(|| Some((members().ok()??, 0))) else {
        return if is_wired { Ok(()) } else { Err(NotSent::Lost) };
    };
    for (at, &(adapter, dest_qpn)) in members.iter().enumerate().skip(sent) {
        if process.board.has_notices() && endpoint.is_unplugged(dest_qpn, None) {
            continue;
        }
        qp.paths.select(process, &qp.setup, destination.of_member(adapter), true);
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
