//! Two ends of a stream on a virtual link, and the formats.

use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softverbs_proto::ids::Key;
use softverbs_rsocket::protocol::*;

enum Payload {
    Data(usize),
    Control([u8; Control::LEN]),
}

struct End {
    flow: Flow,
    terms: Terms,
    ring: Vec<u8>,
    /// Messages that have taken a receive, with their immediate data and solicited bit.
    arrived: VecDeque<(Payload, u32, bool)>,
    sent: usize,
    read: usize,
}

fn byte_at(position: usize) -> u8 {
    (position % 251) as u8
}

impl End {
    fn pair(a: Terms, b: Terms) -> [Self; 2] {
        [(a, b), (b, a)].map(|(terms, theirs)| Self {
            flow: Flow::new(terms, theirs),
            terms,
            ring: vec![0xff; terms.ring_len as usize],
            arrived: VecDeque::new(),
            sent: 0,
            read: 0,
        })
    }

    fn deliver(&mut self, payload: Payload, stamp: Stamp) {
        assert!(self.arrived.len() < self.terms.receives as usize, "no receive is posted");
        self.arrived.push_back((payload, stamp.grant.to_immediate(), stamp.solicited));
    }

    fn write(&mut self, peer: &mut Self, most: usize) -> usize {
        let window = self.flow.window();
        let len = most.min(window.len());
        if len > 0 {
            for (at, byte) in peer.ring[window][..len].iter_mut().enumerate() {
                *byte = byte_at(self.sent + at);
            }
            self.sent += len;
            peer.deliver(Payload::Data(len), self.flow.send_data(len));
        }
        len
    }

    fn read(&mut self, most: usize) {
        let run = self.flow.incoming().occupied(0);
        let len = most.min(run.len());
        let expected = (self.read..self.read + len).map(byte_at);
        assert!(self.ring[run][..len].iter().copied().eq(expected), "data was overwritten");
        self.read += len;
        self.flow.consume(len);
    }

    /// Takes up to `most` messages, and sends the control messages that are due.
    fn progress(&mut self, peer: &mut Self, most: usize) {
        for (payload, immediate, _) in self.arrived.drain(..most.min(self.arrived.len())) {
            let grant = Grant::from_immediate(immediate);
            match payload {
                Payload::Data(len) => self.flow.handle_data(len, grant),
                Payload::Control(bytes) => {
                    self.flow.handle_control(Control::parse(&bytes).unwrap(), grant)
                }
            }
            .unwrap();
        }
        while let Some((control, stamp)) = self.flow.poll_control() {
            peer.deliver(Payload::Control(control.encode()), stamp);
        }
    }

    /// What happens while the program makes no call.
    fn idle(&mut self, peer: &mut Self) {
        if self.flow.is_behind() || self.arrived.iter().any(|&(.., solicited)| solicited) {
            self.progress(peer, usize::MAX);
        }
    }
}

const SMALLEST: Terms = Terms { ring_len: 4096, receives: 16 };

fn terms() -> impl Strategy<Value = Terms> {
    (4096..9000u32, 16..40u32).prop_map(|(ring_len, receives)| Terms { ring_len, receives })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 128,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_schedule_delivers_everything_and_comes_to_rest(
        terms in (terms(), terms()),
        steps in prop::collection::vec((any::<bool>(), 0..8, 1..3000usize), 0..600),
    ) {
        let [mut a, mut b] = End::pair(terms.0, terms.1);
        for (is_a, action, amount) in steps {
            let (end, peer) = if is_a { (&mut a, &mut b) } else { (&mut b, &mut a) };
            match action {
                0 => _ = end.write(peer, amount),
                1..4 => _ = end.write(peer, amount % 8),
                4 => end.read(amount),
                5 => end.flow.queue(Control::Unmap(Key(1))),
                _ => end.progress(peer, amount % 4),
            }
        }
        for _ in 0..100 {
            a.progress(&mut b, usize::MAX);
            b.progress(&mut a, usize::MAX);
            a.read(usize::MAX);
            b.read(usize::MAX);
        }
        prop_assert_eq!((a.read, b.read), (b.sent, a.sent));
        for end in [a, b] {
            prop_assert!(end.arrived.is_empty() && !end.flow.is_behind());
            prop_assert!(end.flow.is_writable());
        }
    }

    #[test]
    fn formats_survive_the_wire(terms in terms(), wide: [u64; 3], key: u32, port: u16, ip: [u8; 4]) {
        let ([offset, len, address], key) = (wide, Key(key));
        let hello = Hello { terms, ring_address: address, ring_key: key, mappings: port };
        prop_assert_eq!(Hello::parse(&hello.encode()), Some(hello));
        for control in [Control::Map(Mapping { offset, len, address, key }), Control::Unmap(key)] {
            prop_assert_eq!(Control::parse(&control.encode()), Some(control));
        }
        let header = DatagramHeader { source: (ip, port).into(), destination_port: !port };
        prop_assert_eq!(DatagramHeader::parse(&header.encode()), Some(header));
    }
}

