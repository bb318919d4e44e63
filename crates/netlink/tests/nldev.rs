//! Requests as clients send them, and the kernel's answers.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softverbs_netlink::attribute::{self, Attributes};
use softverbs_netlink::ids::command::*;
use softverbs_netlink::ids::*;
use softverbs_netlink::{Device, Entry, Host, Port, Qp, Resource, ResourceList, answer};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::ids::{Gid, Key, Psn, Qpn};
use softverbs_proto::qp::{QpState, Transport};

const REQUEST: u16 = 1;
const ACK: u16 = REQUEST | 4;
const DUMP: u16 = ACK | 0x300;
const ERROR: u16 = 2;
const DONE: u16 = 3;
const PORT_ID: u32 = 77;

struct Rig {
    devices: Vec<Device>,
    resources: Vec<Entry>,
    is_privileged: bool,
}

impl Host for Rig {
    fn devices(&self) -> &[Device] {
        &self.devices
    }

    fn resources(&self) -> &[Entry] {
        &self.resources
    }

    fn is_privileged(&self) -> bool {
        self.is_privileged
    }
}

/// Two devices. The first has counters, region 1, and QPs from number 1 on.
fn rig(qps: u32) -> Rig {
    let device = |index| {
        let adapter = Adapter::new(index, LinkLayer::InfiniBand);
        let counters = if index == 0 { vec![("out_of_buffer", 3)] } else { vec![] };
        let port =
            Port { attr: adapter.port_attr(), gid: Gid::default(), interface: None, counters };
        Device { adapter, protocol: Some("ib"), ports: vec![port] }
    };
    let (devices, mut list) = (vec![device(0), device(1)], ResourceList::default());
    let first = devices[0].adapter.guid();
    list.add(first, &Resource::Mr { number: 1, pd: 1, key: Key(9), len: 8 });
    for qpn in (1..=qps).map(Qpn::new) {
        let (transport, state, psn) = (Transport::Rc, QpState::Rts, Psn::new(0));
        let qp = Qp { qpn, port: 1, pd: 1, transport, state, peer: qpn, rq_psn: psn, sq_psn: psn };
        list.add(first, &Resource::Qp(qp));
    }
    let resources = ResourceList::read(&list.into_bytes(), Some(42)).collect();
    Rig { devices, resources, is_privileged: false }
}

