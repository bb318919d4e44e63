//! What one end can tell of a failed request, with no view of the other.

use softverbs_os::memory;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::AddressVector;
use softverbs_proto::efa;
use softverbs_proto::ids::{PdId, Qpn};
use softverbs_proto::qp::Transport;
use softverbs_proto::region::{Access, KeyFault};
use softverbs_proto::work::{Opcode, Sge, Status};

use super::keys::KeyUse;
use crate::Regions;

pub fn request_name(kind: impl std::fmt::Display, wr_id: u64, qpn: Qpn) -> String {
    // Many programs put a pointer there.
    match wr_id {
        id @ 0..1_000_000 => format!("{kind} (wr_id {id}) on QP {qpn}"),
        id => format!("{kind} (wr_id {id:#x}) on QP {qpn}"),
    }
}

/// `None` if such a request may have `len` bytes.
pub fn wrong_length(
    adapter: Adapter,
    transport: Transport,
    opcode: Opcode,
    len: u64,
) -> Option<String> {
    let mtu = if adapter.is_efa() { efa::MAX_SEND } else { adapter.mtu().bytes() };
    if opcode.is_one_word() {
        (len != 8).then(|| format!("its SGEs have {len} bytes; an atomic takes exactly 8"))
    } else if transport == Transport::Srd {
        let most = efa::longest_message(opcode);
        (len > most.into())
            .then(|| format!("it has {len} bytes, above SRD's limit of {most}; split it"))
    } else if transport == Transport::Ud {
        (len > mtu.into()).then(|| {
            format!("it has {len} bytes, but a datagram must fit the MTU of {mtu}; split it")
        })
    } else {
        let most = adapter.profile.limits.max_msg_sz;
        (len > most.into())
            .then(|| format!("it has {len} bytes, above the limit of {most}; split it"))
    }
}

/// `None` if a queue of `pd` may have `access` to all these buffers of this process.
pub fn wrong_buffer(
    regions: &dyn Regions,
    pd: PdId,
    access: Access,
    sges: &[Sge],
) -> Option<String> {
    sges.iter().find_map(|&sge| {
        let buffer = KeyUse::local(regions, pd, access, sge);
        let is_there = |address| {
            memory::fault_in(address, sge.length.into(), access.contains(Access::LOCAL_WRITE))
                .map_err(|_| KeyFault::Unmapped)
        };
        buffer.check().and_then(is_there).err().map(|fault| buffer.explain(fault))
    })
}

/// `None` if what is sent by `address` can pass a router.
pub fn unroutable(adapter: Adapter, address: &AddressVector) -> Option<String> {
    let source = adapter.source_of(address).filter(|source| !source.is_routable())?;
    let advice = match adapter.best_gid().filter(|best| best.is_routable()) {
        Some(best) => format!("use {best}, and the peer's entry of that kind"),
        None => format!("{} has none", adapter.device_name()),
    };
    Some(format!(
        "it is sent from {source}, but only a routable RoCE v2 GID reaches another host; {advice}"
    ))
}

/// What a peer has done that brings this status about, with the likeliest cause first. It follows the
/// peer's name.
pub fn likely_cause(status: Status) -> Option<&'static str> {
    Some(match status {
        Status::RnrRetryExceeded => "has no receive posted; post receives before the peer sends",
        Status::RemoteAccessError => {
            "refused the rkey, the range or the access; compare them with the MR there"
        }
        Status::RemoteInvalidRequest => {
            "found the request invalid; check its qp_access_flags, its path_mtu, the size of its \
             receive, its max_dest_rd_atomic, and an atomic's alignment"
        }
        Status::RemoteOperationError => "could not carry it out; check its receive's lkey",
        Status::BadResponse => "gave a response that is not of this request",
        Status::LocalLengthError => "responded with another length; give both ends one path_mtu",
        _ => return None,
    })
}
