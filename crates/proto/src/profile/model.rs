//! The fields of a profile.

use super::features::Features;
use super::name::Name;
use crate::address::{Architecture, LinkLayer, Mtu};
use crate::gids::GidSlot;
use crate::qp::{OverLimit, QpCap, within};
use crate::work::Status;

/// Linux's error numbers, for the profiles' data.
pub mod errno {
    /// Some old providers return -1 where others return a number.
    pub const MINUS_ONE: i32 = -1;
    pub const ENOMEM: i32 = 12;
    pub const EINVAL: i32 = 22;
    pub const EOPNOTSUPP: i32 = 95;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Profile {
    /// As `--adapter` takes it.
    pub name: &'static str,
    /// The product that the figures are of.
    pub model: &'static str,
    pub driver: Driver,
    pub identity: Identity,
    pub port: Port,
    pub features: Features,
    pub limits: Limits,
    pub rounding: Rounding,
    pub posting: Posting,
    pub errors: Errors,
}

/// Whose vendor library takes the adapter for its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Driver {
    Soft,
    Mlx5,
    Efa,
    /// One for which softverbs has no vendor library.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub device: Name,
    /// The kernel's PCI driver, which sysfs links to. Empty if there is none.
    pub kernel_driver: &'static str,
    pub pci_vendor: u16,
    pub pci_device: u16,
    pub vendor_id: u32,
    pub vendor_part_id: u32,
    pub hardware_version: u32,
    pub firmware: &'static str,
    /// Empty if the driver shows none. So is `hca_type`.
    pub board_id: &'static str,
    pub hca_type: &'static str,
    /// `IBV_NODE_*` and `IBV_TRANSPORT_*`.
    pub node_type: u8,
    pub transport_type: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    /// Which port this is, and how many its device has.
    pub number: u8,
    pub count: u8,
    /// The link layers that it can have, the usual one first.
    pub links: &'static [LinkLayer],
    pub architecture: Architecture,
    /// False if it has no cable.
    pub is_up: bool,
    pub max_mtu: Mtu,
    /// The active MTU on Ethernet, where it follows that of the interface.
    pub ethernet_mtu: Mtu,
    /// The codes of `active_width` and `active_speed`.
    pub width: u8,
    pub speed: u16,
    pub infiniband_gids: u16,
    pub ethernet_gids: u16,
    /// The entries that are in use on Ethernet, in the order of their indices.
    pub gids: &'static [GidSlot],
    /// The length of the P_Key table on InfiniBand.
    pub pkeys: u16,
}

/// The names are those of `ibv_device_attr`. None may be above that of the adapter `soft`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limits {
    pub max_mr_size: u64,
    pub page_size_cap: u64,
    pub max_msg_sz: u32,
    pub max_qp: u32,
    pub max_qp_wr: u32,
    /// A receive queue's depth and SGEs. Linux reports the lesser of each and the send queue's.
    pub max_recv_wr: u32,
    pub max_recv_sge: u32,
    pub max_sge: u32,
    pub max_sge_rd: u32,
    pub max_inline_data: u32,
    pub max_cq: u32,
    pub max_cqe: u32,
    pub max_mr: u32,
    pub max_mw: u32,
    pub max_pd: u32,
    pub max_ah: u32,
    pub max_qp_rd_atom: u32,
    pub max_qp_init_rd_atom: u32,
    /// The responder resources of all QPs together.
    pub max_res_rd_atom: u32,
    pub max_srq: u32,
    pub max_srq_wr: u32,
    pub max_srq_sge: u32,
    pub max_mcast_grp: u32,
    pub max_mcast_qp_attach: u32,
    pub max_num_tags: u32,
    pub max_dm_size: u32,
    pub num_comp_vectors: u32,
}

