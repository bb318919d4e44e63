//! What the vendors' profiles have in common.

use crate::address::{LinkLayer, Mtu};
use crate::gids;
use crate::profile::features::Features;
use crate::profile::model::errno::{EINVAL, ENOMEM};
use crate::profile::model::{Errors, Limits, Port, Posting, Round, Rounding};
use crate::profile::soft::SOFT;
use crate::work::Status;

/// Codes of `active_speed`. Each profile's port has four lanes, unless it says otherwise.
pub const SDR: u16 = 1;
pub const QDR: u16 = 4;
pub const FDR: u16 = 16;
pub const EDR: u16 = 32;
pub const HDR: u16 = 64;
/// The code of `active_width` for one lane.
pub const ONE_LANE: u8 = 1;

/// 100 Gb/s, on an interface with the usual MTU of 1,500 bytes.
pub const ETHERNET: Port = Port {
    links: &[LinkLayer::Ethernet],
    ethernet_mtu: Mtu::B1024,
    speed: EDR,
    gids: gids::BOTH_VERSIONS,
    ..SOFT.port
};

/// For an adapter with none of the optional objects.
pub const BASIC: Limits = Limits {
    max_mw: 0,
    // Most drivers report no such total, and have the resources for every QP.
    max_res_rd_atom: 0,
    max_srq: 0,
    max_srq_wr: 0,
    max_srq_sge: 0,
    max_mcast_grp: 0,
    max_mcast_qp_attach: 0,
    max_num_tags: 0,
    max_dm_size: 0,
    ..SOFT.limits
};

pub const EXACT: Rounding = Rounding { cq: Round::Exact, min_inline_data: 0, ..SOFT.rounding };

pub const POWERS_OF_TWO: Rounding = Rounding {
    cq: Round::PowerOfTwo,
    send_queue: Round::PowerOfTwo,
    receive_queue: Round::PowerOfTwo,
    ..EXACT
};

/// The provider only writes the request into the queue.
pub const UNCHECKED: Posting =
    Posting { checks_state: false, checks_after_reset: false, checks_transport: false };

/// The provider looks at the request, but not at the QP's state.
pub const ANY_STATE: Posting = Posting { checks_transport: true, ..UNCHECKED };

/// `ENOMEM` for a full queue, and `EINVAL` for all else.
pub const USUAL_ERRORS: Errors = Errors {
    queue_full: ENOMEM,
    too_many_send_sges: EINVAL,
    too_many_receive_sges: EINVAL,
    too_much_inline: EINVAL,
    bad_opcode: EINVAL,
    vendor: &[],
};

/// The syndromes of Mellanox's firmware, which has no public list of them. The first five are in
/// published logs of UCX, NCCL and iSER.
pub const MELLANOX_SYNDROMES: &[(Status, u32)] = &[
    (Status::LocalProtectionError, 0x52),
    (Status::RetryExceeded, 0x81),
    (Status::RnrRetryExceeded, 0x87),
    (Status::RemoteAccessError, 0x88),
    (Status::Flushed, 0xf9),
    (Status::RemoteAborted, 0x99),
    // Guesses.
    (Status::LocalOperationError, 0x68),
    (Status::BindError, 0x78),
    (Status::RemoteOperationError, 0x89),
    (Status::RemoteInvalidRequest, 0x8a),
    (Status::LocalLengthError, 0xd7),
];

pub const fn all_of(list: &[Features]) -> Features {
    match list {
        [] => Features::empty(),
        [first, rest @ ..] => first.union(all_of(rest)),
    }
}

/// Lowers the hardware's figures to what softverbs has.
pub const fn capped(mut limits: Limits) -> Limits {
    macro_rules! cap {
        ($($field:ident)+) => {
            $(if limits.$field > SOFT.limits.$field {
                limits.$field = SOFT.limits.$field;
            })+
        };
    }
    cap! {
        max_msg_sz max_qp max_qp_wr max_recv_wr max_recv_sge max_sge max_sge_rd max_inline_data max_cq
        max_cqe max_mr max_mw max_pd max_ah max_qp_rd_atom max_qp_init_rd_atom max_res_rd_atom max_srq
        max_srq_wr max_srq_sge max_mcast_grp max_mcast_qp_attach max_num_tags max_dm_size
    }
    limits
}
