//! Reading, steering and hashing Ethernet frames, against frames that are built here.

use std::net::{IpAddr, SocketAddr};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softverbs_proto::ethernet::flow::{Contradiction, Pattern, Rule, RuleKind};
use softverbs_proto::ethernet::frame::{Field, Headers, IPV4, IPV6, Layers, TCP, UDP};
use softverbs_proto::ethernet::rss::{HashFields, MAX_TABLE_LEN, Rss};
use softverbs_proto::ethernet::steering::{Flow, FlowTable, Owner};
use softverbs_proto::ids::Qpn;

#[derive(Clone, Debug)]
struct Packet {
    to_mac: [u8; 6],
    vlans: Vec<u16>,
    from: SocketAddr,
    to: SocketAddr,
    protocol: u8,
    /// Of IPv4, in words; or of IPv6, in headers.
    options: u8,
    data: Vec<u8>,
}

fn octets(address: SocketAddr) -> Vec<u8> {
    match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    }
}

impl Packet {
    fn between(from: &str, to: &str, protocol: u8) -> Self {
        let (from, to) = (from.parse().unwrap(), to.parse().unwrap());
        Self { to_mac: [2; 6], vlans: vec![], from, to, protocol, options: 0, data: vec![] }
    }

    fn segment_len(&self) -> usize {
        self.data.len() + if self.protocol == TCP { 20 } else { 8 }
    }

    /// Its checksums are wrong.
    fn frame(&self) -> Vec<u8> {
        let mut frame = [self.to_mac, [4; 6]].concat();
        self.vlans
            .iter()
            .for_each(|&tag| frame.extend([0x8100, tag].map(u16::to_be_bytes).concat()));
        let (options, addresses) =
            (usize::from(self.options), [octets(self.from), octets(self.to)].concat());
        if self.from.is_ipv4() {
            let [high, low] = ((20 + 4 * options + self.segment_len()) as u16).to_be_bytes();
            frame.extend([8, 0, 0x45 + self.options, 0x2c, high, low, 0, 0, 0x40, 0, 64]);
            frame.extend(
                [&[self.protocol, 0xff, 0xff], &addresses[..], &vec![1; 4 * options]].concat(),
            );
        } else {
            let [high, low] = ((8 * options + self.segment_len()) as u16).to_be_bytes();
            let next = |left| if left == 0 { self.protocol } else { 60 };
            frame.extend([0x86, 0xdd, 0x62, 0xc1, 0x23, 0x45, high, low, next(options), 64]);
            frame.extend(addresses);
            (0..options).rev().for_each(|left| frame.extend([next(left), 0, 1, 4, 0, 0, 0, 0]));
        }
        frame.extend([self.from.port(), self.to.port()].map(u16::to_be_bytes).concat());
        frame.resize(frame.len() + self.segment_len() - self.data.len() - 4, 0x11);
        [frame, self.data.clone()].concat()
    }
}

prop_compose! {
    fn packet()(
        to_mac: [u8; 6], vlans in prop::collection::vec(any::<u16>(), 0..3),
        ips: [[u8; 16]; 2], ports: [u16; 2], is_ipv4: bool, is_tcp: bool, options in 0..3u8,
        data in prop::collection::vec(any::<u8>(), 0..200),
    ) -> Packet {
        let ip = |ip @ [a, b, c, d, ..]: [u8; 16]| match is_ipv4 {
            true => IpAddr::from([a, b, c, d]),
            false => IpAddr::from(ip),
        };
        let [from, to] = [0, 1].map(|end| SocketAddr::new(ip(ips[end]), ports[end]));
        Packet { to_mac, vlans, from, to, protocol: if is_tcp { TCP } else { UDP }, options, data }
    }
}

/// RFC 1071, byte by byte: a range with its right checksum adds up to a multiple of 65,535.
fn adds_up(bytes: &[u8]) -> bool {
    let weigh = |(at, &byte): (usize, &u8)| u64::from(byte) << if at % 2 == 0 { 8 } else { 0 };
    bytes.iter().enumerate().map(weigh).sum::<u64>() % 0xffff == 0
}

const SENDER: Owner = Owner { member: 1, context: 1 };

fn flow(qpn: u32, rule: Rule) -> Flow {
    let owner = Owner { member: 2, context: 1 };
    Flow { rule, port: 0, owner, serial: qpn.into(), qpn: Qpn::new(qpn), rss: None }
}

