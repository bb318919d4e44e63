//! Range and key checks at the edges of their integer types, against arithmetic that cannot wrap.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softverbs_proto::address::Mtu;
use softverbs_proto::ids::{Key, Lid, PdId, Pkey, Psn, Qpn};
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::region::{Access, KeyFault, Region, RegionKind};
use softverbs_proto::responder::{Place, Refusal, Request, Resources, Responder, admit};
use softverbs_proto::route::Route;
use softverbs_proto::work::{Opcode, Sge, window};

const PD: PdId = PdId(7);
const KEY: Key = Key(0x1234);
const RIGHTS: Access = Access::from_bits_retain(0xf);

fn edge64() -> impl Strategy<Value = u64> {
    let edges = prop::sample::select(vec![0, 1 << 31, 1 << 32, 1 << 63]);
    (edges, -9..9i64).prop_map(|(edge, step): (u64, _)| edge.wrapping_add_signed(step))
}

fn edge32() -> impl Strategy<Value = u32> {
    edge64().prop_map(|wide| wide as u32)
}

fn region() -> impl Strategy<Value = Region> {
    (edge64(), edge64(), edge64()).prop_filter_map("wraps", |(address, len, iova)| {
        Region::new(PD, address, len, iova, RIGHTS).ok()
    })
}

struct Process {
    region: Option<Region>,
    room: Option<u64>,
}

impl Resources for Process {
    fn region(&self, key: Key) -> Option<Region> {
        self.region.filter(|_| key == KEY)
    }

    fn receive(&mut self) -> Option<u64> {
        self.room
    }
}

fn responder(transport: Transport) -> Responder {
    Responder {
        transport,
        state: QpState::Rts,
        adapter: 0,
        pkey: Pkey::DEFAULT,
        pd: PD,
        access: RIGHTS,
        max_dest_rd_atomic: 16,
        mtu: Mtu::MAX,
        qkey: KEY.0,
        peer: Qpn::new(5),
        expected_psn: Psn::new(9),
    }
}

fn request(transport: Transport, opcode: Opcode, total: u32) -> Request {
    Request {
        transport,
        opcode,
        solicited: false,
        has_grh: false,
        mtu: Mtu::MAX,
        sl: 0,
        slid: Lid(1),
        route: Route::Adapter(0),
        pkey: Pkey::DEFAULT,
        src_qpn: Qpn::new(5),
        dest_qpn: Qpn::new(6),
        psn: Psn::new(9),
        offset: 0,
        len: total,
        total,
        key: KEY.0,
        va: 0,
        imm: 0,
        srqn: Default::default(),
        qkey: 0,
        placement: Default::default(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_range_is_registered_unless_it_is_empty_or_wraps(
        address in edge64(), len in edge64(), iova in edge64(),
    ) {
        let end = |start: u64| u128::from(start) + u128::from(len);
        let fits = end(address) < 1 << 64 && end(iova) <= 1 << 64;
        prop_assert_eq!(Region::new(PD, address, len, iova, RIGHTS).is_ok(), fits);
    }

    #[test]
    fn a_key_grants_exactly_its_range(region in region(), from in edge64(), len in edge32()) {
        let va = region.iova.wrapping_add(from);
        let end = u128::from(region.iova) + u128::from(region.len);
        let inside = va >= region.iova && u128::from(va) + u128::from(len) <= end;
        let expected = inside.then(|| region.address + (va - region.iova));
        let granted = region.translate(PD, Access::REMOTE_READ, va, len);
        prop_assert_eq!(granted, expected.ok_or(KeyFault::OutOfRange));
    }

    #[test]
    fn a_key_grants_exactly_its_rights_in_its_domain(held in 0..16u32, asked in 0..16u32, pd in edge32()) {
        let access = Access::from_bits_retain(held);
        let region = Region { kind: RegionKind::Memory, pd: PdId(0), access, iova: 0, address: 0, len: 1 };
        let granted = region.translate(PdId(pd), Access::from_bits_retain(asked), 0, 1);
        prop_assert_eq!(granted.is_ok(), pd == 0 && asked & !held == 0);
    }

    #[test]
    fn no_admitted_request_leaves_its_region(
        region in region(), opcode in 0..7u32, from in edge64(), key_error in edge32(),
        offset in edge32(), len in edge32(), total in edge32(),
    ) {
        let opcode = Opcode::from_raw(opcode).unwrap();
        let va = region.iova.wrapping_add(from);
        for key in [KEY.0, KEY.0 ^ key_error] {
            let request = Request { va, key, offset, len, ..request(Transport::Rc, opcode, total) };
            let mut process = Process { region: Some(region), room: Some(0) };
            if let Ok(Place::Memory(at)) = admit(&request, &responder(Transport::Rc), &mut process) {
                let end = u128::from(at) + u128::from(len);
                prop_assert_eq!(key, KEY.0);
                prop_assert!(at >= region.address && end <= (region.address + region.len).into());
                prop_assert!(!opcode.is_atomic() || (at % 8 == 0 && len == 8));
            }
        }
    }

    #[test]
    fn a_datagram_needs_room_for_its_header(total in edge32(), room in edge64()) {
        let request = request(Transport::Ud, Opcode::Send, total);
        let mut process = Process { region: None, room: Some(room) };
        let needed = u64::from(total) + 40;
        let fits = needed <= room && needed <= u32::MAX.into();
        let expected = if fits { Ok(Place::Receive(40)) } else { Err(Refusal::ReceiveTooSmall) };
        prop_assert_eq!(admit(&request, &responder(Transport::Ud), &mut process), expected);
    }

    #[test]
    fn a_window_covers_its_bytes_once_and_in_order(
        lengths in prop::collection::vec(0..6u32, 0..6), offset in 0..30u32, len in 0..30u32,
    ) {
        let sge = |(at, &length)| Sge { addr: 100 * at as u64, length, lkey: KEY };
        let list: Vec<Sge> = lengths.iter().enumerate().map(sge).collect();
        let bytes = |sge: Sge| sge.addr..sge.addr + u64::from(sge.length);
        let all = list.iter().copied().flat_map(bytes);
        let expected: Vec<u64> = all.skip(offset as usize).take(len as usize).collect();
        let covered: Vec<u64> = window(list.into_iter(), offset, len).flat_map(bytes).collect();
        prop_assert_eq!(covered, expected);
    }
}

#[test]
fn a_refusal_survives_its_code() {
    let refusals: Vec<_> = (0..=u8::MAX).filter_map(Refusal::from_code).collect();
    // Eighteen plain ones, and three that each come with any of seven faults of a key.
    assert_eq!(refusals.len(), 18 + 3 * 7);
    assert_eq!(Refusal::from_code(0), None);
    for refusal in refusals {
        assert_eq!(Refusal::from_code(refusal.code()), Some(refusal));
    }
}

#[test]
fn an_empty_write_needs_no_key() {
    let request = Request { key: 0, va: u64::MAX, ..request(Transport::Rc, Opcode::Write, 0) };
    let mut process = Process { region: None, room: None };
    assert_eq!(admit(&request, &responder(Transport::Rc), &mut process), Ok(Place::Empty));
}