fn message(kind: u16, flags: u16, payload: &[u8]) -> Vec<u8> {
    let [len, sequence] = [16 + payload.len() as u32, 5].map(u32::to_ne_bytes);
    [&len[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &sequence, &[0; 4], payload].concat()
}

fn request(command: u16, flags: u16, numbers: &[(u16, u32)]) -> Vec<u8> {
    let mut payload = Attributes::default();
    numbers.iter().for_each(|&(kind, value)| _ = payload.u32(kind, value));
    message(NLDEV << COMMAND_BITS | command, flags, &payload.0)
}

/// Each answer's type and payload.
fn ask(rig: &Rig, datagram: &[u8]) -> Vec<(u16, Vec<u8>)> {
    let read = |bytes: Vec<u8>| {
        let word = |at: usize| u32::from_ne_bytes(*bytes[at..].first_chunk().unwrap());
        assert_eq!([word(0), word(12)], [bytes.len() as u32, PORT_ID]);
        assert!(bytes.len() <= 4096);
        (u16::from_ne_bytes([bytes[4], bytes[5]]), bytes[16..].to_vec())
    };
    answer(rig, datagram, PORT_ID).into_iter().map(read).collect()
}

/// The type of the last answer, and the error number in it.
fn outcome(rig: &Rig, datagram: &[u8]) -> (u16, i32) {
    let (kind, payload) = ask(rig, datagram).pop().unwrap();
    (kind, -i32::from_ne_bytes(*payload.first_chunk().unwrap()))
}

#[test]
fn bad_requests_get_the_errors_of_linux() {
    const EINVAL: (u16, i32) = (ERROR, 22);
    let (first, port) = ((DEV_INDEX, 0), (PORT_INDEX, 1));
    let short_index = Attributes::default().u8(DEV_INDEX, 0).clone();
    let cases = [
        (request(GET, ACK, &[first]), (ERROR, 0)),
        (request(GET, REQUEST, &[]), EINVAL),
        (request(GET, ACK, &[(DEV_INDEX, 2)]), EINVAL),
        (message(NLDEV << COMMAND_BITS | GET, ACK, &short_index.0), EINVAL),
        (request(PORT_GET, ACK, &[first, (PORT_INDEX, 0)]), EINVAL),
        (request(PORT_GET, ACK, &[first, (PORT_INDEX, 2)]), EINVAL),
        (request(PORT_GET, DUMP, &[]), (DONE, 22)),
        (request(SYS_GET, DUMP, &[]), EINVAL),
        (request(8, ACK, &[first]), EINVAL),
        (request(999, ACK, &[first]), EINVAL),
        (message(7 << COMMAND_BITS | GET, ACK, &[]), EINVAL),
        (request(SET, ACK, &[first]), (ERROR, 1)),
        (request(RES_QP_GET_RAW, DUMP, &[first]), (ERROR, 1)),
        (request(RES_QP_GET, ACK, &[first, port, (RES_LQPN, 1)]), (ERROR, 0)),
        (request(RES_QP_GET, ACK, &[first, port, (RES_LQPN, 2)]), (ERROR, 2)),
        (request(RES_QP_GET, ACK, &[first, (RES_LQPN, 1)]), EINVAL),
        (request(RES_MR_GET, ACK, &[first, port, (RES_MRN, 1)]), EINVAL),
        (request(STAT_GET, ACK, &[first, port]), (ERROR, 0)),
        (request(STAT_GET, ACK, &[(DEV_INDEX, 1), port]), EINVAL),
        (request(STAT_GET, DUMP, &[first]), (DONE, 22)),
        // What is no request is only acknowledged.
        (request(999, 4, &[]), (ERROR, 0)),
    ];
    for (at, (datagram, wanted)) in cases.iter().enumerate() {
        assert_eq!(outcome(&rig(1), datagram), *wanted, "case {at}");
    }
}

#[test]
fn a_datagram_ends_at_a_message_of_impossible_length() {
    let good = request(SYS_GET, REQUEST, &[]);
    assert_eq!(ask(&rig(0), &[&good[..], &good, &good[..15]].concat()).len(), 2);
    assert_eq!(ask(&rig(0), &[&[0; 16], &good[..]].concat()), []);
}

#[test]
fn a_long_table_comes_in_parts_and_only_for_its_device() {
    let rig = rig(1000);
    let qps = |device| {
        let parts = ask(&rig, &request(RES_QP_GET, DUMP, &[(DEV_INDEX, device)]));
        let tables = parts.iter().filter_map(|(_, payload)| attribute::find(payload, RES_QP));
        let numbers = |(_, entry)| [RES_LQPN, RES_PID].map(|it| attribute::find_u32(entry, it));
        tables.flat_map(attribute::parse).map(numbers).collect::<Vec<_>>()
    };
    assert!(qps(0).into_iter().eq((1..=1000).map(|qpn| [Some(qpn), Some(42)])));
    assert!(qps(1).is_empty());
}

#[test]
fn only_an_administrator_sees_keys() {
    let key = |is_privileged| {
        let query = request(RES_MR_GET, REQUEST, &[(DEV_INDEX, 0), (RES_MRN, 1)]);
        attribute::find_u32(&ask(&Rig { is_privileged, ..rig(0) }, &query)[0].1, RES_RKEY)
    };
    assert_eq!([key(false), key(true)], [None, Some(9)]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn any_request_that_wants_an_acknowledgement_gets_an_end(
        command in 0..26u16,
        is_dump: bool,
        numbers in vec((prop_oneof![0..4u16, 0..100u16], prop_oneof![0..3u32, 19..41u32]), 0..5),
        damage in vec((16..64usize, any::<u8>()), 0..2),
    ) {
        let mut datagram = request(command, if is_dump { DUMP } else { ACK }, &numbers);
        for (at, byte) in damage {
            datagram.get_mut(at).into_iter().for_each(|it| *it = byte);
        }
        prop_assert!([ERROR, DONE].contains(&outcome(&rig(3), &datagram).0));
    }
}
