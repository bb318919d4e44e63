//! Each way of pasting a file gives the same adapters; each fault, its line and cause.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softverbs_devinfo::{Cause, MAX_BYTES, Machine, Problem, read};
use softverbs_proto::address::{LinkLayer, Mtu};
use softverbs_proto::profile::{Driver, Features, Hardware, Limits, Profile};

const SAMPLE: &str = include_str!("files/two-adapters.txt");

fn load(text: &str) -> Machine {
    read(text.as_bytes()).unwrap()
}

fn first_port(text: &str) -> Profile {
    load(text).to_hardware().profiles()[0]
}

fn named(name: &str) -> &'static Profile {
    name.parse::<Hardware>().unwrap().profile(0).unwrap()
}

fn notes(text: &str) -> Vec<String> {
    load(text).notes.iter().map(ToString::to_string).collect()
}

fn refusal(text: &str) -> String {
    let Problem { line, cause } = read(text.as_bytes()).unwrap_err();
    format!("{line}: {cause}")
}

fn each_line(change: impl Fn(&str) -> String) -> String {
    SAMPLE.lines().map(|line| change(line) + "\n").collect()
}

#[test]
fn the_files_values_go_on_top_of_the_drivers_profile() {
    let (machine, mlx5) = (load(SAMPLE), named("mlx5"));
    let device = &machine.devices[0];
    assert_eq!(
        [&device.name, &device.firmware, &device.board_id, &device.hca_type],
        ["rocep7s0f0", "22.40.1000", "LAB_0000000001", "MT4125"]
    );
    let profile = first_port(SAMPLE);
    let expected = Limits {
        max_qp: 65536,
        max_qp_wr: 8192,
        max_recv_wr: 8192,
        max_sge: 20,
        max_recv_sge: 20,
        max_sge_rd: 12,
        max_cq: 4000,
        max_cqe: 65535,
        max_pd: 500,
        max_qp_rd_atom: 8,
        max_res_rd_atom: 24,
        max_qp_init_rd_atom: 4,
        max_mw: 300,
        max_mcast_grp: 64,
        max_mcast_qp_attach: 10,
        max_ah: 70000,
        max_srq: 200,
        max_srq_wr: 4095,
        max_srq_sge: 7,
        max_num_tags: 63,
        max_dm_size: 65536,
        num_comp_vectors: 12,
        ..mlx5.limits
    };
    assert_eq!(profile.limits, expected);
    assert_eq!(profile.features, mlx5.features - Features::ATOMICS - Features::PACING);
    assert_eq!((profile.driver, profile.errors), (Driver::Mlx5, mlx5.errors));
    assert_eq!((profile.identity.vendor_part_id, profile.identity.pci_device), (4125, 4125));
    let port = profile.port;
    assert_eq!(port.links, [LinkLayer::Ethernet]);
    assert_eq!((port.ethernet_mtu, port.width, port.speed), (Mtu::B2048, 16, 64));
}

#[test]
fn a_device_has_both_its_ports_and_loses_what_the_file_denies() {
    let (ports, mlx4) = (&load(SAMPLE).to_hardware().profiles()[1..], named("mlx4"));
    let summary =
        |Profile { port, .. }: &Profile| (port.number, port.count, port.is_up, port.speed);
    assert_eq!(ports.iter().map(summary).collect::<Vec<_>>(), [(1, 2, true, 8), (2, 2, false, 8)]);
    assert_eq!((ports[0].port.infiniband_gids, ports[0].port.pkeys), (32, 64));
    let denied = Features::SRQ | Features::TIMESTAMPS | Features::CQ_MODERATION;
    assert_eq!(ports[0].features, mlx4.features - denied);
    // The driver reports no number of windows, and the lesser of the two queues' depths.
    assert_eq!((ports[0].limits.max_mw, ports[0].limits.max_recv_wr), (mlx4.limits.max_mw, 16384));
}

#[test]
fn a_gid_table_keeps_its_layout() {
    let layout = |text: &str| {
        let slots = first_port(text).port.gids.iter();
        slots.map(|it| format!("{} {:?} {:?}", it.index, it.kind, it.address)).collect::<Vec<_>>()
    };
    let expected = ["0 RoceV1 LinkLocal", "1 RoceV2 LinkLocal", "4 RoceV1 Ipv4", "5 RoceV2 Ipv4"];
    assert_eq!(layout(SAMPLE), expected);
    let untyped = SAMPLE.replace(", RoCE v1", "").replace(", RoCE v2", "");
    for unclear in [untyped, SAMPLE.replace("::ffff:192.0.2.7", "XXXX")] {
        assert_eq!(layout(&unclear), expected);
        assert!(notes(&unclear)[0].ends_with("is guessed from its index"));
    }
    assert_eq!(layout(&SAMPLE.replace("::ffff:192.0.2.7", "2001:db8::7"))[3], "5 RoceV2 Ipv6");
    let iwarp =
        "hca_id: irdma0\ntransport: iWARP (1)\nport: 1\nlink_layer: Ethernet\ngid_tbl_len: 1\n";
    assert_eq!(layout(iwarp), ["0 RoceV2 LinkLocal", "1 RoceV2 Ipv4"]);
}

