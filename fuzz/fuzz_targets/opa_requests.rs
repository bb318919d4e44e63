//! An Omni-Path subnet's agents, manager and administrators survive any series of MADs.

#![no_main]

mod subnet;

use std::sync::LazyLock;

use softverbs_proto::address::Architecture;
use softverbs_subnet::Plan;

/// Omni-Path's classes, and then those of InfiniBand that it answers too.
const HEADERS: [[u8; 3]; 8] = [
    [0x80, 0x01, 0x80],
    [0x80, 0x81, 0x80],
    [0x80, 0x04, 0x80],
    [0x80, 0x03, 0x80],
    [0x80, 0x32, 0x80],
    [1, 0x01, 1],
    [1, 0x04, 1],
    [1, 0x03, 2],
];

static PLAN: LazyLock<Plan> = LazyLock::new(|| subnet::plan(Architecture::OmniPath));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut rest = input;
    // A byte before each MAD gives its length, from 8 to 2048.
    let mads = std::iter::from_fn(|| {
        let len = 8 * (1 + usize::from(*rest.split_off_first()?));
        let mut mad = rest.split_off(..len.min(rest.len()))?.to_vec();
        mad.resize(len, 0);
        Some(mad)
    });
    subnet::send_all(&PLAN, &HEADERS, mads);
});
