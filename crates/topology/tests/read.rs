//! Each spelling of a topology gives the right nodes and cables; each fault, its place and cause.

use std::fmt::Write;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softverbs_topology::{Cause, Loaded, MAX_BYTES, Problem, Topology, parse, read};

const MODERN: &str = include_str!("files/modern.topo");
const EARLY: &str = include_str!("files/early.topo");
const LISTING: &str = include_str!("files/listing.ports");
const BY_HAND: &str = include_str!("files/by-hand.net");
const REPORT: &str = include_str!("files/report.xml");
const SAMPLES: [&str; 5] = [MODERN, EARLY, LISTING, BY_HAND, REPORT];

fn load(text: &str) -> Loaded {
    parse("t", text.as_bytes()).unwrap()
}

/// A line for each node, with GUID/LID/LMC of each end port, then a line for each cable.
fn summary(topology: &Topology) -> Vec<String> {
    let nodes = topology.nodes.iter().map(|node| {
        let ends = if node.is_switch() { &node.ports[..1] } else { &node.ports[1..] };
        let (kind, count) = (node.kind, node.port_count());
        let mut line = format!("{kind:?} {count} {:x} '{}'", node.guid, node.description);
        for port in ends {
            write!(line, " {:x}/{}/{}", port.guid, port.lid, port.lmc).unwrap();
        }
        line
    });
    let cables = topology.cables().map(|(near, link)| {
        let (far, width, speed) = (link.peer, link.width, link.speed);
        format!("{}.{} {}.{} {width}{speed}", near.node.0, near.number, far.node.0, far.number)
    });
    nodes.chain(cables).collect()
}

fn read_among(files: &[(&str, &str)]) -> Result<Loaded, Problem> {
    read(Path::new(files[0].0), |path| {
        let found = files.iter().find(|(name, _)| Path::new(name) == path);
        found.map(|(_, text)| text.as_bytes()).ok_or(ErrorKind::NotFound.into())
    })
}

#[test]
fn ibnetdiscover_output() {
    let Loaded { topology, warnings, .. } = load(MODERN);
    let expected = [
        "Switch 145 200000a00000100 'MF0;core:Q3400/U1 # rows=12' 200000a00000100/1/0",
        "Switch 41 200000a00000200 'edge  \"west\"' 200000a00000201/2/0",
        "Ca 1 200000b00000010 'gpu01 mlx5_0' 200000b00000010/8/0",
        "Ca 2 200000b00000020 'store lid 9 1xSDR' 200000b00000021/16/2 200000b00000022/12/2",
        "Router 1 200000c00000010 'gateway' 200000c00000011/0/0",
        "0.1 2.1 4xNDR",
        "0.2 0.3 8xHDR",
        "0.144 1.41 2xXDR",
        "1.1 3.2 1xFDR10",
        "1.2 4.1 12xQDR",
        "1.3 3.1 4xDDR",
    ];
    assert_eq!(summary(&topology), expected);
    let identity = |index: usize| {
        let node = &topology.nodes[index];
        (node.vendor_id, node.device_id, node.system_guid, node.enhanced_port0)
    };
    assert_eq!(identity(0), (0x2c9, 0xd2f2, 0x200000a00000000, true));
    assert_eq!(identity(1), (0x2c9, 0xc738, 0x200000a00000200, false));

    let warnings: Vec<_> = warnings.iter().map(Problem::to_string).collect();
    assert!(warnings[0].starts_with("t:1: skipped \"src/query_smp.c"), "{warnings:?}");
    let rest = [
        "t:22: \"H-0200000a00000108\" has no record; the link to it is left out",
        "t:44: the two ends of this cable disagree; it runs at 1xFDR10",
    ];
    assert_eq!(warnings[1..], rest);
}

#[test]
fn early_ibnetdiscover_output() {
    let expected = [
        "Switch 8 200000a00000100 'Eight-port switch' 200000a00000100/3/0",
        "Ca 2 200000b00000010 'An early adapter' 200000b00000011/4/1 200000b00000012/0/0",
        "0.2 1.1 4xSDR",
    ];
    assert_eq!(summary(&load(EARLY).topology), expected);
}

#[test]
fn port_listing() {
    let expected = [
        "Switch 8 200000a00000100 'rack #1 - top' 200000a00000100/1/0",
        "Ca 1 200000b00000031 'twin b' 200000b00000031/7/0",
        "Ca 1 200000b0000002f 'twin a' 200000b00000030/6/0",
        "Ca 2 200000b00000010 'o'neil HCA-1' 200000b00000011/4/0 200000b00000012/5/0",
        "0.1 3.1 4xFDR10",
        "0.2 3.2 1xDDR",
        "0.3 2.1 4xEDR",
        "0.4 1.1 4xEDR",
    ];
    assert_eq!(summary(&load(LISTING).topology), expected);
}

