//! The path between two adapters, for the addresses that a connection is made with.

use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::{AddressVector, GlobalRoute, LinkLayer, Mtu};
use softverbs_proto::gids::GidType;
use softverbs_proto::ids::{Gid, Pkey};
use softverbs_proto::profile::Driver;
use softverbs_wire::cm::{PERMISSIVE_LID, Path};

use crate::address::loopback_like;

/// About half a second.
const ACK_TIMEOUT: u8 = 17;
/// How long an adapter may hold an acknowledgement back: about 134 ms, as Soft-RoCE says.
const ACK_DELAY: u8 = 15;
/// 100 Gb/s, which is what the port reports.
const RATE: u8 = 16;
const HOP_LIMIT: u8 = 64;

/// A path as this side sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub path: Path,
    pub mtu: Mtu,
    pub pkey: Pkey,
}

/// The GID that stands for `host` on the adapter.
pub(crate) fn gid_for(adapter: Adapter, host: Gid) -> Gid {
    if let Some(uplink) = adapter.uplink {
        return uplink.address;
    }
    match adapter.link {
        LinkLayer::InfiniBand => Gid::link_local(adapter.guid()),
        // The table has none of the host's other addresses. The first of the same IP version stands
        // for them, which on the default adapter is loopback, and so leads to any adapter.
        LinkLayer::Ethernet if adapter.profile.driver == Driver::Soft => {
            adapter.gids().find(|entry| entry.gid == host).map_or(loopback_like(host), |_| host)
        }
        LinkLayer::Ethernet => adapter.source_for(host, GidType::RoceV2).map_or(host, |it| it.gid),
    }
}

impl Route {
    pub(crate) fn new(adapter: Adapter, source: Gid, destination: Gid, remote: Adapter) -> Self {
        let is_ethernet = adapter.link == LinkLayer::Ethernet;
        let path = Path {
            local_lid: if is_ethernet { PERMISSIVE_LID } else { adapter.lid() },
            local_gid: gid_for(adapter, source),
            rate: RATE,
            hop_limit: if is_ethernet { HOP_LIMIT } else { 0 },
            subnet_local: !is_ethernet,
            ack_timeout: ACK_TIMEOUT,
            ..Path::default()
        };
        let mut route = Self { path, mtu: adapter.mtu(), pkey: adapter.default_pkey() };
        route.aim(remote, destination);
        route
    }

    /// From the adapter's uplink to another host.
    pub(crate) fn to_host(adapter: Adapter, host: Gid) -> Self {
        let route = Self::new(adapter, host, host, adapter);
        Self { path: Path { remote_gid: host, ..route.path }, ..route }
    }

    /// Makes it lead to `host` on the adapter `remote`.
    pub(crate) fn aim(&mut self, remote: Adapter, host: Gid) {
        self.path.remote_gid = gid_for(remote, host);
        self.path.remote_lid = if self.is_ethernet() { PERMISSIVE_LID } else { remote.lid() };
    }

    /// The path as a request gives it. The peer's timeout allows for our delay as well as for the
    /// way there and back (IBA 12.7.34). Both are exponents, and the sum is rounded as Linux does.
    pub(crate) fn requested_path(&self) -> Path {
        let [less, more] = [u8::min, u8::max].map(|pick| pick(self.path.ack_timeout, ACK_DELAY));
        let ack_timeout = more.saturating_add((more - less <= 1).into()).min(31);
        Path { ack_timeout, ..self.path }
    }

    pub fn is_ethernet(&self) -> bool {
        self.path.local_lid == PERMISSIVE_LID
    }

    pub(crate) fn vector(&self, adapter: Adapter) -> AddressVector {
        let path = &self.path;
        let grh = (!path.subnet_local).then(|| GlobalRoute {
            dgid: path.remote_gid,
            flow_label: path.flow_label,
            sgid_index: adapter
                .source_for(path.local_gid, GidType::RoceV2)
                .map_or(0, |it| it.index as u8),
            hop_limit: path.hop_limit,
            traffic_class: path.traffic_class,
        });
        AddressVector {
            grh,
            dlid: if self.is_ethernet() { Default::default() } else { path.remote_lid },
            sl: path.sl,
            src_path_bits: 0,
            static_rate: path.rate,
            port_num: adapter.port_num(),
        }
    }
}
