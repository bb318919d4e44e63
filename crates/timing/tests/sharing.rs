//! Senders on a virtual clock, which meet only in the words of the network.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use softverbs_timing::{Arbitration, Hop, LEASE, Leg, Network, Pacer, UNLIMITED};

const GIGABIT: u64 = 1_000_000_000;
const MILLISECOND: u64 = 1_000_000;
const FRAGMENT: u64 = 10_000;

struct Sender {
    pacer: Pacer,
    leg: Leg,
    limit: u64,
    sent: u64,
    /// It gets a processor only at multiples of this.
    turn: u64,
    is_alive: bool,
}

#[derive(Default)]
struct Rig {
    now: u64,
    words: Vec<u64>,
    senders: Vec<Sender>,
    waits: BTreeMap<u32, u64>,
}

fn hops(ports: &[u32]) -> Vec<Hop> {
    ports.iter().map(|&port| Hop::new(port, Some(GIGABIT))).collect()
}

fn on_lane(lane: u8, (high, low, high_limit): (u16, u16, u8)) -> Vec<Hop> {
    vec![Hop { lane, arbitration: Arbitration { high, low, high_limit }, ..hops(&[0])[0] }]
}

impl Rig {
    /// Each path gets a sender in a process of its own, which never runs out of data.
    fn of(paths: impl IntoIterator<Item = Vec<Hop>>) -> Self {
        let mut rig = Self::default();
        paths.into_iter().for_each(|hops| rig.add(hops, 1 << 40));
        rig
    }

    fn add(&mut self, hops: Vec<Hop>, bytes: u64) {
        let mut pacer = Pacer::new(self.senders.len() as u32, 0);
        pacer.queue(bytes);
        let (leg, limit) = (Leg { hops, delay: 0 }, UNLIMITED);
        self.senders.push(Sender { pacer, leg, limit, sent: 0, turn: 1, is_alive: true });
    }

    fn next_visit(&self, end: u64) -> Option<(u64, usize)> {
        let alive = self.senders.iter().enumerate().filter(|(_, sender)| sender.is_alive);
        let time = |it: &Sender| {
            Some(it.pacer.next_visit(FRAGMENT)?.max(self.now).next_multiple_of(it.turn))
        };
        alive.filter_map(|(index, it)| Some((time(it)?, index))).min().filter(|it| it.0 <= end)
    }

    /// Gives what each sender reaches meanwhile, in percent of a gigabit.
    fn run(&mut self, time: u64) -> Vec<u64> {
        let (end, before) =
            (self.now + time, Vec::from_iter(self.senders.iter().map(|it| it.sent)));
        while let Some((now, index)) = self.next_visit(end) {
            let (mut network, sender) = (Network::read(&self.words), &mut self.senders[index]);
            network.advance(now, |wait| *self.waits.entry(wait.port).or_default() += wait.time);
            sender.pacer.visit(&mut network, &sender.leg, sender.limit);
            network.write(&mut self.words);
            while sender.pacer.allows(FRAGMENT) {
                sender.pacer.spend(FRAGMENT);
                sender.sent += FRAGMENT;
            }
            self.now = now;
        }
        self.now = end;
        let percent = |(sender, before): (&Sender, u64)| {
            ((sender.sent - before) * 800 + time / 2) / time.max(1)
        };
        self.senders.iter().zip(before).map(percent).collect()
    }

    fn shares(&mut self) -> Vec<u64> {
        self.run(100 * MILLISECOND)
    }
}

#[test]
fn a_fragment_leaves_when_its_last_bit_would_and_no_sooner() {
    let mut rig = Rig::default();
    rig.add(vec![Hop::new(0, None), Hop::new(1, Some(GIGABIT))], FRAGMENT);
    rig.run(8 * FRAGMENT - 1);
    assert_eq!(rig.senders[0].sent, 0);
    rig.run(1);
    assert_eq!(rig.senders[0].sent, FRAGMENT);
    assert_eq!(rig.words.len(), 1, "the flow has left the network");
}

#[test]
fn senders_to_one_port_share_it_and_wait_at_their_own() {
    let mut rig = Rig::of((1..=4).map(|port| hops(&[port, 0])));
    assert_eq!(rig.shares(), [25; 4]);
    let waits =
        rig.waits.iter().map(|(&port, time)| (port, (time + MILLISECOND / 2) / MILLISECOND));
    assert_eq!(Vec::from_iter(waits), [(1, 75), (2, 75), (3, 75), (4, 75)]);
    assert_eq!(Network::read(&rig.words).loads()[&0].busy, 1.0);
}

#[test]
fn a_lone_sender_never_waits_but_processes_on_one_port_do() {
    for (senders, wait) in [(1, None), (2, Some(50))] {
        let mut rig = Rig::of(vec![hops(&[1, 0]); senders]);
        rig.shares();
        assert_eq!(rig.waits.get(&1).map(|time| time.div_ceil(MILLISECOND)), wait);
    }
}

#[test]
fn what_a_flow_cannot_use_goes_to_the_others() {
    let paths = [hops(&[0, 1]), hops(&[0]), hops(&[1]), hops(&[1]), hops(&[1])];
    assert_eq!(Rig::of(paths).shares(), [25, 75, 25, 25, 25]);
}