#[test]
fn ibsim_network_file() {
    let Loaded { topology, warnings, .. } = load(BY_HAND);
    let expected = [
        "Switch 8 200000 'top' 200000/0/0",
        "Ca 1 100000 'alpha' 100001/0/0",
        "Ca 2 500 'beta' 501/0/0 502/0/0",
        "Ca 1 503 'gamma' 504/0/0",
        "Switch 4 900 'rack#leaf' 900/0/0",
        "Ca 1 505 'rack#node' 506/20/1",
        "0.1 1.1 1xDDR",
        "0.2 2.1 4xEDR",
        "0.4 4.4 12xSDR",
        "0.8 3.1 4xSDR",
        "4.1 5.1 4xQDR",
    ];
    assert_eq!(summary(&topology), expected);
    assert_eq!(warnings, []);
}

#[test]
fn opareport_output() {
    let Loaded { topology, is_omni_path, warnings } = load(REPORT);
    let expected = [
        "Ca 1 200000b00000010 'alpha hfi1_0' 200000b00000010/16/1",
        "Ca 1 200000b00000020 'R&D <\"2\">' 200000b00000020/0/0",
        "Switch 48 200000a00000100 'edge' 200000a00000100/1/0",
        "0.1 2.7 4xEDR",
        "1.1 2.48 2xEDR",
    ];
    assert_eq!(summary(&topology), expected);
    assert_eq!((is_omni_path, warnings), (true, vec![]));
    assert!(!load("Ca 1 \"a\" # \"<b><Report>\"").is_omni_path);

    let with_progress = format!("$ opareport 2>&1\nGetting Nodes...\r{REPORT}user@head:~> ");
    let on_one_line = REPORT.replace('\n', "");
    let padded = REPORT.replace("<NodeDesc>", "<NodeDesc>\n  <!-- name --> ");
    for variant in [with_progress, on_one_line, padded, REPORT.replace("Node", "NODE")] {
        assert_eq!(load(&variant).topology, topology);
    }
}

/// Writes `{Name text}` out as an element, and `|` as a line end.
fn xml(short: &str) -> String {
    let (mut text, mut open) = (String::new(), Vec::new());
    for piece in short.replace('|', "\n").split_inclusive(['{', '}']) {
        let mut content = piece.trim_end_matches(['{', '}']);
        if text.ends_with('<') {
            let name;
            (name, content) = content.split_once(' ').unwrap();
            write!(text, "{name}>").unwrap();
            open.push(name.to_owned());
        }
        text += content;
        match piece.chars().last() {
            Some('{') => text += "<",
            Some('}') => write!(text, "</{}>", open.pop().unwrap()).unwrap(),
            _ => {}
        }
    }
    text
}

#[test]
fn xml_written_by_hand_names_nodes_in_any_way() {
    let Loaded { topology, warnings, .. } = load(&xml("{Topology \
        {Nodes {FIs {Node {NodeDesc a}} {Node {NodeDesc b}{Port {PortGUID 0xb}}} {Nod {NodeDesc c}}}
            {Switches {Node {NodeDesc s}{NodeGUID 0X50}}}}
        {LinkSumary {Link }}{ExtLinkSummary {Link {Port {NodeDesc a}{NodeGUID A0}} {Port {NodeDesc s}{PortNum 60}}}
            {Link {Rate 75 Gb/s}{Port {NodeGUID 0x50}{PortNum 2}} {Port {PortGUID 0xB}}}
            {Link {Rate 12.5G}{Port {NodeDesc c}{NodeType fi}} {Port {NodeDesc s}{PortNum 3}}}
            {Link {Port {NodeDesc d}{NodeGUID }} {Port {NodeDesc s}{PortNum 4}}}}}"));
    let expected = [
        "Ca 1 a0 'a' a0/0/0",
        "Ca 1 200000000000001 'b' b/0/0",
        "Switch 60 50 's' 50/0/0",
        "Ca 1 200000000000002 'c' 200000000000003/0/0",
        "0.1 2.60 4xEDR",
        "1.1 2.2 2xEDR",
        "2.3 3.1 1xFDR",
    ];
    assert_eq!(summary(&topology), expected);
    let expected = [
        "t:1: skipped \"<Nod>\", which is not part of a topology",
        "t:3: skipped \"<LinkSumary>\", which is not part of a topology",
        "t:4: a link of 75g has three lanes; it runs on two",
        "t:5: \"c\" is not among the file's nodes; it is added",
        "t:6: \"d\" has no record; the link to it is left out",
    ];
    assert_eq!(warnings.iter().map(Problem::to_string).collect::<Vec<_>>(), expected);
}

