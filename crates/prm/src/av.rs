//! The address vector that UD and DC requests carry, `struct mlx5_wqe_av`.

use softverbs_proto::address::{AddressVector, GlobalRoute, LinkLayer};
use softverbs_proto::ids::{Gid, Lid, Qpn};

use crate::field::{Field, field};

pub const LEN: usize = 48;
/// Without the part for the global route header.
pub const COMPACT_LEN: usize = 16;

const QKEY: Field = field(0, 32);
const DC_KEY: Field = field(0, 64);
const EXTENDED: Field = field(0x40, 1);
const DEST_QPN: Field = field(0x48, 24);
const STATIC_RATE: Field = field(0x60, 4);
const SL: Field = field(0x64, 4);
const ETHERNET_PRIORITY: Field = field(0x64, 3);
const PATH_BITS: Field = field(0x69, 7);
const DLID: Field = field(0x70, 16);
const MAC: Field = field(0xa0, 48);
const TRAFFIC_CLASS: Field = field(0xd0, 8);
const HOP_LIMIT: Field = field(0xd8, 8);
const HAS_GRH: Field = field(0xe1, 1);
const SGID_INDEX: Field = field(0xe4, 8);
const FLOW_LABEL: Field = field(0xec, 20);

/// The first UDP source port of RoCEv2, which Ethernet has in place of a LID.
const FIRST_UDP_PORT: u16 = 0xc000;

/// Where a request goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Av {
    /// Its `port_num` is zero, since the port is the QP's.
    pub address: AddressVector,
    pub qpn: Qpn,
    pub qkey: u32,
    /// It overlaps `qkey`.
    pub dc_key: u64,
}

impl Av {
    /// The one that `bytes` start with, and its length. `None` if they end before it does.
    pub fn parse(bytes: &[u8], link: LinkLayer) -> Option<(Self, usize)> {
        let bytes = bytes.get(..if EXTENDED.is_set(bytes) { LEN } else { COMPACT_LEN })?;
        let is_ethernet = link == LinkLayer::Ethernet;
        let dgid = bytes.get(32..).and_then(|rest| rest.first_chunk());
        let grh = dgid.filter(|_| is_ethernet || HAS_GRH.is_set(bytes)).map(|&dgid| GlobalRoute {
            dgid: Gid(dgid),
            flow_label: FLOW_LABEL.get(bytes),
            sgid_index: SGID_INDEX.get(bytes) as u8,
            hop_limit: HOP_LIMIT.get(bytes) as u8,
            traffic_class: TRAFFIC_CLASS.get(bytes) as u8,
        });
        let address = AddressVector {
            grh,
            dlid: Lid(if is_ethernet { 0 } else { DLID.get(bytes) as u16 }),
            sl: if is_ethernet { ETHERNET_PRIORITY } else { SL }.get(bytes) as u8,
            src_path_bits: PATH_BITS.get(bytes) as u8,
            static_rate: STATIC_RATE.get(bytes) as u8,
            port_num: 0,
        };
        let (qpn, qkey) = (Qpn::new(DEST_QPN.get(bytes)), QKEY.get(bytes));
        Some((Self { address, qpn, qkey, dc_key: DC_KEY.get64(bytes) }, bytes.len()))
    }
}

/// What an address handle shows. The program adds the key, the QP and the extended bit.
pub fn encode(address: &AddressVector, link: LinkLayer) -> [u8; LEN] {
    let mut av = [0; LEN];
    let bytes = &mut av[..];
    STATIC_RATE.set(bytes, address.static_rate);
    if link == LinkLayer::Ethernet {
        ETHERNET_PRIORITY.set(bytes, address.sl);
        DLID.set(bytes, address.dlid.0 | FIRST_UDP_PORT);
    } else {
        SL.set(bytes, address.sl);
        PATH_BITS.set(bytes, address.src_path_bits);
        DLID.set(bytes, address.dlid.0);
        HAS_GRH.set(bytes, address.grh.is_some());
    }
    if let Some(grh) = address.grh {
        TRAFFIC_CLASS.set(bytes, grh.traffic_class);
        HOP_LIMIT.set(bytes, grh.hop_limit);
        SGID_INDEX.set(bytes, grh.sgid_index);
        FLOW_LABEL.set(bytes, grh.flow_label);
        bytes[32..].copy_from_slice(&grh.dgid.0);
        if link == LinkLayer::Ethernet {
            // The fabric routes by GID, so any locally administered address will do.
            MAC.set(bytes, 2 << 40 | u64::from(field(96, 32).get(&grh.dgid.0)));
        }
    }
    av
}