#[test]
fn a_rate_limit_holds_and_leaves_the_rest() {
    let mut rig = Rig::of([hops(&[0]), hops(&[0]), vec![]]);
    (rig.senders[0].limit, rig.senders[2].limit) = (GIGABIT / 10, 2 * GIGABIT);
    assert_eq!(rig.shares(), [10, 90, 200]);
}

#[test]
fn lanes_share_by_their_weights_however_many_flows_they_have() {
    let (heavy, light) = (on_lane(1, (0, 192, 0)), on_lane(2, (0, 64, 0)));
    assert_eq!(Rig::of([heavy.clone(), light.clone()]).shares(), [75, 25]);
    assert_eq!(Rig::of([&heavy, &heavy, &heavy, &light].map(Vec::clone)).shares(), [25; 4]);
    assert_eq!(Rig::of([on_lane(1, (0, 0, 0)), on_lane(2, (0, 0, 0))]).shares(), [50, 50]);

    let mut rig = Rig::of([heavy, light]);
    rig.senders[0].limit = 3 * GIGABIT / 10;
    assert_eq!(rig.shares(), [30, 70]);
}

#[test]
fn the_high_table_goes_first_as_far_as_its_limit_allows() {
    let shares = |limit| Rig::of([on_lane(0, (4, 0, limit)), on_lane(1, (0, 4, limit))]).shares();
    assert_eq!([0, 4, 255].map(shares), [[50, 50], [80, 20], [100, 0]]);
    assert_eq!(Rig::of([on_lane(1, (0, 0, 255))]).shares(), [100]);
}

#[test]
fn a_sender_that_seldom_gets_a_processor_keeps_its_share() {
    let mut rig = Rig::of([hops(&[1, 0]), hops(&[2, 0])]);
    rig.senders[0].turn = 20 * MILLISECOND;
    assert_eq!(rig.shares(), [50, 50]);
}

#[test]
fn a_killed_sender_gives_its_share_back_and_a_stopped_one_gets_it_again() {
    let mut rig = Rig::of([hops(&[1, 0]), hops(&[2, 0])]);
    rig.shares();
    for pause in [LEASE, 50 * LEASE] {
        rig.senders[0].is_alive = false;
        rig.run(pause);
        assert_eq!(rig.shares(), [0, 100]);
        rig.senders[0].is_alive = true;
        rig.run(MILLISECOND);
        assert_eq!(rig.shares(), [50, 50]);
    }
}

#[test]
fn a_link_that_changes_its_rate_takes_its_flows_along() {
    let mut rig = Rig::of([hops(&[0])]);
    rig.shares();
    rig.senders[0].leg.hops[0].rate = GIGABIT / 5;
    assert_eq!(rig.shares(), [20]);
}

#[test]
fn a_flow_for_which_there_is_no_room_goes_when_there_is() {
    let mut rig = Rig::default();
    let long_path = || hops(&Vec::from_iter(0..200));
    (0..40).for_each(|_| rig.add(long_path(), FRAGMENT));
    rig.run(0);
    assert!(rig.words.len() <= Network::WORDS);
    rig.run(10 * MILLISECOND);
    assert!(rig.senders.iter().all(|sender| sender.sent == FRAGMENT));
}

#[test]
fn the_flows_of_a_process_count_its_busy_time_once() {
    let mut rig = Rig::of([hops(&[0]), hops(&[1]), hops(&[2])]);
    rig.senders[2].pacer = Pacer::new(0, 1);
    rig.senders[2].pacer.queue(1 << 40);
    rig.shares();
    let busy = rig.senders.iter_mut().map(|it| it.pacer.take_busy_time().div_ceil(MILLISECOND));
    assert_eq!(Vec::from_iter(busy), [50, 100, 50]);
}

fn any_hop() -> impl Strategy<Value = Hop> {
    (0..5u32, 0..3u8).prop_map(|(port, lane)| {
        let weight = |factor| (u16::from(lane) * factor + port as u16) % 4;
        let arbitration = Arbitration { high: weight(1) / 3, low: weight(3), high_limit: 2 };
        Hop { port, rate: GIGABIT / u64::from(port + 1), lane, arbitration }
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..Config::default() })]

    #[test]
    fn no_link_ever_carries_more_than_its_rate(
        flows in prop::collection::vec((prop::collection::vec(any_hop(), 1..4), 1..20u64, 0..400_000u64), 1..8),
    ) {
        let mut rig = Rig::default();
        for (mut hops, fragments, pause) in flows {
            // No path crosses a link twice.
            hops.sort_by_key(|hop| hop.port);
            hops.dedup_by_key(|hop| hop.port);
            rig.add(hops, fragments * FRAGMENT);
            rig.run(pause);
            for port in 0..5 {
                let crossings = |it: &Sender| it.leg.hops.iter().filter(|hop| hop.port == port).count();
                let bytes: u64 = rig.senders.iter().map(|it| it.sent * crossings(it) as u64).sum();
                prop_assert!(8 * bytes * u64::from(port + 1) <= rig.now);
            }
        }
        rig.run(1000 * MILLISECOND);
        prop_assert!(rig.senders.iter().all(|sender| sender.pacer.is_idle()));
    }
}
