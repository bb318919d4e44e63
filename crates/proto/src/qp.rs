//! A queue pair's attributes.

use crate::address::{AddressVector, Mtu};
use crate::ids::{Psn, Qpn};
use crate::region::Access;

numbered! {
    pub enum Transport {
        Rc = 2,
        Uc = 3,
        Ud = 4,
        /// Whole Ethernet frames, which flows steer to their receivers.
        RawPacket = 8,
        /// The initiator of an extended reliable connection, which only sends.
        XrcSend = 9,
        /// Its target, which only receives, and does so for every SRQ of its domain.
        XrcRecv = 10,
        /// The initiator of mlx5's dynamically connected transport. This and the next two are all
        /// `IBV_QPT_DRIVER`, so their numbers are ours.
        Dci = 11,
        /// Its target, which takes the requests of many initiators, and its receives from an SRQ.
        Dct = 12,
        /// EFA's scalable reliable datagrams, which keep no order.
        Srd = 13,
    }
}

impl Transport {
    #[inline]
    pub const fn is_reliable(self) -> bool {
        !matches!(self, Self::Uc | Self::Ud | Self::RawPacket)
    }

    /// Whether it is reliable without being tied to one peer.
    #[inline]
    pub const fn is_connectionless(self) -> bool {
        matches!(self, Self::Dci | Self::Dct | Self::Srd)
    }

    /// Whether each request says where it goes.
    #[inline]
    pub const fn names_destination(self) -> bool {
        matches!(self, Self::Ud | Self::Dci | Self::Srd)
    }

    /// The transport that a `qp_type` names without a vendor's call.
    pub fn from_qp_type(qp_type: u32) -> Option<Self> {
        Self::from_raw(qp_type).filter(|transport| !transport.is_connectionless())
    }

    pub const fn qp_type(self) -> u32 {
        const DRIVER: u32 = 0xff;
        if self.is_connectionless() { DRIVER } else { self as u32 }
    }

    pub const fn is_xrc(self) -> bool {
        matches!(self, Self::XrcSend | Self::XrcRecv)
    }

    /// The kind of QP that takes this one's requests.
    #[inline]
    pub const fn counterpart(self) -> Self {
        match self {
            Self::XrcSend => Self::XrcRecv,
            Self::XrcRecv => Self::XrcSend,
            Self::Dci => Self::Dct,
            Self::Dct => Self::Dci,
            same => same,
        }
    }
}

numbered! {
    #[derive(Default)]
    pub enum QpState {
        #[default]
        Reset = 0,
        Init = 1,
        Rtr = 2,
        Rts = 3,
        Sqd = 4,
        Sqe = 5,
        Error = 6,
    }
}

numbered! {
    #[derive(Default)]
    pub enum MigrationState {
        #[default]
        Migrated = 0,
        Rearm = 1,
        Armed = 2,
    }
}

bitflags::bitflags! {
    /// Which attributes a modification sets. The names are libibverbs', less `IBV_QP_`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct AttrMask: u32 {
        const STATE = 1;
        const CUR_STATE = 1 << 1;
        const EN_SQD_ASYNC_NOTIFY = 1 << 2;
        const ACCESS_FLAGS = 1 << 3;
        const PKEY_INDEX = 1 << 4;
        const PORT = 1 << 5;
        const QKEY = 1 << 6;
        const AV = 1 << 7;
        const PATH_MTU = 1 << 8;
        const TIMEOUT = 1 << 9;
        const RETRY_CNT = 1 << 10;
        const RNR_RETRY = 1 << 11;
        const RQ_PSN = 1 << 12;
        const MAX_QP_RD_ATOMIC = 1 << 13;
        const ALT_PATH = 1 << 14;
        const MIN_RNR_TIMER = 1 << 15;
        const SQ_PSN = 1 << 16;
        const MAX_DEST_RD_ATOMIC = 1 << 17;
        const PATH_MIG_STATE = 1 << 18;
        const CAP = 1 << 19;
        const DEST_QPN = 1 << 20;
        const RATE_LIMIT = 1 << 25;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AlternatePath {
    pub address: AddressVector,
    pub pkey_index: u16,
    pub port_num: u8,
    pub timeout: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpAttr {
    pub state: QpState,
    pub cur_state: QpState,
    pub path_mtu: Mtu,
    pub path_mig_state: MigrationState,
    pub qkey: u32,
    pub rq_psn: Psn,
    pub sq_psn: Psn,
    pub dest_qpn: Qpn,
    pub access: Access,
    pub address: AddressVector,
    pub alternate: AlternatePath,
    pub pkey_index: u16,
    pub en_sqd_async_notify: bool,
    /// Reported only.
    pub sq_draining: bool,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub port_num: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    /// In kb/s; zero for none.
    pub rate_limit: u32,
}

/// The sizes of a QP's queues, laid out as `struct ibv_qp_cap`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct QpCap {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

/// A size that is more than the adapter offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} is {asked}, above the limit of {limit}")]
pub struct OverLimit {
    pub what: &'static str,
    pub asked: u64,
    pub limit: u32,
}

/// Passes `asked` on if it is within `limit`.
#[inline]
pub fn within(what: &'static str, asked: u64, limit: u32) -> Result<u32, OverLimit> {
    u32::try_from(asked).ok().filter(|&n| n <= limit).ok_or(OverLimit { what, asked, limit })
}