#[test]
fn single_bytes_fill_the_ring_of_a_program_that_makes_no_call() {
    let [mut a, mut b] = End::pair(SMALLEST, SMALLEST);
    while a.write(&mut b, 1) == 1 {
        b.idle(&mut a);
        a.progress(&mut b, usize::MAX);
    }
    assert_eq!(a.sent, 4096);
}

#[test]
fn a_stream_can_finish_while_its_peer_is_stopped() {
    let [mut a, mut b] = End::pair(SMALLEST, SMALLEST);
    while a.write(&mut b, 1) == 1 {}
    a.flow.queue(Control::Finish);
    a.progress(&mut b, 0);
    assert!(!a.flow.has_queued());
    b.progress(&mut a, usize::MAX);
    assert!(b.flow.peer_is_finished());
    assert_eq!(b.flow.incoming().used(), a.sent);
}

#[test]
fn a_peer_that_breaks_the_rules_is_caught() {
    let (fresh, none) = (|| Flow::new(SMALLEST, SMALLEST), Grant::default());
    assert_eq!(fresh().handle_data(4097, none), Err(Violation::Overrun));
    for grant in [Grant { receives: 1, ..none }, Grant { bytes: 1, ..none }] {
        assert_eq!(fresh().handle_data(1, grant), Err(Violation::ExcessGrant));
    }
    let mut flow = fresh();
    assert_eq!((0..17).position(|_| flow.handle_data(1, none).is_err()), Some(16));
    let mut flow = fresh();
    flow.handle_control(Control::Finish, none).unwrap();
    assert_eq!(flow.handle_data(1, none), Err(Violation::DataAfterFinish));
}

#[test]
fn foreign_and_short_messages_are_refused() {
    let hello = Hello { terms: SMALLEST, ring_address: 0, ring_key: Key(0), mappings: 0 };
    assert_eq!(Hello::parse(&hello.encode()[..25]), None);
    assert_eq!(Hello::parse(&[0; 56]), None);
    let no_ring = Hello { terms: Terms { ring_len: 0, ..SMALLEST }, ..hello };
    assert_eq!(Hello::parse(&no_ring.encode()), None);
    assert_eq!(Control::parse(&[0xff; Control::LEN]), None);
    assert_eq!(DatagramHeader::parse(&[0; DatagramHeader::LEN]), None);
}

#[test]
fn an_offset_names_the_newest_mapping_that_has_it() {
    let old = Mapping { offset: 100, len: 50, address: 1000, key: Key(1) };
    let new = Mapping { offset: 140, len: 20, address: 2000, key: Key(2) };
    let mut mappings = Mappings::new(2);
    let results = [old, new, new].map(|mapping| mappings.insert(mapping));
    assert_eq!(results, [Ok(()), Ok(()), Err(Violation::TooManyMappings)]);
    let find = |mappings: &Mappings, at| mappings.find(at).map(|rest| (rest.address, rest.len));
    let found = [99, 100, 145, 160].map(|at| find(&mappings, at));
    assert_eq!(found, [None, Some((1000, 50)), Some((2005, 15)), None]);
    mappings.remove(Key(2));
    assert_eq!(find(&mappings, 145), Some((1045, 5)));
}
