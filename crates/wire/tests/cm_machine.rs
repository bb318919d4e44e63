//! Two connection managers on a virtual clock, with a link that loses and repeats messages.

use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softverbs_proto::ids::Qpn;
use softverbs_wire::cm::*;

const CLIENT: usize = 0;
const SERVER: usize = 1;
const DISCONNECTED: Event = Event::Disconnected { timed_out: false };

struct Pair {
    now: Instant,
    sides: [Machine<()>; 2],
    /// How many copies of each message arrive, from the last entry on. After them, `usually`.
    fates: Vec<u8>,
    usually: u8,
}

fn request(qpn: u32) -> Req {
    Req {
        qpn: Qpn::new(qpn),
        remote_response_timeout: 20,
        local_response_timeout: 20,
        max_retries: 15,
        path: Path { ack_timeout: 17, ..Path::default() },
        ..Req::default()
    }
}

impl Pair {
    fn new(fates: Vec<u8>) -> Self {
        let sides = [Machine::new(u32::MAX), Machine::new(100)];
        Self { now: Instant::now(), sides, fates, usually: 1 }
    }

    fn deliver(&mut self) {
        while let Some((from, ((), message))) =
            (0..2).find_map(|side| Some((side, self.sides[side].poll_transmit()?)))
        {
            let message = Message::parse(&message.encode()).unwrap();
            for _ in 0..self.fates.pop().unwrap_or(self.usually) {
                self.sides[1 - from].handle_message(self.now, (), &message);
            }
        }
    }

    /// Lets time pass until the side has an event. `None` if nothing more will happen.
    fn next(&mut self, side: usize) -> Option<(CommId, Event)> {
        loop {
            self.deliver();
            if let Some(event) = self.sides[side].poll_event() {
                return Some(event);
            }
            self.now = self.sides.iter().filter_map(Machine::poll_timeout).min()?;
            self.sides.iter_mut().for_each(|machine| machine.handle_timeout(self.now));
        }
    }

    fn event(&mut self, side: usize) -> Event {
        self.next(side).expect("an event").1
    }

    fn ask(&mut self) -> [CommId; 2] {
        let client = self.sides[CLIENT].connect(self.now, (), request(5), 0);
        let Some((server, Event::Request { .. })) = self.next(SERVER) else { panic!("no request") };
        [client, server]
    }

    fn connect(&mut self) -> [CommId; 2] {
        let ids = self.ask();
        let rep = Rep { qpn: Qpn::new(6), ..Rep::default() };
        self.sides[SERVER].accept(self.now, ids[SERVER], rep, 0).unwrap();
        assert!(matches!(self.event(CLIENT), Event::Reply { .. }));
        self.sides[CLIENT].establish(self.now, ids[CLIENT]).unwrap();
        assert_eq!(self.event(SERVER), Event::Established);
        ids
    }

