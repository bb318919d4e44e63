//! Asks the real library about its adapters, and puts the answers in the form that our rules take.

use softverbs_os::sync::Lock;
use softverbs_proto::adapter::{Adapter, EndPort};
use softverbs_proto::address::{LinkLayer, Mtu};
use softverbs_proto::gids::{GidAddress, GidSlot, GidType};
use softverbs_proto::ids::{Gid, Lid};
use softverbs_proto::profile::{Driver, Identity, Limits, Name, Port, Profile, SOFT};
use softverbs_sys::*;

use crate::original::{Original, originals};

/// An index in an address has eight bits.
const MOST_GIDS: i32 = 256;

/// Calls a query, whose argument at `place` is its answer.
///
/// # Safety
/// The other arguments are what it needs, and it fills in no more than a `T`.
unsafe fn ask<T: Default>(query: &Original, arguments: &[usize], place: usize) -> Option<T> {
    let (mut answer, mut arguments) = (T::default(), arguments.to_vec());
    arguments.insert(place, &raw mut answer as usize);
    // SAFETY: the caller's promise.
    (unsafe { query.call(&arguments) }? as i32 == 0).then_some(answer)
}

/// One port of a real adapter, as it is now.
pub struct RealPort {
    pub adapter: Adapter,
    pub attr: ibv_port_attr,
}

impl RealPort {
    pub fn has_lid(&self, lid: Lid) -> bool {
        self.adapter.link == LinkLayer::InfiniBand && (lid.0 ^ self.attr.lid) >> self.attr.lmc == 0
    }

    pub fn has_gid(&self, gid: Gid) -> bool {
        self.adapter.gids().any(|entry| entry.gid == gid)
    }
}

/// Our rules keep profiles for ever. So each is made once, and a port gets another only when it changes.
#[derive(Default)]
pub struct Profiles(Lock<Vec<&'static Profile>>);

impl Profiles {
    fn keep(&self, profile: Profile, gids: Vec<GidSlot>) -> &'static Profile {
        let kept = &mut *self.0.lock();
        let with = |gids| Profile { port: Port { gids, ..profile.port }, ..profile };
        let known = kept.iter().find(|it| it.port.gids == gids && ***it == with(it.port.gids));
        known.copied().unwrap_or_else(|| {
            let new = &*Box::leak(Box::new(with(gids.leak())));
            kept.push(new);
            new
        })
    }
}

/// The port with this number, or the first if the device has no such port.
///
/// # Safety
/// `context` is the address of an open context.
pub unsafe fn port(
    context: usize,
    name: &'static str,
    number: u8,
    profiles: &Profiles,
) -> Option<RealPort> {
    // SAFETY: the caller's promise.
    let device: ibv_device_attr = unsafe { ask(&originals::ibv_query_device, &[context], 1) }?;
    let number = if (1..=device.phys_port_cnt).contains(&number) { number } else { 1 };
    let on_port = [context, number.into()];
    // SAFETY: the caller's promise.
    let attr: ibv_port_attr = unsafe { ask(&originals::ibv_query_port, &on_port, 2) }?;
    let entry = |index| {
        let arguments = [context, number.into(), index as usize, 0, size_of::<ibv_gid_entry>()];
        // SAFETY: the caller's promise.
        let entry: ibv_gid_entry = unsafe { ask(&originals::_ibv_query_gid_ex, &arguments, 3) }?;
        let address = GidAddress::Given(Gid(entry.gid.raw));
        Some(GidSlot { index: index as u16, kind: GidType::from_raw(entry.gid_type)?, address })
    };
    let gids: Vec<_> = (0..attr.gid_tbl_len.min(MOST_GIDS)).filter_map(entry).collect();
    let guid = match gids.first().map(|slot| slot.address) {
        Some(GidAddress::Given(gid)) => u128::from_be_bytes(gid.0) as u64,
        _ => 0,
    };
    let mtu = Mtu::from_raw(attr.active_mtu).unwrap_or(Mtu::MAX);
    let profile = Profile {
        driver: Driver::Other,
        identity: Identity { device: Name::Given(name), ..SOFT.identity },
        port: Port {
            number,
            count: device.phys_port_cnt,
            max_mtu: mtu,
            ethernet_mtu: mtu,
            ..SOFT.port
        },
        limits: limits(&device, &attr),
        ..SOFT
    };
    let link = LinkLayer::from_raw(attr.link_layer.into()).unwrap_or_default();
    let like = Adapter::new(number - 1, link);
    let (node_guid, lid) = (u64::from_be(device.node_guid), Lid(attr.lid));
    let port =
        EndPort { guid, node_guid, lid, pkey_table_len: attr.pkey_tbl_len.max(1), ..like.port };
    Some(RealPort {
        adapter: Adapter { profile: profiles.keep(profile, gids), port, ..like },
        attr,
    })
}

/// Those that the rules of `proto` check.
fn limits(device: &ibv_device_attr, port: &ibv_port_attr) -> Limits {
    let (max_wr, max_sge) = (device.max_qp_wr.cast_unsigned(), device.max_sge.cast_unsigned());
    Limits {
        max_mr_size: device.max_mr_size,
        max_msg_sz: port.max_msg_sz,
        max_qp_wr: max_wr,
        max_recv_wr: max_wr,
        max_sge,
        max_recv_sge: max_sge,
        // No query tells.
        max_inline_data: u32::MAX,
        max_cqe: device.max_cqe.cast_unsigned(),
        max_qp_rd_atom: device.max_qp_rd_atom.cast_unsigned(),
        max_qp_init_rd_atom: device.max_qp_init_rd_atom.cast_unsigned(),
        max_srq_wr: device.max_srq_wr.cast_unsigned(),
        max_srq_sge: device.max_srq_sge.cast_unsigned(),
        ..SOFT.limits
    }
}

/// # Safety
/// `qp` is the address of a QP, which is not destroyed meanwhile.
pub unsafe fn qp(qp: usize) -> Option<(ibv_qp_attr, ibv_qp_init_attr)> {
    /// Every attribute but the state, which Linux reports all the same, and which libibverbs then
    /// does not store in the QP. EFA refuses those that it lacks.
    const MASKS: [usize; 2] = [0x1f_fffc, 0x9_0870];
    let mut init = ibv_qp_init_attr::default();
    let init_address = &raw mut init as usize;
    // SAFETY: the caller's promise.
    let with = |mask| unsafe { ask(&originals::ibv_query_qp, &[qp, mask, init_address], 1) };
    Some((MASKS.into_iter().find_map(with)?, init))
}

/// # Safety
/// `srq` is the address of an SRQ, which is not destroyed meanwhile.
pub unsafe fn srq(srq: usize) -> Option<ibv_srq_attr> {
    // SAFETY: the caller's promise.
    unsafe { ask(&originals::ibv_query_srq, &[srq], 1) }
}
