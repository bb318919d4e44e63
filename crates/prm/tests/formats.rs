//! The formats against byte offsets that are written out here, and against arbitrary bytes.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softverbs_prm::av::{self, Av};
use softverbs_prm::cqe::Cqe;
use softverbs_prm::mkey::IndirectKey;
use softverbs_prm::qpc::{self, CreateDct, CreateQp};
use softverbs_prm::queues::{CreateCq, CreateRmp};
use softverbs_prm::wqe::{self, Data, Malformed, Sender};
use softverbs_proto::address::{AddressVector, GlobalRoute, LinkLayer};
use softverbs_proto::ids::{Gid, Key, Lid, Psn, Qpn};
use softverbs_proto::qp::{QpAttr, QpState, Transport};
use softverbs_proto::work::{Completion, CompletionOpcode, Opcode, Sge};

const RC: Sender = Sender { qpn: Qpn::new(0x12_3456), addresses: None };

/// A WQE with the index 7, from what follows its control segment.
fn wqe_of(opcode: u8, rest: &[u8]) -> Vec<u8> {
    let segments = 1 + rest.len().div_ceil(16);
    let mut wqe =
        [&[0, 0, 7, opcode, 0x12, 0x34, 0x56, segments as u8], &[0; 8][..], rest].concat();
    wqe.resize(16 * segments, 0);
    wqe
}

fn address() -> impl Strategy<Value = AddressVector> {
    let route = (any::<[u8; 16]>(), 0..1u32 << 20, any::<[u8; 3]>()).prop_map(
        |(dgid, flow_label, [sgid_index, hop_limit, traffic_class])| GlobalRoute {
            dgid: Gid(dgid),
            flow_label,
            sgid_index,
            hop_limit,
            traffic_class,
        },
    );
    (proptest::option::of(route), any::<u16>(), 0..16u8, 0..128u8).prop_map(
        |(grh, dlid, sl, src_path_bits)| AddressVector {
            grh,
            dlid: Lid(dlid),
            sl,
            src_path_bits,
            ..AddressVector::default()
        },
    )
}