    fn rejection(&mut self, side: usize) -> u16 {
        let Event::Rejected(rej) = self.event(side) else { panic!("no rejection") };
        rej.reason
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn each_event_comes_once_whatever_is_lost_or_repeated(
        fates in prop::collection::vec(0..3u8, 0..14),
        closer in 0..2usize,
    ) {
        let mut pair = Pair::new(fates);
        let (ids, other) = (pair.connect(), 1 - closer);
        pair.sides[closer].disconnect(pair.now, ids[closer]);
        prop_assert_eq!(pair.event(other), DISCONNECTED);
        pair.sides[other].disconnect(pair.now, ids[other]);
        prop_assert_eq!(pair.event(closer), DISCONNECTED);
        for side in [CLIENT, SERVER] {
            prop_assert_eq!(pair.event(side), Event::TimewaitExit);
            prop_assert_eq!(pair.next(side), None);
            pair.sides[side].release(pair.now, ids[side]);
            prop_assert!(pair.sides[side].peers().is_empty());
        }
    }

    #[test]
    fn no_messages_keep_a_released_connection_alive(
        noise in prop::collection::vec((0x10..=0x18u8, 0..4u8, 0..4u8, any::<u8>()), 0..40),
    ) {
        let (mut machine, mut now) = (Machine::new(0), Instant::now());
        machine.connect(now, (), request(5), 0);
        for (attribute, local_id, remote_id, filler) in noise {
            let mut mad = [filler; 256];
            mad[..32].copy_from_slice(&Message::new(1, Body::Rtu(Default::default())).encode()[..32]);
            (mad[17], mad[27], mad[31]) = (attribute, local_id, remote_id);
            machine.handle_message(now, (), &Message::parse(&mad).unwrap());
        }
        (1..=41).for_each(|id| machine.release(now, id));
        while let Some(due) = machine.poll_timeout() {
            now = due;
            machine.handle_timeout(now);
        }
        prop_assert!(machine.peers().is_empty());
    }
}

#[test]
fn a_silent_peer_is_unreachable_within_the_retries() {
    let mut pair = Pair { usually: 0, ..Pair::new(Vec::new()) };
    let start = pair.now;
    pair.sides[CLIENT].connect(start, (), request(5), 0);
    assert_eq!(pair.event(CLIENT), Event::Unreachable);
    assert_eq!((pair.now - start).as_secs(), 47);
}

#[test]
fn a_slow_listener_gets_more_time_but_not_for_ever() {
    let mut pair = Pair::new(Vec::new());
    let start = pair.now;
    pair.ask();
    assert_eq!(pair.event(CLIENT), Event::Unreachable);
    assert_eq!((pair.now - start).as_secs(), 68);
    assert_eq!(pair.rejection(SERVER), reason::TIMEOUT);
}

#[test]
fn an_unanswered_disconnection_times_out() {
    let mut pair = Pair::new(Vec::new());
    let (ids, start) = (pair.connect(), pair.now);
    pair.usually = 0;
    pair.sides[CLIENT].disconnect(start, ids[CLIENT]);
    assert_eq!(pair.event(CLIENT), Event::Disconnected { timed_out: true });
    assert!(pair.now - start < Duration::from_secs(48));
}

#[test]
fn disconnections_may_cross() {
    let mut pair = Pair::new(Vec::new());
    let (ids, start) = (pair.connect(), pair.now);
    (0..2).for_each(|side| pair.sides[side].disconnect(start, ids[side]));
    assert_eq!([CLIENT, SERVER].map(|side| pair.event(side)), [DISCONNECTED; 2]);
    assert_eq!(pair.now, start);
}

#[test]
fn releasing_either_end_of_a_request_rejects_it() {
    for (side, reason) in [(CLIENT, reason::TIMEOUT), (SERVER, reason::CONSUMER)] {
        let mut pair = Pair::new(Vec::new());
        let ids = pair.ask();
        pair.sides[side].release(pair.now, ids[side]);
        assert_eq!(pair.rejection(1 - side), reason);
        assert_eq!(pair.next(side), None);
    }
}

#[test]
fn a_qp_that_is_offered_twice_ends_its_stale_connection() {
    let mut pair = Pair::new(Vec::new());
    pair.connect();
    pair.sides[CLIENT] = Machine::new(500);
    pair.sides[CLIENT].connect(pair.now, (), request(5), 0);
    assert_eq!(pair.rejection(CLIENT), reason::STALE_CONNECTION);
    assert_eq!(pair.event(SERVER), DISCONNECTED);
}

/// The message that a survivor would find, if the side were killed now.
fn final_message(pair: &mut Pair, side: usize) -> Option<Message> {
    let now = pair.now;
    let changes = std::iter::from_fn(|| pair.sides[side].poll_final_message(now));
    changes.last().expect("a change").1.map(|((), message)| message)
}

#[test]
fn the_final_message_of_a_killed_manager_ends_its_peers_connection() {
    for killed in [CLIENT, SERVER] {
        for is_established in [false, true] {
            let mut pair = Pair::new(Vec::new());
            pair.sides[killed].track_final_messages();
            let _ = if is_established { pair.connect() } else { pair.ask() };
            let message = final_message(&mut pair, killed).unwrap();
            pair.sides[killed] = Machine::new(7);
            pair.sides[1 - killed].handle_message(pair.now, (), &message);
            match pair.sides[1 - killed].poll_event() {
                Some((_, Event::Rejected(_))) => assert!(!is_established),
                event => assert!(is_established && event.unwrap().1 == DISCONNECTED),
            }
        }
    }
}

#[test]
fn a_connection_that_is_over_has_no_final_message() {
    let mut pair = Pair::new(Vec::new());
    pair.sides[CLIENT].track_final_messages();
    let ids = pair.connect();
    pair.sides[CLIENT].release(pair.now, ids[CLIENT]);
    assert!(matches!(final_message(&mut pair, CLIENT).unwrap().body, Body::Dreq(_)));
    assert_eq!(pair.event(SERVER), DISCONNECTED);
    pair.sides[SERVER].disconnect(pair.now, ids[SERVER]);
    pair.deliver();
    assert_eq!(final_message(&mut pair, CLIENT), None);
}
