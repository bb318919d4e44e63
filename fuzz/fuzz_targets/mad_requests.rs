//! A subnet's agents, manager and administrator survive any series of MADs.

#![no_main]

mod subnet;

use std::sync::LazyLock;

use softverbs_proto::address::Architecture;
use softverbs_subnet::Plan;

/// The base version, class and class version of the MADs that someone answers.
const HEADERS: [[u8; 3]; 4] = [[1, 0x01, 1], [1, 0x81, 1], [1, 0x04, 1], [1, 0x03, 2]];

static PLAN: LazyLock<Plan> = LazyLock::new(|| subnet::plan(Architecture::InfiniBand));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mads = input.chunks(256).map(|mad| [mad, &[0; 256][mad.len()..]].concat());
    subnet::send_all(&PLAN, &HEADERS, mads);
});
