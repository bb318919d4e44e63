//! The requester and the responder against each other, on both kinds of carrier and a virtual clock.

mod connections;
mod initiator;
mod rig;
mod target;

use std::time::Duration;

use initiator::Message;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rig::{LOSSLESS, LOSSY, Rig, Weather, attr};
use softverbs_engine::packets::Sequencer;
use softverbs_engine::requester::Carrier;
use softverbs_proto::address::Mtu;
use softverbs_proto::efa::MAX_SEND;
use softverbs_proto::ids::Psn;
use softverbs_proto::qp::{QpAttr, QpState, Transport};
use softverbs_proto::work::{Opcode, Status};
use softverbs_wire::packet::{Bth, Headers, Nak, Operation, Reth, Service, Syndrome};
use target::{BASE, KEY, REGION_LEN, Target, shared};

/// Reads come from the upper half of the region, which nothing writes: a read that is sent again
/// may see later writes.
const HALF: usize = REGION_LEN / 2;

fn calm(attr: QpAttr) -> Rig {
    Rig::new(Transport::Rc, attr, Weather::default())
}

fn count(rig: &Rig, operation: Operation) -> usize {
    rig.log.iter().filter(|headers| headers.operation == operation).count()
}

fn message(opcodes: &'static [Opcode]) -> impl Strategy<Value = Message> {
    let len = prop_oneof![0..9usize, 250..262usize, 0..9000usize];
    (prop::sample::select(opcodes), len, 0..64u64, 1..u32::MAX).prop_map(
        |(opcode, len, at, imm)| {
            let len = if opcode.is_one_word() { 8 } else { len * usize::from(opcode.has_data()) };
            let at = 8 * at + if opcode == Opcode::Read { HALF as u64 } else { 0 };
            let imm = if opcode.has_immediate() { imm } else { 0 };
            Message { at, imm, operands: [u64::from(imm) + 1, 5], ..Message::new(opcode, len) }
        },
    )
}

fn weather() -> impl Strategy<Value = Weather> {
    (0..=20u64, 0..=20u64, 0..=20u64, any::<u64>()).prop_map(
        |(loss, duplication, reordering, seed)| Weather { loss, duplication, reordering, seed },
    )
}

fn carrier() -> impl Strategy<Value = Carrier> {
    prop::sample::select(&[LOSSY, LOSSLESS][..])
}

fn path() -> impl Strategy<Value = QpAttr> {
    let mtu = prop::sample::select(&[Mtu::B256, Mtu::B1024, Mtu::B4096][..]);
    (mtu, 0..200u32, 1..6u8).prop_map(|(mtu, before_wrap, max_rd_atomic)| QpAttr {
        max_rd_atomic,
        ..attr(mtu, before_wrap.wrapping_neg())
    })
}

/// What the message does to memory and to its own buffer, and the receive that it completes.
fn apply(message: &mut Message, memory: &mut [u8]) -> Option<(Vec<u8>, u32)> {
    let (place, [first, swap]) =
        (&mut memory[message.at as usize..][..message.data.len()], message.operands);
    match message.opcode {
        Opcode::Send | Opcode::SendWithImm => return Some((message.data.clone(), message.imm)),
        Opcode::Read => message.data.copy_from_slice(place),
        Opcode::CompareSwap | Opcode::FetchAdd => {
            message.data.copy_from_slice(place);
            let new = match (message.opcode, u64::from_ne_bytes(*place.first_chunk().unwrap())) {
                (Opcode::FetchAdd, old) => old.wrapping_add(first),
                (_, old) => {
                    if old == first {
                        swap
                    } else {
                        old
                    }
                }
            };
            place.copy_from_slice(&new.to_ne_bytes());
        }
        _ => place.copy_from_slice(&message.data),
    }
    message.opcode.has_immediate().then(|| (Vec::new(), message.imm))
}