#[test]
fn what_cannot_be_provided_is_listed_once() {
    let first = &SAMPLE[..SAMPLE.find("hca_id:\tibp3s0").unwrap()];
    let expected = [
        "rocep7s0f0, rocep7s0f1: lowered to softverbs' limits: max_qp 65536, max_mr 524288",
        "rocep7s0f0, rocep7s0f1: not provided, and so not advertised: AUTO_PATH_MIG, \
         MEM_MGT_EXTENSIONS, TSO",
        "ibp3s0: port 2 is not active, and is down here",
    ];
    assert_eq!(notes(&format!("{SAMPLE}{}", first.replace("s0f0", "s0f1"))), expected);
}

#[test]
fn it_reads_as_people_paste_it() {
    let ibstat = "root@n1:~# ibstat\nCA 'mlx4_0'\n\tPort 1:\n\t\tState: Active\n";
    let brief = "hca_id: rocep7s0f0\n fw_ver: 22.40.1000\n port: 1\n state: PORT_ACTIVE (4)\n";
    let forms = [
        format!(
            "Output from node 7: note that max_qp: is low\n[me@n7 ~]$ ibv_devinfo -v\n{SAMPLE}$ "
        ),
        format!("{SAMPLE}{ibstat}"),
        format!("```console\n{SAMPLE}```\nIs the max_sge: too small?"),
        format!("{brief}$ ibv_devinfo -v\n{SAMPLE}"),
        format!("\u{feff}{SAMPLE}"),
        SAMPLE.trim_end().into(),
        SAMPLE.replace('\t', "        "),
        SAMPLE.replace(['\t', ' '], "\u{a0}"),
        SAMPLE.replace('\t', ""),
        SAMPLE.replace('\n', "\r\n"),
        SAMPLE.replace('\n', "\r"),
        SAMPLE.replace('\n', "\n\n"),
        SAMPLE.replace('_', "\\_"),
        SAMPLE.replace("]:\t\t", "]:\n"),
        SAMPLE
            .replace("0200:00ff:fe12:3400", "xxxx:xxxx:xxxx:xxxx")
            .replace("192.0.2.7", "x.x.x.x"),
        SAMPLE.replace("node_guid:\t\t\t0200:00ff:fe12:3400", "node_guid: <hidden>"),
        SAMPLE.replace("max_qp:", "MAX_QP :").replace("Ethernet", "ETHERNET").replace("0x", "0X"),
        SAMPLE.replace("link_layer:\t\tInfiniBand", "link_layer: IB").replace(" (5)", ""),
        SAMPLE.replace("RoCE v1", "IB/RoCE v1"),
        SAMPLE.replace(
            "\tmax_sge_rd",
            "\tdevice_cap_exp_flags: 0x5\n\tlog atomic (mask) 0x8\n\tmax_sge_rd",
        ),
        SAMPLE.replace("PORT_ACTIVE", "\x1b[01;31m\x1b[KPORT_ACTIVE\x1b[m"),
        SAMPLE.split_whitespace().collect::<Vec<_>>().join(" "),
        each_line(|line| format!("> > {line}")),
        each_line(|line| format!("# {line}")),
        each_line(|line| format!("`{line}`  ")),
        each_line(|line| format!("node07: {line}")),
        each_line(|line| format!("2026-03-01T10:00:07Z {line}")),
    ];
    let expected = load(SAMPLE);
    for (index, form) in forms.iter().enumerate() {
        assert_eq!(read(form.as_bytes()).as_ref(), Ok(&expected), "form {index}");
    }
    let utf16: Vec<_> =
        format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(&utf16), Ok(expected));
}

#[test]
fn a_driver_is_found_by_its_numbers_and_then_by_the_name() {
    for (name, vendor, part, profile) in [
        ("ibp59s0", 0x02c9, 4129, "mlx5"),
        ("bull0", 0x119f, 4123, "mlx5"),
        ("mlx5_0", 0x02c9, 4103, "mlx4"),
        ("ibp1s0", 0x02c9, 25208, "mthca"),
        ("rdmap0s6", 0x1d0f, 0xefa2, "efa"),
        ("rocep1s0f0", 0x14e4, 5847, "bnxt_re"),
        ("iwp1s0", 0x8086, 0x37d0, "irdma"),
        ("rocep2s0", 0x1077, 0x8070, "qedr"),
        ("opap1s0", 0x1175, 9456, "hfi1"),
        ("ibp3s0", 0x1175, 29474, "ipath"),
        ("manae_0", 0, 0, "mana"),
        ("mlx5_bond_0", 0x02c9, 9999, "mlx5"),
        ("cxgb4_0", 0x1425, 0x6401, "soft"),
    ] {
        let text = format!("hca_id: {name}\nvendor_id: {vendor:#x}\nvendor_part_id: {part}\n");
        assert_eq!(first_port(&text).name, profile, "{name}");
    }
    assert!(notes("hca_id: rxe0\n")[0].contains("no profile is for its driver"));
}

