//! What the kernel would know of a host's adapters, and the attributes that say it.

use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::attributes::PortAttr;
use softverbs_proto::ids::Gid;

use crate::attribute::Attributes;
use crate::ids::*;
use crate::resource::Entry;

pub trait Host {
    fn devices(&self) -> &[Device];
    /// Those of every process. It is asked only when a command needs them.
    fn resources(&self) -> &[Entry];
    /// Whether the asker has `CAP_NET_ADMIN`.
    fn is_privileged(&self) -> bool;
}

pub struct Device {
    /// Its first port, which stands for it.
    pub adapter: Adapter,
    /// `ib`, `opa`, `roce` or `iw`, unless it is none of those.
    pub protocol: Option<&'static str>,
    pub ports: Vec<Port>,
}

pub struct Port {
    pub attr: PortAttr,
    /// The first of its table.
    pub gid: Gid,
    /// The index and the name of its network interface, if it has one.
    pub interface: Option<(u32, String)>,
    pub counters: Vec<(&'static str, u64)>,
}

impl Device {
    /// What every answer about it starts with.
    pub(crate) fn handle(&self) -> Attributes {
        let mut reply = Attributes::default();
        reply.u32(DEV_INDEX, self.adapter.device_index()).text(DEV_NAME, &self.adapter.name());
        reply
    }

    pub(crate) fn port_handle(&self, number: u32) -> Attributes {
        let mut reply = self.handle();
        reply.u32(PORT_INDEX, number);
        reply
    }

    pub(crate) fn describe(&self) -> Attributes {
        let (attr, identity) = (self.adapter.attr(), &self.adapter.profile.identity);
        let mut reply = self.port_handle(self.ports.len() as u32);
        reply.u64(CAP_FLAGS, attr.capabilities);
        if !identity.firmware.is_empty() {
            reply.text(FW_VERSION, identity.firmware);
        }
        reply.u64(NODE_GUID, attr.guid).u64(SYS_IMAGE_GUID, attr.system_guid);
        reply.u8(DEV_NODE_TYPE, identity.node_type).u8(DEV_DIM, 0);
        if let Some(protocol) = self.protocol {
            reply.text(DEV_PROTOCOL, protocol);
        }
        reply
    }

    pub(crate) fn describe_port(&self, (number, port): (u32, &Port)) -> Attributes {
        let (mut reply, attr) = (self.port_handle(number), &port.attr);
        if attr.link == LinkLayer::InfiniBand {
            let more = u64::from(attr.capabilities_2) << 32;
            reply.u64(CAP_FLAGS, u64::from(attr.capabilities) | more);
            reply.u64(SUBNET_PREFIX, (u128::from_be_bytes(port.gid.0) >> 64) as u64);
            reply.u32(LID, attr.lid.0).u32(SM_LID, attr.sm_lid.0).u8(LMC, attr.lmc);
        }
        reply.u8(PORT_STATE, attr.state).u8(PORT_PHYS_STATE, attr.phys_state);
        if let Some((index, name)) = &port.interface {
            reply.u32(NDEV_INDEX, *index).text(NDEV_NAME, name);
        }
        reply
    }
}