/// Mostly zeros, so that a command gets past its first checks.
fn sparse(len: std::ops::Range<usize>) -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![6 => Just(0), 1 => 0..4u8, 1 => any::<u8>()], len)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_write_has_its_address_its_inline_data_and_its_pointers(
        (va, rkey) in any::<(u64, u32)>(),
        inline in vec(any::<u8>(), 0..400),
        pointers in vec((1..1u32 << 31, any::<u32>(), any::<u64>()), 0..30),
    ) {
        let header = (1 << 31 | inline.len() as u32).to_be_bytes();
        let mut rest = [&va.to_be_bytes()[..], &rkey.to_be_bytes(), &[0; 4], &header, &inline].concat();
        rest.resize(rest.len().next_multiple_of(16), 0);
        for (length, lkey, addr) in &pointers {
            rest.extend([&length.to_be_bytes()[..], &lkey.to_be_bytes(), &addr.to_be_bytes()].concat());
        }
        let mut data = Data::default();
        let request = wqe::decode(&wqe_of(8, &rest), 7, RC, &mut data).unwrap().unwrap();
        prop_assert_eq!((request.opcode, request.remote_addr, request.rkey), (Opcode::Write, va, Key(rkey)));
        let pointers = pointers.iter().map(|&(length, lkey, addr)| Sge { addr, length, lkey: Key(lkey) });
        prop_assert_eq!(data, Data { inline, pointers: pointers.collect() });
    }

    #[test]
    fn a_wqe_never_yields_more_than_it_holds(opcode in 0..0x14u8, rest in sparse(0..992), is_ud: bool) {
        let sender = Sender { addresses: is_ud.then_some(LinkLayer::InfiniBand), ..RC };
        let mut data = Data::default();
        if let Ok(Some(request)) = wqe::decode(&wqe_of(opcode, &rest), 7, sender, &mut data) {
            prop_assert!(data.inline.len() + 16 * data.pointers.len() <= rest.len().next_multiple_of(16));
            prop_assert_eq!((request.av.is_some(), wqe::code_of(request.opcode)), (is_ud, Some(opcode)));
        }
    }

    #[test]
    fn an_address_comes_back_from_its_vector(address in address()) {
        let mut bytes = av::encode(&address, LinkLayer::InfiniBand);
        prop_assert_eq!(&bytes[14..16], address.dlid.0.to_be_bytes());
        let parsed = |bytes: &[u8]| Av::parse(bytes, LinkLayer::InfiniBand).map(|it| (it.0.address, it.1));
        prop_assert_eq!(parsed(&bytes), Some((AddressVector { grh: None, ..address }, 16)));
        bytes[8] = 0x80;
        prop_assert_eq!(parsed(&bytes), Some((address, 48)));
        prop_assert_eq!(parsed(&bytes[..47]), None);
    }

    #[test]
    fn a_cqe_has_its_message_where_its_last_byte_says(data in vec(any::<u8>(), 1..=64), pass: u32, wqe_counter: u16) {
        let (opcode, byte_len) = (CompletionOpcode::Receive, data.len() as u32);
        let completion = &Completion { opcode, byte_len, ..Completion::default() };
        let (is_solicited, send_opcode, user_index, vendor_syndrome, link) = Default::default();
        let cqe = Cqe { completion, link, is_receive: true, is_solicited, wqe_counter, send_opcode, user_index, vendor_syndrome, data: &data };
        let mut entry = [0; 128];
        cqe.encode(&mut entry, pass);
        let (start, flag) = if data.len() <= 32 { (64, 4) } else { (0, 8) };
        prop_assert_eq!(&entry[start..][..data.len()], &data[..]);
        prop_assert_eq!(&entry[108..112], byte_len.to_be_bytes());
        prop_assert_eq!(&entry[124..126], wqe_counter.to_be_bytes());
        prop_assert_eq!(entry[127], 0x20 | flag | pass as u8 & 1);
    }

    #[test]
    fn a_context_that_is_queried_connects_a_qp_in_the_same_way(address in address(), dest: u32, psn: u32) {
        let address = AddressVector { port_num: 1, ..address };
        let (dest_qpn, rq_psn) = (Qpn::new(dest), Psn::new(psn));
        let old = QpAttr { state: QpState::Init, port_num: 1, ..QpAttr::default() };
        let mut command = [0; 0x110];
        qpc::describe(&mut command, Transport::Rc, &QpAttr { address, dest_qpn, rq_psn, ..old });
        command[..2].copy_from_slice(&[5, 3]);
        let (new, _) = qpc::modification(&command, Transport::Rc, LinkLayer::InfiniBand, &old).unwrap();
        prop_assert_eq!((new.state, new.address, new.dest_qpn, new.rq_psn), (QpState::Rtr, address, dest_qpn, rq_psn));
    }

    #[test]
    fn a_command_that_is_cut_short_is_refused(input in sparse(0..0x140)) {
        let accepted = [
            CreateCq::parse(&input).is_ok(),
            CreateRmp::parse(&input).is_ok(),
            CreateQp::parse(&input).is_ok(),
            IndirectKey::parse(&input).is_ok(),
        ];
        prop_assert!(input.len() >= 0x110 || accepted == [false; 4]);
        prop_assert!(CreateDct::parse(&input, LinkLayer::Ethernet).is_err() || input.len() >= 0x80);
    }
}

#[test]
fn a_pointer_to_no_bytes_stands_for_two_gibibytes() {
    let mut data = Data::default();
    wqe::decode(&wqe_of(0xa, &[0; 16]), 7, RC, &mut data).unwrap();
    assert_eq!(data.pointers[0].length, 1 << 31);
    assert_eq!(wqe::decode(&wqe_of(0xa, &[]), 8, RC, &mut data), Err(Malformed::WrongIndex(7)));
}