#[test]
fn what_is_missing_comes_from_the_profile_and_that_is_said() {
    let cut = &SAMPLE[..SAMPLE.find("8192").unwrap() + 2];
    assert_eq!(first_port(cut).limits.max_qp_wr, named("mlx5").limits.max_qp_wr);
    assert_eq!(notes(cut)[0], "line 14 may be cut short, and is left out");
    assert!(notes(cut)[1].ends_with("is incomplete; the rest is from the profile mlx5"));

    let headless = &SAMPLE[SAMPLE.find("\tmax_qp:").unwrap()..];
    assert_eq!(load(headless).devices.len(), 1);
    assert!(notes(headless)[0].starts_with("the fields from line 1 on follow no"));

    let second_only = "hca_id: mlx4_0\nphys_port_cnt: 2\nport: 2\nlink_layer: Ethernet\n";
    assert_eq!(first_port(second_only).port.links, [LinkLayer::Ethernet]);
    assert_eq!(notes(second_only)[1], "mlx4_0: port 1 is not shown, and is like port 2");
}

#[test]
fn a_fault_has_its_line_and_cause() {
    let other_host = format!("{SAMPLE}{}", SAMPLE.replace("131072", "262144"));
    for (text, expected) in [
        ("", "0: no line starts an adapter"),
        ("CA 'mlx5_0'\n\tCA type: MT4123\n", "0: no line starts an adapter"),
        ("hca_id: ../mlx5_0\n", "1: hca_id must be a word"),
        ("hca_id: a\nmax_qp: lots\n", "2: max_qp must be a whole number, not \"lots\""),
        ("hca_id: a\nmax_qp: 262,144\n", "2: max_qp must be a whole number"),
        ("hca_id: a\nmax_qp: 262 144\n", "2: max_qp must be a whole number"),
        ("hca_id: a\nmax_qp: 99999999999999999999\n", "2: max_qp must be a whole number"),
        ("hca_id: a\n\nmax_cq: 0\n", "3: max_cq is 0"),
        ("hca_id: a\nport: 0\n", "2: port must be from 1 to 254"),
        ("hca_id: a\nactive_mtu: 1024 (3)\n", "2: active_mtu belongs to a port"),
        ("hca_id: a\nport: 1\nactive_mtu: 1500\n", "3: active_mtu must be 256, 512"),
        ("hca_id: a\nport: 1\nactive_mtu: 1024 (5)\n", "3: active_mtu has a name and a code"),
        (&other_host, "max_qp of rocep7s0f0 differs from line 13"),
    ] {
        assert!(refusal(text).contains(expected), "{text:?}: {}", refusal(text));
    }
    let many = |count, ports| -> String {
        (0..count).map(|index| format!("hca_id: mlx5_{index}\nphys_port_cnt: {ports}\n")).collect()
    };
    assert_eq!(load(&many(64, 1)).devices.len(), 64);
    for text in [many(65, 1), many(33, 2)] {
        assert_eq!(read(text.as_bytes()).unwrap_err().cause, Cause::TooManyPorts);
    }
    assert_eq!(read(&vec![b':'; MAX_BYTES + 1]).unwrap_err().cause, Cause::TooLong);
}

/// Processes check the text anew, so this also shows every figure to be within softverbs' limits.
fn survives_the_environment(machine: &Machine) -> bool {
    let hardware = machine.to_hardware();
    hardware.to_string().parse() == Ok(hardware)
}

#[test]
fn processes_are_given_the_same_hardware() {
    assert!(survives_the_environment(&load(SAMPLE)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_or_cut_file_is_refused_or_usable(
        edits in prop::collection::vec(any::<(prop::sample::Index, prop::sample::Index)>(), 0..12),
        end in any::<prop::sample::Index>(),
    ) {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        for (to, from) in edits {
            *to.get_mut(&mut bytes) = *from.get(SAMPLE.as_bytes());
        }
        if let Ok(machine) = read(&bytes[..=end.index(bytes.len())]) {
            prop_assert!(survives_the_environment(&machine));
        }
    }

    #[test]
    fn any_number_in_any_field_is_refused_or_usable(
        line in any::<prop::sample::Index>(),
        number in prop_oneof![0..300u64, any::<u32>().prop_map(u64::from), any::<u64>()],
    ) {
        let mut lines: Vec<_> = SAMPLE.lines().map(String::from).collect();
        let line = line.get_mut(&mut lines);
        *line = format!("{}: {number}", line.split(':').next().unwrap());
        if let Ok(machine) = read(lines.join("\n").as_bytes()) {
            prop_assert!(survives_the_environment(&machine));
        }
    }
}