prop_compose! {
    /// With few values, so that rules often tie. Each looks at some bits of the first byte.
    fn any_flow()(
        kind in prop_oneof![4 => Just(0), 1 => 1..4u32], priority in 0..3u16, dont_trap: bool,
        value in 0..4u8, mask in 0..4u8, port in 0..2u16, member in 1..4u32, tag: u32, drops: bool,
    ) -> Flow {
        let (kind, mut pattern) = (RuleKind::from_raw(kind).unwrap(), Pattern::default());
        pattern.require(Field::DestinationMac, &[value], &[mask]).unwrap();
        let rule = Rule { kind, priority, dont_trap, pattern, tag, drops }.effective();
        Flow { port, owner: Owner { member, context: 1 }, ..flow(0, rule) }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_field_is_found(packet in packet()) {
        let fields = Headers::parse(&packet.frame()).fields;
        prop_assert_eq!(fields.get(Field::DestinationMac), packet.to_mac);
        prop_assert_eq!(fields.get(Field::SourceMac), [4; 6]);
        prop_assert_eq!(fields.has(Layers::VLAN), !packet.vlans.is_empty());
        prop_assert_eq!(fields.get(Field::Vlan), packet.vlans.first().unwrap_or(&0).to_be_bytes());
        prop_assert_eq!(fields.ip_type(), Some(if packet.to.is_ipv4() { IPV4 } else { IPV6 }));
        prop_assert_eq!(fields.get(Field::TrafficClass), [0x2c]);
        let label: u32 = if packet.to.is_ipv4() { 0 } else { 0x12345 };
        prop_assert_eq!(fields.get(Field::FlowLabel), label.to_be_bytes());
        prop_assert_eq!(fields.port_protocol(), Some(packet.protocol));
        let ends = format!("from {} to {}", packet.from, packet.to);
        prop_assert!(fields.to_string().ends_with(&ends), "{} lacks {}", fields, ends);
    }

    #[test]
    fn offloaded_checksums_add_up_and_show_damage(packet in packet(), padding in 0..9usize, at: usize) {
        let mut frame = packet.frame();
        let (ip, end) = (14 + 4 * packet.vlans.len(), frame.len());
        let start = end - packet.segment_len();
        frame.resize(end + padding, 0x77);
        let headers = Headers::parse(&frame);
        headers.fill_checksums(&mut frame);
        let [high, low] = (packet.segment_len() as u16).to_be_bytes();
        let pseudo = [octets(packet.from), octets(packet.to), vec![0, packet.protocol, high, low]];
        prop_assert!(adds_up(&[&pseudo.concat(), &frame[start..end]].concat()));
        prop_assert!(packet.to.is_ipv6() || adds_up(&frame[ip..start]));
        prop_assert_eq!(&frame[end - packet.data.len()..end], &packet.data[..]);
        prop_assert_eq!(headers.has_good_checksums(&frame), packet.to.is_ipv4());
        frame[ip + at % (end - ip)] ^= 0x10;
        prop_assert!(!Headers::parse(&frame).has_good_checksums(&frame));
    }

    #[test]
    fn a_damaged_frame_keeps_its_addresses(
        packet in packet(), len in 0..120usize, damage: Vec<(u8, u8)>,
    ) {
        let mut frame = packet.frame();
        frame.resize(len, 0);
        for (at, byte) in damage.into_iter().take(4) {
            frame.get_mut(12 + usize::from(at) % 64).into_iter().for_each(|it| *it = byte);
        }
        let headers = Headers::parse(&frame);
        headers.fill_checksums(&mut frame);
        headers.has_good_checksums(&frame);
        prop_assert_eq!(Headers::parse(&frame).fields, headers.fields);
        let expected = if len < 14 { [0; 6] } else { packet.to_mac };
        prop_assert_eq!(headers.fields.get(Field::DestinationMac), expected);
    }

    #[test]
    fn a_pattern_minds_only_the_bits_of_its_mask(packet in packet(), flipped: u16, mask: u16, cut in 0..16u32) {
        let (mut pattern, mask) = (Pattern::default(), mask >> cut);
        let value = packet.to.port() ^ flipped;
        pattern.require(Field::DestinationPort, &value.to_be_bytes(), &mask.to_be_bytes()).unwrap();
        let fields = Headers::parse(&packet.frame()).fields;
        prop_assert_eq!(pattern.matches(&fields), flipped & mask == 0);
    }

    #[test]
    fn a_flow_takes_a_frame_unless_an_earlier_one_traps_it(
        mut flows in prop::collection::vec(any_flow(), 0..12), first_byte in 0..4u8,
    ) {
        (0..).zip(&mut flows).for_each(|(serial, flow)| flow.serial = serial);
        let fields = Headers::parse(&[first_byte; 14]).fields;
        let hears = |flow: &Flow| flow.owner != SENDER && flow.rule.matches(&fields);
        let takes = |flow: &&Flow| {
            let traps = flows.iter().filter(|it| {
                it.port == flow.port && it.rule.kind == RuleKind::Normal && !it.rule.dont_trap
            });
            let trap = traps.filter(|it| hears(it)).min_by_key(|it| (it.rule.priority, it.serial));
            match (flow.rule.kind, trap.map(|it| it.rule)) {
                (RuleKind::Sniffer, _) => true,
                (_, None) => hears(flow),
                (RuleKind::Normal, Some(trap)) => {
                    let shares = flow.rule.dont_trap || flow.rule.pattern == trap.pattern;
                    hears(flow) && flow.rule.priority <= trap.priority && shares
                }
                _ => false,
            }
        };
        let expected: Vec<_> = flows.iter().filter(takes).map(|flow| flow.serial).collect();
        let table = FlowTable::new(flows.iter().rev().cloned().collect());
        let mut taken: Vec<_> = table.steer(&fields, SENDER).map(|flow| flow.serial).collect();
        taken.sort_unstable();
        prop_assert_eq!(taken, expected);
    }

    #[test]
    fn a_flow_survives_encoding(flow in any_flow(), log in prop::option::of(0..=MAX_TABLE_LEN.ilog2())) {
        let table = |log: u32| (0..1 << log).map(Qpn::new).collect();
        let rss = log.map(|log| Rss::new(&KEY, HashFields::SRC_IPV6, table(log)).unwrap());
        let flow = Flow { rss, ..flow };
        let bytes = flow.encode();
        prop_assert!(bytes.len() <= Flow::MAX_ENCODED_LEN);
        prop_assert_eq!(Flow::decode(&bytes[..100]), None);
        prop_assert_eq!(Flow::decode(&bytes), Some(flow));
    }
}

#[test]
fn a_missing_header_is_not_one_of_zeros() {
    let mut fragment = Packet::between("1.1.1.1:0", "2.2.2.2:0", UDP).frame();
    fragment[20] = 0x20;
    let fields = Headers::parse(&fragment).fields;
    for field in [Field::Vlan, Field::SourcePort] {
        let mut pattern = Pattern::default();
        pattern.require(field, &[0; 2], &[0; 2]).unwrap();
        assert!(pattern.matches(&fields));
        pattern.require(field, &[0; 2], &[!0; 2]).unwrap();
        assert!(!pattern.matches(&fields));
    }
}

#[test]
fn specs_must_agree() {
    let mut pattern = Pattern::default();
    pattern.require(Field::EtherType, &IPV4.to_be_bytes(), &[!0; 2]).unwrap();
    assert_eq!(pattern.require_ip(IPV4), Ok(()));
    assert_eq!(pattern.require_ip(IPV6), Err(Contradiction));
}

/// The key of Microsoft's "Verifying the RSS Hash Calculation".
const KEY: [u8; 40] = *b"\x6d\x5a\x56\xda\x25\x5b\x0e\xc2\x41\x67\x25\x3d\x43\xa3\x8f\xb0\xd0\xca\x2b\xcb\
                         \xae\x7b\x30\xb4\x77\xcb\x2d\xa3\x80\x30\xf2\x0c\x6a\x42\xb7\x3b\xbe\xac\x01\xfa";

#[test]
fn the_hash_is_microsofts() {
    // The source and the destination; then the hash without the ports, and with them.
    let vectors = [
        ("66.9.149.187:2794", "161.142.100.80:1766", 0x323e_8fc2, 0x51cc_c178),
        ("199.92.111.2:14230", "65.69.140.83:4739", 0xd718_262a, 0xc626_b0ea),
        ("24.19.198.95:12898", "12.22.207.184:38024", 0xd2d0_a5de, 0x5c2b_394a),
        ("38.27.205.30:48228", "209.142.163.6:2217", 0x8298_9176, 0xafc7_327f),
        ("153.39.163.191:44251", "202.188.127.2:1303", 0x5d18_09c5, 0x10e8_28a2),
        ("[3ffe:2501:200:1fff::7]:2794", "[3ffe:2501:200:3::1]:1766", 0x2cc1_8cd5, 0x4020_7d3d),
        ("[3ffe:501:8::260:97ff:fe40:efab]:14230", "[ff02::1]:4739", 0x0f0c_461c, 0xdde5_1bbf),
        (
            "[3ffe:1900:4545:3:200:f8ff:fe21:67cf]:44251",
            "[fe80::200:f8ff:fe21:67cf]:38024",
            0x4b61_e985,
            0x02d1_feef,
        ),
    ];
    for (from, to, without_ports, with_ports) in vectors {
        let addresses = match from.starts_with('[') {
            true => HashFields::SRC_IPV6 | HashFields::DST_IPV6,
            false => HashFields::SRC_IPV4 | HashFields::DST_IPV4,
        };
        let all = addresses | HashFields::SRC_PORT_TCP | HashFields::DST_PORT_TCP;
        let rss = |fields| Rss::new(&KEY, fields, (0..128).map(Qpn::new).collect()).unwrap();
        let [tcp, udp] =
            [TCP, UDP].map(|it| Headers::parse(&Packet::between(from, to, it).frame()).fields);
        assert_eq!(rss(addresses).hash(&tcp), without_ports, "{from}");
        assert_eq!(rss(all).hash(&tcp), with_ports, "{from}");
        assert_eq!(rss(all).hash(&udp), without_ports, "{from}");
        assert_eq!(rss(all).queue_for(&tcp), Qpn::new(with_ports % 128));
    }
}
