//! Intel Omni-Path Host Fabric Interface 100, whose verbs run in the kernel as TrueScale's do.
//!
//! Sources: rdma-core's `providers/hfi1verbs`, and Linux's `drivers/infiniband/hw/hfi1` and
//! `drivers/infiniband/sw/rdmavt`. The limits are the defaults of the module's parameters.

use super::base::*;
use super::ipath::IPATH;
use crate::address::Architecture;
use crate::profile::model::*;
use crate::profile::name::Name;

pub const HFI1: Profile = Profile {
    name: "hfi1",
    model: "Intel Omni-Path HFI 100",
    identity: Identity {
        device: Name::Numbered("hfi1_"),
        kernel_driver: "hfi1",
        pci_vendor: 0x8086,
        pci_device: 0x24f0,
        vendor_part_id: 0x24f0,
        hardware_version: 0x11, // Guess.
        firmware: "1.27.0",     // Guess.
        board_id: "Intel Omni-Path Host Fabric Interface Adapter 100 Series",
        hca_type: "",
        ..IPATH.identity
    },
    // The verbs show four lanes of 25 Gb/s as EDR, and no MTU above InfiniBand's largest.
    port: Port { architecture: Architecture::OmniPath, speed: EDR, pkeys: 16, ..IPATH.port },
    limits: capped(Limits { max_qp: 32_768, max_cqe: 3_145_727, ..IPATH.limits }),
    ..IPATH
};
