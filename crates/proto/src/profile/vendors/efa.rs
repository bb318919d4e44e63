//! The Elastic Fabric Adapter of Amazon EC2.

use crate::address::LinkLayer;
use crate::profile::features::Features;
use crate::profile::model::*;
use crate::profile::soft::SOFT;

pub const EFA: Profile = Profile {
    name: "efa",
    model: "AWS Elastic Fabric Adapter",
    driver: Driver::Efa,
    identity: Identity {
        device: Name::Numbered("efa_"),
        kernel_driver: "efa",
        pci_vendor: 0x1d0f,
        pci_device: 0xefa1,
        vendor_id: 0x1d0f,
        vendor_part_id: 0xefa1,
        firmware: "0.0.0.0",
        node_type: 7,
        transport_type: 4,
        ..SOFT.identity
    },
    port: Port { links: &[LinkLayer::Ethernet], ..SOFT.port },
    features: Features::UD
        .union(Features::SRD)
        .union(Features::DMABUF)
        .union(Features::EXTENDED_QP)
        .union(Features::EXTENDED_CQ),
    limits: Limits { max_qp: 256, max_qp_wr: 4096, max_sge: 2, max_inline_data: 32, ..SOFT.limits },
    rounding: Rounding { min_inline_data: 0, ..SOFT.rounding },
    ..SOFT
};
