//! Rates, delays and arbitration along a path.

use std::time::Duration;

use softverbs_subnet::mad::method;
use softverbs_subnet::{Heading, cable, follow};
use softverbs_timing::{Arbitration, Cable, Leg, Rate, UNLIMITED};

use super::*;

/// From the first host to the one with this LID.
fn leg(rig: &Rig, lid: u16, sl: u8, ends: [Cable; 2]) -> Leg {
    let (start, mut outputs) = (rig.subnet().end(0), Vec::new());
    let heading = Heading { dlid: Lid(lid), sl, pkey: Some(Pkey::DEFAULT) };
    follow(start, heading, |port| outputs.push(port.index())).unwrap();
    cable::leg(start, &outputs, sl, ends)
}

fn said(rate: Rate, microseconds: u64, since: u64) -> Cable {
    Cable { rate: Some(rate), delay: Some(Duration::from_micros(microseconds)), since }
}

#[test]
fn each_cable_of_a_path_is_as_was_last_said_of_it() {
    let rig = Rig::tree(true);
    let rates_and_delay = |lid, ends| {
        let Leg { hops, delay } = leg(&rig, lid, 0, ends);
        (Vec::from_iter(hops.iter().map(|hop| hop.rate)), delay / 1000)
    };
    let ends = [said(Rate::Bits(1000), 1, 10), said(Rate::Share(10_000), 20, 10)];
    assert_eq!(rates_and_delay(3, ends), (vec![1000, UNLIMITED, UNLIMITED, 2_000_000_000], 21));
    assert_eq!(rates_and_delay(1, ends), (vec![1000, 2_000_000_000], 21), "to its own port");

    let rate_alone = Cable { delay: None, ..said(Rate::Bits(5000), 0, 11) };
    rig.change(|changes| cable::set(rig.port("leaf0", 1), rate_alone, changes));
    rig.change(|changes| cable::set(rig.port("host1", 1), said(Rate::Bits(7000), 300, 9), changes));
    assert_eq!(rates_and_delay(2, ends), (vec![5000, 2_000_000_000], 21));
    assert_eq!(rates_and_delay(2, Default::default()), (vec![5000, 7000], 300));
}

#[test]
fn a_hop_has_the_weights_of_its_lane() {
    const ARBITRATION_TABLE: u16 = 0x18;
    const DATA: usize = 64;
    let rig = Rig::tree(true);
    let leaf = rig.port("leaf0", 0).lid();
    // Low priority is block 1 and high is block 3. Each entry has a lane and a weight.
    for (block, entries) in [(1, [1, 10, 2, 64, 1, 5]), (3, [2, 7, 0, 0, 0, 0])] {
        let modifier = block << 16 | 2;
        let mut set = request(leaf, class::LID_ROUTED, method::SET, ARBITRATION_TABLE, modifier);
        set.mad[DATA..][..6].copy_from_slice(&entries);
        rig.ask(set);
    }
    let last_hop = |sl| leg(&rig, 2, sl, Default::default()).hops[1];
    let weights = |high, low| Arbitration { high, low, high_limit: 0 };
    assert_eq!((last_hop(9).lane, last_hop(9).arbitration), (1, weights(0, 15)));
    assert_eq!((last_hop(2).lane, last_hop(2).arbitration), (2, weights(7, 64)));
}
