//! How DC and SRD connections open and end.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softverbs_proto::address::Mtu;
use softverbs_proto::ids::Psn;
use softverbs_proto::qp::Transport;
use softverbs_proto::work::{Opcode, Status};
use softverbs_wire::packet::{Bth, Headers, InitiatorEth, Operation, Service};

use crate::initiator::Message;
use crate::rig::{Rig, Weather, attr};
use crate::target::{KEY, shared};

fn rig(transport: Transport, weather: Weather) -> Rig {
    Rig::new(transport, attr(Mtu::B256, 0), weather)
}

/// Delivers an SRD send whose immediate is `label`, as packet `psn` of a connection that starts at 0.
fn deliver(rig: &mut Rig, connection: u32, psn: u32, label: u32) {
    let headers = Headers {
        service: Service::Srd,
        operation: Operation::SendOnlyWithImm,
        bth: Bth { psn: Psn::new(psn), ..Bth::default() },
        connection,
        initiator: InitiatorEth {
            src_qpn: rig.target.attr.dest_qpn,
            mtu: Mtu::B256 as u8,
            ..InitiatorEth::default()
        },
        immediate: label.to_ne_bytes(),
        ..Headers::default()
    };
    let _ = rig.deliver_request(&headers, &shared(&[]));
}

fn labels(rig: &Rig) -> Vec<u32> {
    rig.target.received.iter().map(|&(_, label)| label).collect()
}

#[test]
fn an_srd_connection_takes_nothing_after_a_send_that_found_no_receive() {
    let mut rig = rig(Transport::Srd, Weather::default());
    rig.target.receives = 0;
    deliver(&mut rig, 5, 0, 1);
    rig.target.receives = 9;
    (0..2).for_each(|psn| deliver(&mut rig, 5, psn, psn + 1));
    assert_eq!(labels(&rig), []);
    deliver(&mut rig, 6, 0, 2);
    assert_eq!(labels(&rig), [2]);
}

#[test]
fn silence_ends_an_srd_request_after_four_seconds() {
    let mut rig = rig(Transport::Srd, Weather { loss: 100, ..Weather::default() });
    rig.post(Message::new(Opcode::Send, 8));
    rig.run();
    assert_eq!(rig.completions, [Status::RetryExceeded]);
    assert!((Duration::from_secs(4)..Duration::from_secs(5)).contains(&rig.elapsed()));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_order_of_copies_from_several_connections_delivers_a_message_twice(
        first in prop::sample::select(&[0, u32::MAX - 1][..]),
        packets in prop::collection::vec((0..4u32, 0..3u32), 1..60),
    ) {
        let mut rig = rig(Transport::Srd, Weather::default());
        for (connection, psn) in packets {
            deliver(&mut rig, first.wrapping_add(connection), psn, 3 * connection + psn);
        }
        let labels = labels(&rig);
        prop_assert!(labels.is_sorted());
        prop_assert_eq!(BTreeSet::from_iter(&labels).len(), labels.len());
    }

    #[test]
    fn a_nak_gets_through_with_the_responses_before_it_and_the_target_goes_on(
        transport in prop::sample::select(&[Transport::Dci, Transport::Srd][..]),
        seed: u64,
    ) {
        let mut rig = rig(transport, Weather { loss: 20, duplication: 10, reordering: 10, seed });
        rig.target.memory[..3000].fill(7);
        rig.post(Message::new(Opcode::Read, 3000));
        rig.post(Message { key: KEY + 1, ..Message::new(Opcode::Write, 600) });
        rig.post(Message::new(Opcode::Send, 8));
        rig.run();
        prop_assert_eq!(&rig.completions, &[Status::Success, Status::RemoteAccessError]);
        prop_assert!(rig.initiator.messages[0].data == [7; 3000] && rig.target.received.is_empty());
        prop_assert_eq!(rig.target.attr, attr(Mtu::B256, 0));
    }
}