#[test]
fn bad_xml_has_a_place_and_a_cause() {
    let node = |parts| format!("title|{{Report {{Nodes {{FIs {{Node {parts}}}}}}}}}");
    let link = |parts| {
        let nodes = "{Switches {Node {NodeGUID 1}{NodeDesc s}} {Node {NodeGUID 2}{NodeDesc s}}}";
        let end = "{Port {NodeGUID 1}{PortNum 1}}";
        format!("{{Report {{Nodes {nodes}}}|{{LinkSummary {{Link {end}{parts}}}}}}}")
    };
    let cases = [
        (
            "<Report><Nodes>".into(),
            "t: the XML ends before its root element does; the file was cut",
        ),
        (node("|<a></b>"), "t:3: malformed XML: expected 'a' tag, not 'b' at 3:4"),
        (node("{NodeDesc &x;}"), "t:2: malformed XML: unknown entity reference 'x'"),
        (node("|{NodeGUID 1.2E+17}"), "t:3: expected a GUID, found \"1.2E+17\""),
        (node("{NodeDesc a}|{NodeDesc b}"), "t:3: \"NodeDesc\" is given twice"),
        (node(""), "t:2: expected a NodeGUID, a NodeDesc or a PortGUID, found none"),
        (
            node("{NodeDesc a}{NodeType \u{9b}2J}"),
            "t:2: expected the node type FI or SW, found \"2J\"",
        ),
        (link(""), "t:2: expected two ports in a link, found 1"),
        (link("{Rate 400g}"), "t:2: expected a rate of 12.5g, 25g, 37.5g, 50g, 75g or 100g, found"),
        (link("{Port {NodeDesc s}}"), "t:2: several nodes have the description \"s\"; name this"),
        (link("{Port {NodeGUID 2}}"), "t:2: expected a switch's PortNum, found none"),
        (link("{Port {NodeGUID 2}{PortNum 255}}"), "t:2: expected a port number, found 255"),
        (link("{Port {NodeGUID 2}{PortNum 0}}"), "t:2: \"0x0000000000000002\" has ports 1 to 48,"),
    ];
    for (text, expected) in cases {
        let error = parse("t", xml(&text).as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
    let deep = format!("<Report>{}{}</Report>", "<a>".repeat(100_000), "</a>".repeat(100_000));
    assert_eq!(parse("t", deep.as_bytes()).unwrap_err().cause, Cause::Empty);
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    for sample in SAMPLES {
        let utf16 = format!("\u{feff}{sample}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let noisy = "\n[root@head ~]# ibnetdiscover\nibwarn: [812] mad_rpc: failed\n[ 12.5] up\n";
        let variants = [
            sample.replace('\n', "\r\n").into_bytes(),
            sample.replace('\n', "\r").into_bytes(),
            sample.replace('\n', noisy).into_bytes(),
            sample.replace("\n\n", "\n").replace('\n', " \n   ").into_bytes(),
            sample.replace('\t', "    ").trim_end().into(),
            format!("\u{feff}{sample}").into_bytes(),
            utf16,
        ];
        for variant in variants {
            assert_eq!(parse("t", &variant).unwrap().topology, load(sample).topology);
        }
    }
}

#[test]
fn a_topology_reads_back_as_it_was_written() {
    for sample in SAMPLES {
        let original = load(sample).topology;
        let Loaded { topology, warnings, .. } = load(&original.to_string());
        assert_eq!((topology, warnings), (original, vec![]));
    }
}

#[test]
fn contradictions_have_a_place_and_a_cause() {
    assert_eq!(parse("t", b"hello").unwrap_err().cause, Cause::Empty);
    let cases = [
        ("[1] 'a'[1]", "t:1: a port line comes before any Switch, Ca or Rt record"),
        ("Switch 300 'a'", "t:1: a node has 1 to 254 ports, not 300"),
        ("Switch 'a'", r#"t:1: expected the number of ports, found "\"a\"""#),
        ("Ca 1 'a'|[1] b[1]", "t:2: expected a name in double quotes, found 'b[1]'"),
        ("Ca 1 'a'|[1] 'b'[1", "t:2: expected `]`, found the end of the line"),
        ("Ca 1 'a'|[1] 'b' w=40", "t:2: expected a width from 1 to 31, found '40'"),
        ("caguid=0xfg", "t:1: expected a GUID, found '0xfg'"),
        ("Ca 1 'a'|Ca 1 'a'", "t:2: 'a' was already defined at t:1"),
        ("Ca 1 'a'|[2] 'b'[1]", "t:2: 'a' has ports 1 to 1, and no port 2"),
        ("Ca 1 'a'|[1] 'b'[3]|Ca 2 'b'", "t:2: 'b' has ports 1 to 2, and no port 3"),
        ("Ca 1 'a'|[1] 'a'[1]", "t:2: 'a'[1] is cabled to itself"),
        ("Ca 2 'a'|[1] 'b'|[2] 'b'|Ca 1 'b'", "t:3: 'b' has no free port"),
        (
            "Ca 2 'a'|[1] 'b'[1]|Ca 1 'b'|[1] 'a'[2]",
            "t:4: 'b'[1] is already cabled to 'a'[1] at t:2",
        ),
        (
            "Ca 1 'a'|[1] 'b'[1](7)|Ca 1 'b'|[1](8) 'a'[1]",
            "t:2: 'b'[1] has GUID 0x7 here, but 0x8 at t:4",
        ),
        ("caguid=5|Ca 1 'a'|caguid=5|Ca 1 'b'", "t:4: GUID 0x5 is also that of 'a' at t:2"),
        (
            "Ca 1 'a'|[1] 'b'[1] # lid 4 lmc 1|Switch 1 'b' # lid 5",
            "t:3: LID 5 is also that of 'a'[1] at t:2; write `lid 0` to have one assigned",
        ),
        ("Ca 1 '\x1b[2J'|Ca 1 '\x1b[2J'", r"t:2: '\u{1b}[2J' was already defined at t:1"),
    ];
    for (text, expected) in cases {
        let text = text.replace('|', "\n").replace('\'', "\"");
        let error = parse("t", text.as_bytes()).unwrap_err();
        assert_eq!(error.to_string(), expected.replace('\'', "\""));
    }
}

#[test]
fn a_file_can_be_included_once_for_each_module() {
    let main = "module=\"a\"\ninclude \"pod\"\nmodule=\"b\"\ninclude pod\n[2] \"a@up\"";
    let files = [("nets/main", main), ("nets/pod", "Switch 2 \"s\"\n@[1] \"up\"")];
    let expected =
        ["Switch 2 200000 'a#s' 200000/0/0", "Switch 2 200001 'b#s' 200001/0/0", "0.1 1.2 4xSDR"];
    assert_eq!(summary(&read_among(&files).unwrap().topology), expected);
}

#[test]
fn bad_includes_are_refused() {
    let error = |files: &[_]| read_among(files).unwrap_err().to_string();
    let looped = error(&[("a", "include b"), ("b", "\ninclude a")]);
    assert_eq!(looped, "b:2: include loop: \"a\" includes itself");
    assert_eq!(error(&[("a", "include b")]), "a:1: cannot include \"b\": entity not found");

    let under_new_names = read(Path::new("a"), |_| Ok(&b"include x/../a"[..]));
    assert_eq!(under_new_names.unwrap_err().cause, Cause::TooManyIncludes);
    let (a, b) = ("include b\n".repeat(100), "include c\n".repeat(100));
    let multiplying = read_among(&[("a", &a), ("b", &b), ("c", "")]);
    assert_eq!(multiplying.unwrap_err().cause, Cause::TooManyIncludes);
}

#[test]
fn input_past_the_limits_is_refused() {
    let endless = read(Path::new("t"), |_| Ok(io::repeat(b'\n').take(2 * MAX_BYTES)));
    assert_eq!(endless.unwrap_err().cause, Cause::TooLong);

    let nodes: String = (0..60_000).map(|index| format!("Switch 1 \"{index}\"\n")).collect();
    let error = parse("t", nodes.as_bytes()).unwrap_err();
    assert_eq!((error.line, error.cause), (0xc000, Cause::TooManyNodes));

    let warnings = load(&format!("Ca 1 \"a\"\n{}", "noise\n".repeat(1000))).warnings;
    assert_eq!(warnings.last().unwrap().to_string(), "t: 990 more warnings");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_is_refused_or_consistent(
        sample in prop::sample::select(&SAMPLES[..]),
        edits in prop::collection::vec(any::<(prop::sample::Index, prop::sample::Index)>(), 1..6),
    ) {
        let mut bytes = sample.as_bytes().to_vec();
        for (to, from) in edits {
            *to.get_mut(&mut bytes) = *from.get(sample.as_bytes());
        }
        if let Ok(Loaded { topology, .. }) = parse("t", &bytes) {
            prop_assert_eq!(&load(&topology.to_string()).topology, &topology);
            for (id, node) in topology.iter() {
                prop_assert_ne!(node.guid, 0);
                for (number, link) in node.links() {
                    let back = topology[link.peer].link.map(|link| link.peer);
                    prop_assert_eq!(back, Some(id.port(number)));
                }
            }
        }
    }
}