/// How a size that a program asks for becomes the size that it gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Round {
    Exact,
    PowerOfTwo,
    /// For a ring that keeps one entry free.
    PowerOfTwoLessOne,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rounding {
    pub cq: Round,
    pub send_queue: Round,
    pub receive_queue: Round,
    pub srq: Round,
    pub receive_sge: Round,
    /// The least that is granted of a CQ's entries, of a work queue's, and of inline bytes.
    pub min_cqe: u32,
    pub min_wr: u32,
    pub min_inline_data: u32,
    /// A QP that asks for too much inline data gets the most there is, and no error.
    pub lowers_inline_data: bool,
}

/// What the provider checks when a request is posted. What it lets pass is left to the adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Posting {
    /// If not, a request that is posted before RTS waits for that state.
    pub checks_state: bool,
    /// Whether it refuses one all the same while the program has moved the QP back to RESET.
    pub checks_after_reset: bool,
    /// If not, an opcode that the QP's transport lacks fails in its completion.
    pub checks_transport: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Errors {
    /// What posting returns. Some providers return negative numbers, against the manual.
    pub queue_full: i32,
    pub too_many_send_sges: i32,
    pub too_many_receive_sges: i32,
    pub too_much_inline: i32,
    pub bad_opcode: i32,
    /// `vendor_err` for each status that has one.
    pub vendor: &'static [(Status, u32)],
}

impl Round {
    /// The result is no more than `limit`, unless `asked` is.
    pub fn apply(self, asked: u32, limit: u32) -> u32 {
        let rounded = match self {
            _ if asked == 0 => 0,
            Self::Exact => asked,
            Self::PowerOfTwo => asked.next_power_of_two(),
            Self::PowerOfTwoLessOne => (asked + 1).next_power_of_two() - 1,
        };
        rounded.min(limit).max(asked)
    }
}

impl Profile {
    #[inline]
    pub const fn has(&self, features: Features) -> bool {
        self.features.contains(features)
    }

    pub const fn is_omni_path(&self) -> bool {
        matches!(self.port.architecture, Architecture::OmniPath)
    }

    /// What the adapter grants for this request. A QP on an SRQ has no receive queue of its own.
    pub fn grant(&self, asked: QpCap, has_srq: bool) -> Result<QpCap, OverLimit> {
        let Self { limits, rounding, .. } = self;
        let size = |what, asked: u32, least, round: Round, limit| {
            within(what, asked.into(), limit).map(|_| round.apply(asked.max(least), limit))
        };
        let depth = |what, asked: u32, round, limit| {
            size(what, asked, if asked == 0 { 0 } else { rounding.min_wr }, round, limit)
        };
        let (max_recv_wr, max_recv_sge) = if has_srq {
            (0, 0)
        } else {
            let (queue, sge) = (rounding.receive_queue, rounding.receive_sge);
            (
                depth("max_recv_wr", asked.max_recv_wr, queue, limits.max_recv_wr)?,
                size("max_recv_sge", asked.max_recv_sge, 1, sge, limits.max_recv_sge)?,
            )
        };
        let QpCap { max_send_wr, max_send_sge, max_inline_data, .. } = asked;
        let most_inline =
            if rounding.lowers_inline_data { limits.max_inline_data } else { u32::MAX };
        let max_inline_data = max_inline_data.min(most_inline);
        Ok(QpCap {
            max_send_wr: depth("max_send_wr", max_send_wr, rounding.send_queue, limits.max_qp_wr)?,
            max_recv_wr,
            max_send_sge: size("max_send_sge", max_send_sge, 1, Round::Exact, limits.max_sge)?,
            max_recv_sge,
            max_inline_data: size(
                "max_inline_data",
                max_inline_data,
                rounding.min_inline_data,
                Round::Exact,
                limits.max_inline_data,
            )?,
        })
    }

    /// The most reads and atomics that may be outstanding between two of its QPs, up to `wanted`.
    pub fn fetches(&self, wanted: u8) -> u8 {
        self.limits.max_qp_rd_atom.min(self.limits.max_qp_init_rd_atom).min(wanted.into()) as u8
    }

    #[cold]
    pub fn vendor_error(&self, status: Status) -> u32 {
        self.errors.vendor.iter().find(|entry| entry.0 == status).map_or(0, |entry| entry.1)
    }
}