use Opcode::{
    AtomicWrite, CompareSwap, FetchAdd, Flush, Read, Send, SendWithImm, Write, WriteWithImm,
};

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_reliable_message_takes_effect_once_and_in_order(
        mut messages in prop::collection::vec(
            message(&[Send, SendWithImm, Write, WriteWithImm, Read, CompareSwap, FetchAdd, Flush, AtomicWrite]),
            1..30,
        ),
        attr in path(),
        weather in weather(),
        carrier in carrier(),
        receives in 0..10u32,
        transport in prop::sample::select(&[Transport::Rc, Transport::XrcSend, Transport::Dci, Transport::Srd][..]),
    ) {
        // Trying an SRD request again, after an RNR NAK or a reported loss, is for the host to do.
        let is_srd = transport == Transport::Srd;
        let (carrier, receives) = if is_srd { (LOSSY, u32::MAX) } else { (carrier, receives) };
        messages.retain(|it| it.opcode.runs_on(transport) && (!is_srd || it.data.len() <= MAX_SEND as usize));
        let mut rig = Rig::on(carrier, transport, attr, weather);
        rig.target.memory.iter_mut().enumerate().skip(HALF).for_each(|(at, byte)| *byte = at as u8);
        let mut memory = rig.target.memory.clone();
        messages.iter().for_each(|message| rig.post(message.clone()));
        rig.target.receives = receives;
        rig.run_for(Duration::from_millis(20));
        rig.target.receives = u32::MAX;
        rig.run();

        let received: Vec<_> = messages.iter_mut().filter_map(|it| apply(it, &mut memory)).collect();
        prop_assert_eq!(&rig.completions, &vec![Status::Success; messages.len()]);
        prop_assert!(rig.target.received == received && rig.target.memory == memory);
        prop_assert!(rig.initiator.messages.iter().zip(&messages).all(|(a, b)| a.data == b.data));
    }

    #[test]
    fn a_fenced_write_never_shows_in_the_read_before_it(
        len in 1..9000usize,
        attr in path(),
        weather in weather(),
        carrier in carrier(),
    ) {
        let mut rig = Rig::on(carrier, Transport::Rc, attr, weather);
        rig.post(Message::new(Read, len));
        rig.post(Message { is_fenced: true, ..Message::new(Write, len) });
        rig.run();
        prop_assert_eq!(&rig.completions, &[Status::Success; 2]);
        prop_assert!(rig.initiator.messages[0].data.iter().all(|&byte| byte == 0));
        prop_assert!(rig.target.memory.starts_with(&rig.initiator.messages[1].data));
    }

    #[test]
    fn with_few_retries_a_message_arrives_once_or_an_error_is_reported(
        messages in prop::collection::vec(message(&[SendWithImm]), 1..20),
        attr in path(),
        weather in weather(),
        carrier in carrier(),
        retry_cnt in 0..2u8,
    ) {
        let mut rig = Rig::on(carrier, Transport::Rc, QpAttr { retry_cnt, timeout: 1, ..attr }, weather);
        messages.iter().for_each(|message| rig.post(message.clone()));
        rig.run();
        let sent: Vec<_> = messages.into_iter().map(|it| (it.data, it.imm)).collect();
        let done = rig.completions.iter().take_while(|&&status| status == Status::Success).count();
        prop_assert!(sent.starts_with(&rig.target.received) && rig.target.received.len() >= done);
        prop_assert!(done == sent.len() || rig.completions[done..] == [Status::RetryExceeded]);
    }

    #[test]
    fn an_unreliable_message_arrives_whole_or_not_at_all(
        messages in prop::collection::vec(message(&[SendWithImm]), 1..20),
        attr in path(),
        weather in weather(),
        carrier in carrier(),
    ) {
        let mut rig = Rig::on(carrier, Transport::Uc, attr, weather);
        messages.iter().for_each(|message| rig.post(message.clone()));
        rig.run();
        let sent: Vec<_> = messages.into_iter().map(|it| (it.data, it.imm)).collect();
        prop_assert_eq!(&rig.completions, &vec![Status::Success; sent.len()]);
        prop_assert!(rig.target.received.iter().all(|message| sent.contains(message)));
        prop_assert_eq!(count(&rig, Operation::Acknowledge), 0);
    }
}

#[test]
fn silence_ends_after_the_retries_and_no_sooner() {
    let weather = Weather { loss: 100, ..Weather::default() };
    let mut rig = Rig::new(Transport::Rc, QpAttr { retry_cnt: 3, ..attr(Mtu::B256, 0) }, weather);
    rig.post(Message::new(Send, 8));
    rig.run();
    assert_eq!((&rig.completions[..], rig.log.len()), (&[Status::RetryExceeded][..], 4));
    assert_eq!(rig.elapsed(), 4 * Duration::from_nanos(4096 << 14));
}

#[test]
fn both_carriers_give_up_at_the_same_time() {
    let attr = QpAttr { retry_cnt: 3, rnr_retry: 2, min_rnr_timer: 20, ..attr(Mtu::B256, 0) };
    for (loss, status) in [(100, Status::RetryExceeded), (0, Status::RnrRetryExceeded)] {
        let millis = [LOSSY, LOSSLESS].map(|carrier| {
            let weather = Weather { loss, ..Weather::default() };
            let mut rig = Rig::on(carrier, Transport::Rc, attr, weather);
            rig.target.receives = 0;
            rig.post(Message::new(Send, 8));
            rig.run();
            assert_eq!(rig.completions, [status]);
            rig.elapsed().as_millis()
        });
        assert_eq!(millis[0], millis[1]);
    }
}

#[test]
fn a_draining_queue_finishes_what_it_has_begun_and_begins_no_more() {
    for carrier in [LOSSY, LOSSLESS] {
        let mut rig = Rig::on(carrier, Transport::Rc, attr(Mtu::B256, 0), Weather::default());
        (0..2).for_each(|_| rig.post(Message::new(Write, HALF)));
        rig.run_for(Duration::from_micros(1));
        rig.initiator.attr.state = QpState::Sqd;
        rig.run();
        assert_eq!(rig.completions, [Status::Success]);
    }
}

