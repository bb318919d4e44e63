//! `--capture`, as tshark reads it.

mod common;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use common::{Conditions, Sandbox, Stage, rping};

const LINKS: [&str; 2] = ["infiniband", "ethernet"];
/// The severities that tshark gives to comments and to notes, as of a hop limit of 1.
const HARMLESS: [&str; 3] = ["", "1048576", "4194304"];

/// The fields of one packet, by their names less `infiniband.`.
type Packet = BTreeMap<&'static str, String>;

const FIELDS: [&str; 9] = [
    "_ws.col.Info",
    "_ws.malformed",
    "_ws.expert.severity",
    "frame.comment",
    "data.len",
    "infiniband.lrh.slid",
    "infiniband.bth.opcode",
    "infiniband.bth.psn",
    "infiniband.aeth.syndrome",
];

fn run(sandbox: &Sandbox<'_>, options: &[&'static str], script: &str) -> io::Result<String> {
    let conditions = Conditions { options: options.into(), ..Conditions::default() };
    let outcome = sandbox.run(&conditions, "sh", &["-c", script])?;
    assert!(outcome.status.success(), "{outcome}");
    Ok(outcome.output)
}

/// Reads the capture, which must be whole and have nothing that tshark objects to.
fn read(sandbox: &Sandbox<'_>, options: &str) -> io::Result<Vec<Packet>> {
    let fields = FIELDS.join(" -e ");
    let command = format!("tshark -n -r out.pcapng {options} -T fields -e {fields} 2>errors");
    let output = run(sandbox, &[], &format!("{command} || ! cat errors"))?;
    let names = FIELDS.map(|name| name.trim_start_matches("infiniband."));
    let packet = |line: &str| names.into_iter().zip(line.split('\t').map(String::from)).collect();
    let packets: Vec<Packet> = output.lines().map(packet).collect();
    for packet in &packets {
        let is_clean = packet["_ws.malformed"].is_empty()
            && HARMLESS.contains(&&*packet["_ws.expert.severity"]);
        assert!(is_clean && !packet["bth.opcode"].is_empty(), "{packet:?}");
    }
    Ok(packets)
}

fn count(packets: &[Packet], info: &str) -> usize {
    packets.iter().filter(|packet| packet["_ws.col.Info"].contains(info)).count()
}

#[test]
fn a_dash_streams_the_capture_and_the_commands_output_goes_to_standard_error() -> io::Result<()> {
    let stage = Stage::new()?;
    let sandbox = Sandbox::new(&stage)?;
    // The command ends only once the reader has seen a packet, so the stream is live.
    let script = format!(
        "PATH=$PWD/..:$PATH; cat >pair <<'END'\n({})\necho own; until [ -s seen ]; do sleep 0.05; done\nEND
        softverbs run --capture - -- sh pair 2>own | tee out.pcapng | tshark -l -r - >seen 2>errors
        grep own own && grep 'RDMA Write' seen && test -z \"$(find . -name capture)\"",
        rping::pair("-C 3")
    );
    run(&sandbox, &[], &script)?;
    check_three_pings(&read(&sandbox, "")?);
    Ok(())
}

#[test]
fn a_stream_needs_run_and_no_terminal_and_may_lose_its_reader() -> io::Result<()> {
    let script = format!(
        "softverbs env --capture -; softverbs explore --capture - -- true
        script -qec 'softverbs run --capture - -- true' /dev/null; echo status $?
        cat >pair <<'END'\n{}\nEND
        (softverbs run --capture - -- sh pair; echo status $? >&2) | true; ls",
        rping::pair("-C 500")
    );
    let expected = ["only run can", "only run can", "is a terminal", "status 2", "status 0"];
    let output = common::session::check(&[], &script, &expected)?;
    assert!(!output.contains("ends here") && !output.contains("\n-\n"), "{output}");
    Ok(())
}

