//! How much steering an adapter has.

use super::rss::MAX_TABLE_LEN;
use crate::adapter::Adapter;
use crate::profile::Features;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    pub last_priority: u16,
    /// It has IPv6, IPv4's protocol and type of service, and actions.
    pub has_newer_specs: bool,
    pub max_table_len: u32,
}

/// The priorities and the specs are those of Linux's drivers, and the tables are of the usual sizes.
const MLX4: Offer = Offer { last_priority: 0xfff, has_newer_specs: false, max_table_len: 128 };
const MLX5: Offer =
    Offer { last_priority: 15, has_newer_specs: true, max_table_len: MAX_TABLE_LEN };

impl Offer {
    /// `None` if the port has no raw packet QPs.
    pub fn of(adapter: Adapter) -> Option<Self> {
        let is_mlx4 = adapter.profile.identity.kernel_driver == "mlx4_core";
        adapter.features().contains(Features::RAW_PACKET).then_some(if is_mlx4 {
            MLX4
        } else {
            MLX5
        })
    }
}