#[test]
fn rnr_naks_are_counted_and_their_timer_is_obeyed() {
    let mut rig = calm(QpAttr { rnr_retry: 2, min_rnr_timer: 20, ..attr(Mtu::B256, 0) });
    rig.target.receives = 0;
    rig.post(Message::new(Send, 600));
    rig.run();
    assert_eq!(rig.completions, [Status::RnrRetryExceeded]);
    assert_eq!((count(&rig, Operation::SendFirst), count(&rig, Operation::Acknowledge)), (3, 3));
    assert_eq!(rig.elapsed().as_millis(), 20);
}

#[test]
fn a_nak_fails_its_own_message_and_completes_those_before() {
    let beyond = REGION_LEN as u64 - 599;
    for (bad, status) in [
        (Message { key: KEY + 1, ..Message::new(Read, 600) }, Status::RemoteAccessError),
        (Message { at: beyond, ..Message::new(Write, 600) }, Status::RemoteAccessError),
        (Message { at: 4, ..Message::new(FetchAdd, 8) }, Status::RemoteInvalidRequest),
        (Message::new(Send, REGION_LEN + 1), Status::RemoteInvalidRequest),
    ] {
        let mut rig = calm(attr(Mtu::B256, 0));
        [Message::new(Send, 8), bad, Message::new(Write, 8)]
            .into_iter()
            .for_each(|it| rig.post(it));
        rig.run();
        assert_eq!(rig.completions, [Status::Success, status]);
        assert_eq!(rig.target.attr.state, QpState::Error);
        assert!(rig.target.memory.iter().all(|&byte| byte == 0));
    }
}

#[test]
fn one_acknowledgement_covers_a_burst() {
    let mut rig = calm(attr(Mtu::B256, 0));
    (0..20).for_each(|_| rig.post(Message::new(Write, 8)));
    rig.run();
    assert_eq!((rig.completions.len(), count(&rig, Operation::Acknowledge)), (20, 1));
}

#[test]
fn a_lossy_stream_backs_off_and_seldom_waits_for_the_timeout() {
    let weather = Weather { loss: 3, seed: 1, ..Weather::default() };
    let mut rig = Rig::new(Transport::Rc, QpAttr { timeout: 17, ..attr(Mtu::B256, 0) }, weather);
    (0..100).for_each(|_| rig.post(Message::new(Write, 256 * 100)));
    rig.run();
    assert_eq!(rig.completions, [Status::Success; 100]);
    // Going back over a full window at each loss would triple the packets.
    assert!(rig.log.len() < 16_000, "{}", rig.log.len());
    assert!(rig.elapsed() < Duration::from_secs(2), "{:?}", rig.elapsed());
}

/// The answers to these packets, each given as its operation, PSN, RETH length and payload length.
fn answers(packets: &[(Operation, u32, u32, usize)]) -> Vec<(Option<Syndrome>, u32)> {
    let attr = attr(Mtu::B256, 0);
    let mut target = Target::new(Transport::Rc, attr, 9);
    let mut sequencer = Sequencer::new(Service::Rc);
    for &(operation, psn, len, payload) in packets {
        let bth = Bth { psn: Psn::new(psn), ack_request: true, ..Bth::default() };
        let reth = Reth { va: BASE, rkey: KEY, len };
        let headers = Headers { operation, bth, reth, ..Headers::default() };
        let _ = sequencer.handle_request(&attr, &headers, &shared(&vec![0; payload]), &mut target);
        sequencer.respond(&attr, &mut target);
    }
    target.sent.iter().map(|(it, _)| (it.aeth.meaning(), it.bth.psn.get())).collect()
}

#[test]
fn a_gap_draws_one_nak_and_a_duplicate_the_latest_ack() {
    let send = |psn| (Operation::SendOnly, psn, 0, 8);
    let (ack, nak) = (Some(Syndrome::Ack), Some(Syndrome::Nak(Nak::Sequence)));
    assert_eq!(answers(&[0, 2, 3, 1, 0].map(send)), [(ack, 0), (nak, 1), (ack, 1), (ack, 1)]);
}

#[test]
fn packets_that_make_no_message_are_invalid_requests() {
    use Operation::*;
    for packets in [
        &[(SendLast, 0, 0, 8)][..],
        &[(SendFirst, 0, 0, 252)],
        &[(SendOnly, 0, 0, 260)],
        &[(SendFirst, 0, 0, 256), (SendLast, 1, 0, 0)],
        &[(SendFirst, 0, 0, 256), (WriteLast, 1, 0, 8)],
        &[(SendFirst, 0, 0, 256), (ReadRequest, 1, 8, 0)],
        &[(WriteOnly, 0, 4, 8)],
        &[(WriteFirst, 0, 256, 256)],
        &[(WriteFirst, 0, 260, 256), (WriteMiddle, 1, 0, 256)],
        &[(ReadRequest, 0, u32::MAX, 0)],
        &[(AtomicWrite, 0, 4, 4)],
    ] {
        let nak = (Some(Syndrome::Nak(Nak::InvalidRequest)), packets.len() as u32 - 1);
        assert_eq!(answers(packets).last(), Some(&nak), "{packets:?}");
    }
}