fn check_three_pings(packets: &[Packet]) {
    let messages = packets.iter().filter_map(|packet| packet["_ws.col.Info"].strip_prefix("CM: "));
    // A loaded machine makes a manager repeat itself or ask for time, and the client come too early.
    let mut seen = BTreeSet::from(["MsgRcptAck", "ConnectReject"]);
    let messages: Vec<_> = messages.filter(|message| seen.insert(message)).collect();
    assert_eq!(messages[..3], ["ConnectRequest", "ConnectReply", "ReadyToUse"], "{packets:#?}");
    assert!(messages.contains(&"DisconnectRequest"), "{messages:?}");
    // Of the fifteen, the last may come after their connection has ended.
    assert!(count(packets, "Acknowledge") >= 12, "{packets:#?}");
    // A send is repeated if the receive for it is late.
    let late = packets.iter().filter(|packet| packet["aeth.syndrome"] == "32").count();
    let operations = ["Send Only", "Read Request", "Read Response Only", "Write Only"];
    assert_eq!(operations.map(|info| count(packets, info)), [12 + late, 3, 3, 3], "{packets:#?}");
}

#[test]
fn rping_shows_its_connection_and_each_operation() -> io::Result<()> {
    let stage = Stage::new()?;
    for link in LINKS {
        let sandbox = Sandbox::new(&stage)?;
        run(&sandbox, &["--link", link, "--capture", "out.pcapng"], &rping::pair("-C 3"))?;
        check_three_pings(&read(&sandbox, "")?);
    }
    Ok(())
}

#[test]
fn one_side_captures_both_directions() -> io::Result<()> {
    let stage = Stage::new()?;
    let sandbox = Sandbox::new(&stage)?;
    let script = format!(
        "../softverbs run --capture out.pcapng -- rping -s -a 127.0.0.1 -C 3 & server=$!
        {}; wait $server",
        rping::client("", "-C 3")
    );
    run(&sandbox, &[], &script)?;
    check_three_pings(&read(&sandbox, "")?);
    Ok(())
}

#[test]
fn every_operation_is_cut_into_the_packets_of_a_link() -> io::Result<()> {
    let stage = Stage::new()?;
    stage.add_cases("capture", &["-libverbs"])?;
    for link in LINKS {
        let sandbox = Sandbox::new(&stage)?;
        let options = ["--link", link, "--capture", "out.pcapng"];
        run(&sandbox, &options, "../capture traffic::every_operation asleep")?;
        // These take short sends for their own.
        let packets =
            read(&sandbox, "--disable-protocol rpcordma --disable-heuristic mellanox_eoib")?;
        let number = |packet: &Packet, name| packet[name].parse::<u32>().unwrap_or(0);
        let with = |opcodes: &'static [u32]| {
            packets.iter().filter(move |packet| opcodes.contains(&number(packet, "bth.opcode")))
        };
        let mut opcodes: Vec<_> = packets.iter().map(|it| number(it, "bth.opcode")).collect();
        opcodes.sort();
        opcodes.dedup();
        let connected = [0, 1, 2, 4, 5, 6, 7, 8, 11];
        let rc = connected.into_iter().chain([10]).chain(12..=20);
        let mut all: Vec<_> = rc.chain(connected.map(|uc| uc + 32)).chain([100, 101]).collect();
        all.sort();
        assert_eq!(opcodes, all);

        // A send, a write and a read of 100 KiB and one byte, which is padded to four.
        for message in [&[0, 1, 2], &[6, 7, 8], &[13, 14, 15]] {
            let psns: Vec<_> = with(message).map(|packet| number(packet, "bth.psn")).collect();
            assert!(psns.windows(2).all(|pair| pair[1] == (pair[0] + 1) % (1 << 24)), "{psns:?}");
            let len: u32 = with(message).map(|packet| number(packet, "data.len")).sum();
            assert_eq!(len, 100 * 1024 + 4, "{message:?}");
        }
        let syndromes = with(&[17]).map(|packet| number(packet, "aeth.syndrome"));
        let naks: Vec<_> = syndromes.filter(|&syndrome| syndrome > 31).map(|it| it >> 5).collect();
        assert_eq!(naks, [1, 1, 1, 3], "three RNR NAKs and one for access");
    }
    Ok(())
}

