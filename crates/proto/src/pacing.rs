//! Limits that a program sets on the rate of its own QP.

use crate::adapter::Adapter;
use crate::profile::{Driver, Features};
use crate::qp::Transport;

/// The codes of static rates, slowest first, each with its Mb/s.
#[rustfmt::skip]
pub const RATES: [(u8, u32); 23] = [
    (2, 2_500), (5, 5_000), (3, 10_000), (11, 14_000), (6, 20_000), (15, 25_000), (19, 28_000),
    (4, 30_000), (7, 40_000), (20, 50_000), (12, 56_000), (8, 60_000), (9, 80_000), (16, 100_000),
    (13, 112_000), (10, 120_000), (14, 168_000), (17, 200_000), (18, 300_000), (21, 400_000),
    (22, 600_000), (23, 800_000), (24, 1_200_000),
];

/// rdma_cm gives every connection this static rate, in Mb/s. No machine could pace a QP that fast.
const FASTEST_STATIC_LIMIT: u32 = 100_000;

/// The limit in bits per second that an address with this static rate sets, if it sets one.
pub fn static_limit(code: u8) -> Option<u64> {
    let &(_, megabits) = RATES.iter().find(|rate| rate.0 == code)?;
    (megabits < FASTEST_STATIC_LIMIT).then_some(1_000_000 * u64::from(megabits))
}

/// The kinds of QP that take a `rate_limit`.
pub fn paced_transports(adapter: Adapter) -> &'static [Transport] {
    use Transport::{RawPacket, Rc, Uc, Ud, XrcSend};
    match adapter.features() {
        features if !features.contains(Features::PACING) => &[],
        _ if adapter.profile.driver == Driver::Soft => &[Rc, Uc, Ud, XrcSend],
        features if features.contains(Features::RAW_PACKET) => &[RawPacket],
        _ => &[],
    }
}
