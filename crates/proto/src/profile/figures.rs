//! The numbers in which a user's adapter can differ from its driver's profile, by their names.

use std::ops::RangeInclusive;

use super::model::Profile;
use super::soft::SOFT;

pub struct Figure {
    /// For a limit, the name in `ibv_device_attr`.
    pub name: &'static str,
    /// What softverbs can provide.
    pub range: RangeInclusive<u64>,
    pub get: fn(&Profile) -> u64,
    /// The value must be in the range.
    pub set: fn(&mut Profile, u64),
}

macro_rules! figures {
    (limits: $($limit:ident >= $least:literal)+; $($part:ident.$field:ident: $range:expr,)+) => {
        figures!($(limits.$limit: $least..=SOFT.limits.$limit as u64,)+ $($part.$field: $range,)+)
    };
    ($($part:ident.$field:ident: $range:expr,)+) => {
        &[$(Figure {
            name: stringify!($field),
            range: $range,
            get: |profile| profile.$part.$field as u64,
            set: |profile, value| profile.$part.$field = value as _,
        }),+]
    };
}

pub static FIGURES: &[Figure] = figures! {
    limits:
        max_mr_size >= 1 max_msg_sz >= 1 max_qp >= 1 max_qp_wr >= 1 max_recv_wr >= 1 max_recv_sge >= 1
        max_sge >= 1 max_sge_rd >= 1 max_cq >= 1 max_cqe >= 1 max_mr >= 1 max_mw >= 1 max_pd >= 1
        max_ah >= 1 max_qp_rd_atom >= 0 max_qp_init_rd_atom >= 0 max_res_rd_atom >= 0 max_srq >= 0
        max_srq_wr >= 1 max_srq_sge >= 1 max_mcast_grp >= 0 max_mcast_qp_attach >= 0 max_num_tags >= 0
        max_dm_size >= 0 num_comp_vectors >= 1;
    limits.page_size_cap: 1..=u64::MAX,
    identity.pci_device: 0..=0xffff,
    identity.vendor_id: 0..=0xff_ffff,
    identity.vendor_part_id: 0..=0xffff_ffff,
    identity.hardware_version: 0..=0xffff_ffff,
    port.number: 1..=2,
    port.count: 1..=2,
    port.width: 1..=16,
    port.speed: 1..=256,
    // An address vector has eight bits for the index.
    port.infiniband_gids: 1..=256,
    port.ethernet_gids: 1..=256,
    port.pkeys: 1..=128,
};

impl Figure {
    pub fn named(name: &str) -> Option<&'static Self> {
        FIGURES.iter().find(|figure| figure.name == name)
    }
}