#[test]
fn packets_have_the_lid_that_their_port_had_then() -> io::Result<()> {
    let stage = Stage::new()?;
    stage.add_cases("capture", &["-libverbs"])?;
    let sandbox = Sandbox::new(&stage)?;
    let script = "PATH=$PATH:/usr/sbin ../capture traffic::a_write_after_a_new_lid local";
    run(&sandbox, &["--devices", "2", "--capture", "out.pcapng"], script)?;
    let packets = read(&sandbox, "")?;
    assert_eq!(packets.iter().map(|it| &it["lrh.slid"]).collect::<Vec<_>>(), ["1", "200"]);
    Ok(())
}

#[test]
fn a_lost_packet_says_so() -> io::Result<()> {
    let stage = Stage::new()?;
    let sandbox = Sandbox::new(&stage)?;
    let options = ["--capture", "out.pcapng", "--fault", "drop,op=write,nth=1"];
    run(&sandbox, &options, &rping::pair("-C 1"))?;
    let packets = read(&sandbox, "")?;
    let writes: Vec<_> = packets.iter().filter(|packet| packet["bth.opcode"] == "10").collect();
    let comments: Vec<_> = writes.iter().map(|packet| &packet["frame.comment"]).collect();
    assert_eq!(comments, ["a fault rule drops it", ""]);
    assert_eq!(writes[0]["bth.psn"], writes[1]["bth.psn"]);
    Ok(())
}

#[test]
fn a_capture_is_whole_after_kill_9() -> io::Result<()> {
    let stage = Stage::new()?;
    let sandbox = Sandbox::new(&stage)?;
    // Their own ids are in the files. The client is killed first, while the server still writes.
    let start = |side| format!("sh -c 'echo $$ >{side}; exec \"$@\"' -");
    let script = format!(
        "{} rping -s -a 127.0.0.1 -S 65000 & server=$!
        {{ {}; }} &
        until [ $(stat -c %s out.pcapng) -gt 1000000 ]; do sleep 0.01; done
        kill -9 $(cat client server); wait",
        start("server"),
        rping::client(&start("client"), "-S 65000")
    );
    run(&sandbox, &["--capture", "out.pcapng"], &script)?;
    assert!(count(&read(&sandbox, "")?, "Write Middle") > 14);
    Ok(())
}

#[test]
fn a_file_that_cannot_be_a_capture_is_refused() -> io::Result<()> {
    let stage = Stage::new()?;
    let sandbox = Sandbox::new(&stage)?;
    let script = "mkfifo pipe; echo kept >old
        for file in pipe no/such; do ../softverbs run --capture $file -- echo started; done
        ../softverbs run --capture old --fault drip -- echo started; cat old";
    let output = run(&sandbox, &[], script)?;
    let expected = ["\"pipe\": it is a pipe", "\"no/such\": No such file", "kept"];
    assert!(
        expected.iter().all(|it| output.contains(it)) && !output.contains("started"),
        "{output}"
    );
    Ok(())
}

#[test]
fn dc_and_srd_have_the_opcodes_that_they_have_on_the_wire() -> io::Result<()> {
    let stage = Stage::new()?;
    for (adapter, transport, service) in [("mlx5", "DC", 0xc0), ("efa", "SRD", 0xe0)] {
        let sandbox = Sandbox::new(&stage)?;
        let options = vec!["--adapter", adapter, "--capture", "out.pcapng"];
        let conditions = Conditions { options, private_network: true, ..Conditions::default() };
        let reads = format!("ib_read_bw -F -c {transport} -x 0 -n 5 -s 64");
        let script = format!(
            "{reads} & until ss -Hltn | grep -q :18515; do sleep 0.05; done; {reads} 127.0.0.1 && wait"
        );
        let outcome = sandbox.run(&conditions, "sh", &["-c", &script])?;
        assert!(outcome.status.success(), "{outcome}");
        let fields = "tshark -n -r out.pcapng -T fields -e infiniband.bth.opcode 2>errors";
        let output = run(&sandbox, &[], fields)?;
        let opcodes: BTreeSet<u8> = output.lines().filter_map(|line| line.parse().ok()).collect();
        // A read's request, and its only response.
        assert_eq!(opcodes, [service | 0x0c, service | 0x10].into(), "{output}");
    }
    Ok(())
}
