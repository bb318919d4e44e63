//! Rates, delays and sizes, as people write them and as cables carry them.

use std::time::Duration;

use softverbs_proto::address::{LinkLayer, Mtu};
use softverbs_proto::qp::Transport;
use softverbs_proto::work::Opcode;
use softverbs_timing::{Cable, Framing, Rate, WireBytes, parse_delay};

#[test]
fn rates_are_read_as_people_type_them() {
    let bits = |text: &str| text.parse::<Rate>().unwrap().bits(100_000);
    for text in
        ["25Gb/s", "25Gbps", "25gbps", "25 Gb/sec", "25GBit/s", "25gbit", "25000Mb/s", "25%"]
    {
        assert_eq!(bits(text), 25_000_000_000, "{text}");
    }
    for text in ["3GB/s", "3GBps", " 3 gbytes/s ", "3000MB/s", "0.003TB/s"] {
        assert_eq!(bits(text), 24_000_000_000, "{text}");
    }
    assert_eq!([bits("1MiB/s"), bits("9600b/s"), bits("0.5%")], [8 << 20, 9600, 500_000_000]);
}

#[test]
fn a_rate_that_is_bare_ambiguous_or_out_of_range_is_refused() {
    let unclear =
        ["25", "25G", "25GBPS", "25GB/S", "Gb/s", "", "-1Gb/s", "1,5Gb/s", "1Gb/h", "1Ｇb"];
    for text in unclear {
        assert!(text.parse::<Rate>().unwrap_err().contains("with a unit"), "{text}");
    }
    for text in ["0Gb/s", "999b/s", "101Tb/s", "0%", "101%"] {
        assert!(text.parse::<Rate>().unwrap_err().contains(" from "), "{text}");
    }
}

#[test]
fn a_cable_survives_text_and_words() {
    for text in ["25Gb/s", "8.388608Mb/s", "1kb/s", "0.0001%", "12.5%", "unlimited"] {
        let rate: Rate = text.parse().unwrap();
        assert_eq!(rate.to_string(), text);
        let cable = Cable { rate: Some(rate), delay: Some(Duration::ZERO), since: 7 };
        assert_eq!(Cable::from_words(cable.to_words()), cable);
    }
    assert_eq!(Cable::from_words([0; 3]), Cable::default());
    assert_eq!(Rate::rounded(987_654_321.0).to_string(), "988Mb/s");
}

#[test]
fn a_delay_needs_a_unit() {
    assert_eq!(parse_delay("1.5 MS"), Ok(Duration::from_micros(1500)));
    assert_eq!(parse_delay("0"), Ok(Duration::ZERO));
    assert!(["5", "11s", "-1ms", ""].iter().all(|text| parse_delay(text).is_err()));
}

#[test]
fn the_later_statement_holds_for_what_it_names() {
    let (slow, fast, delay) = (Rate::Share(1), Rate::Share(2), Some(Duration::from_millis(1)));
    let old = Cable { rate: Some(slow), delay, since: 1 };
    let new = Cable { rate: Some(fast), delay: None, since: 2 };
    assert_eq!([old.and(new), new.and(old)], [Cable { delay, ..new }; 2]);
}

const RC: Framing = Framing {
    link: LinkLayer::InfiniBand,
    transport: Transport::Rc,
    mtu: Mtu::B4096,
    has_grh: false,
};

#[test]
fn packets_have_the_specifications_sizes() {
    let bytes = |framing: Framing, opcode, len| {
        let WireBytes { out, back } = framing.bytes(opcode, 0, len);
        [out, back]
    };
    assert_eq!(bytes(RC, Opcode::Send, 0), [26, 30]);
    assert_eq!(bytes(RC, Opcode::WriteWithImm, 8193), [8196 + 3 * 26 + 20, 30]);
    assert_eq!(bytes(RC, Opcode::Read, 2), [42, 34]);
    assert_eq!(bytes(RC, Opcode::FetchAdd, 8), [54, 38]);
    let ud = Framing { transport: Transport::Ud, has_grh: true, ..RC };
    assert_eq!(bytes(ud, Opcode::Send, 100), [174, 0]);
    let roce = Framing { link: LinkLayer::Ethernet, mtu: Mtu::B1024, ..RC };
    assert_eq!(bytes(roce, Opcode::Send, 2048), [2048 + 2 * 82, 86]);
    assert_eq!(
        bytes(Framing { transport: Transport::RawPacket, ..roce }, Opcode::Send, 60),
        [84, 0]
    );
}

#[test]
fn fragments_cost_as_much_as_their_message() {
    let parts = |opcode| [RC.bytes(opcode, 0, 8192), RC.bytes(opcode, 8192, 5001)];
    let ([a, b], [c, d]) = (parts(Opcode::Write), parts(Opcode::Read));
    assert_eq!(a.out + b.out, RC.bytes(Opcode::Write, 0, 13193).out);
    assert_eq!(c.back + d.back, RC.bytes(Opcode::Read, 0, 13193).back);
}
