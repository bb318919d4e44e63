//! Conversions between static rate codes, multiples of 2.5 Gb/s and signalling rates.

use std::ffi::c_int;

use crate::sys::*;

struct Rate {
    code: u32,
    /// libibverbs gives none for the FDR and EDR rates.
    multiple: Option<c_int>,
    mbps: c_int,
}

const fn rate(code: u32, multiple: Option<c_int>, mbps: c_int) -> Rate {
    Rate { code, multiple, mbps }
}

const RATES: &[Rate] = &[
    rate(IBV_RATE_2_5_GBPS, Some(1), 2_500),
    rate(IBV_RATE_5_GBPS, Some(2), 5_000),
    rate(IBV_RATE_10_GBPS, Some(4), 10_000),
    rate(IBV_RATE_14_GBPS, None, 14_062),
    rate(IBV_RATE_20_GBPS, Some(8), 20_000),
    rate(IBV_RATE_25_GBPS, None, 25_781),
    rate(IBV_RATE_28_GBPS, Some(11), 28_125),
    rate(IBV_RATE_30_GBPS, Some(12), 30_000),
    rate(IBV_RATE_40_GBPS, Some(16), 40_000),
    rate(IBV_RATE_50_GBPS, Some(20), 53_125),
    rate(IBV_RATE_56_GBPS, None, 56_250),
    rate(IBV_RATE_60_GBPS, Some(24), 60_000),
    rate(IBV_RATE_80_GBPS, Some(32), 80_000),
    rate(IBV_RATE_100_GBPS, None, 103_125),
    rate(IBV_RATE_112_GBPS, None, 112_500),
    rate(IBV_RATE_120_GBPS, Some(48), 120_000),
    rate(IBV_RATE_168_GBPS, None, 168_750),
    rate(IBV_RATE_200_GBPS, None, 206_250),
    rate(IBV_RATE_300_GBPS, None, 309_375),
    rate(IBV_RATE_400_GBPS, Some(160), 425_000),
    rate(IBV_RATE_600_GBPS, Some(240), 637_500),
    rate(IBV_RATE_800_GBPS, Some(320), 850_000),
    rate(IBV_RATE_1200_GBPS, Some(480), 1_275_000),
];

pub extern "C" fn ibv_rate_to_mult(code: u32) -> c_int {
    RATES.iter().find(|rate| rate.code == code).and_then(|rate| rate.multiple).unwrap_or(-1)
}

pub extern "C" fn mult_to_ibv_rate(multiple: c_int) -> u32 {
    RATES.iter().find(|rate| rate.multiple == Some(multiple)).map_or(IBV_RATE_MAX, |rate| rate.code)
}

pub extern "C" fn ibv_rate_to_mbps(code: u32) -> c_int {
    RATES.iter().find(|rate| rate.code == code).map_or(-1, |rate| rate.mbps)
}

pub extern "C" fn mbps_to_ibv_rate(mbps: c_int) -> u32 {
    RATES.iter().find(|rate| rate.mbps == mbps).map_or(IBV_RATE_MAX, |rate| rate.code)
}
