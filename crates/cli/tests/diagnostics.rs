//! Every tool of infiniband-diags, unmodified, on a fat tree with the built-in subnet manager.
//!
//! Hosts node0001 to node0008 have LIDs 1 to 8, the leaves 9 to 12, and the spines 13 and 14.

mod common;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use common::{Conditions, Sandbox, Stage};
use softverbs_topology::{PortId, Speed, Topology};

const PRELUDE: &str = r#"
    set -eu -o pipefail
    PATH=$(dirname "$0"):$PATH:/usr/sbin
    on() { softverbs run --fabric lab --host "$1" -- "${@:2}"; }
    # With rdma-core's libibmad and libibnetdisc, over our libibumad.
    theirs() { env -u LD_LIBRARY_PATH -u SOFTVERBS_LD_LIBRARY_PATH "$@"; }
"#;

struct Lab<'a> {
    stage: &'a Stage,
    sandbox: Sandbox<'a>,
}

impl Lab<'_> {
    fn run(&self, options: &[&'static str], script: &str) -> String {
        let conditions =
            Conditions { options: options.into(), shared_fabric: true, ..Conditions::default() };
        let (script, binary) = (format!("{PRELUDE}{script}"), self.stage.path("softverbs"));
        let outcome = self
            .sandbox
            .run(&conditions, "bash", &["-c", &script, binary.to_str().unwrap()])
            .unwrap();
        assert!(outcome.status.success(), "{script}\n{outcome}");
        outcome.output
    }

    /// Runs a script on the first host.
    fn sh(&self, script: &str) -> String {
        self.run(&["--fabric", "lab"], script)
    }

    /// Each script must print its text so many times. Runs of dots and of spaces count as one.
    fn expect(&self, cases: &[(&str, &str, usize)]) {
        for (script, text, times) in cases {
            let mut output: Vec<_> = self.sh(script).replace('\t', " ").chars().collect();
            output.dedup_by(|a, b| a == b && ['.', ' '].contains(a));
            let output = String::from_iter(output);
            assert_eq!(output.matches(text).count(), *times, "{script}: {text:?} in\n{output}");
        }
    }
}

fn on_topology(topology: &[u8], test: impl FnOnce(&Lab)) {
    let stage = Stage::new().unwrap();
    let lab = Lab { stage: &stage, sandbox: Sandbox::new(&stage).unwrap() };
    let file = stage.add_file("topology", topology).unwrap();
    lab.run(&[], &format!("softverbs fabric create lab --topology {}", file.display()));
    test(&lab);
}

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn on_fat_tree(test: impl FnOnce(&Lab)) {
    let tree = Command::new(repository("scripts/fat-tree.py")).args(["4", "2"]).output().unwrap();
    on_topology(&tree.stdout, test);
}

#[test]
fn the_local_port() {
    on_fat_tree(|lab| {
        lab.expect(&[
            ("ibstat", "State: Active\n Physical state: LinkUp\n Rate: 100\n Base lid: 1\n", 1),
            ("ibstatus", "rate: 100 Gb/sec (4X EDR)", 1),
            ("on node0007 ibaddr", "GID fe80::200:1:0:71 LID start 0x7 end 0x7", 1),
            ("ibaddr -G 0x0200000100000081", "LID start 0x8", 1),
            ("sminfo", "SMINFO_MASTER", 1),
        ]);
    });
}

#[test]
fn a_port_that_a_rule_takes_down_is_down_for_its_own_host() {
    on_fat_tree(|lab| {
        let views = "ibstat; smpquery -D portinfo 0; cat /sys/class/infiniband/soft0/ports/1/state";
        let down = format!("softverbs fault add port-down; {views}; ! smpquery -t 20 nodeinfo 2");
        lab.expect(&[
            (&down, "LinkState:.Down", 1),
            (views, "PhysLinkState:.Polling", 1),
            (views, "State: Down", 1),
            (views, "1: DOWN", 1),
            (&format!("softverbs fault clear; {views}"), "LinkState:.Active", 1),
            ("smpquery nodedesc 2", "node0002", 1),
            ("softverbs run --fault port-down -- smpquery -D portinfo 0", "LinkState:.Down", 1),
        ]);
    });
}

#[test]
fn a_port_that_a_rule_takes_down_is_down_for_other_hosts() {
    let during = |script: &str| {
        format!(
            "rm -f events
            softverbs run --host node0002 --fault port-down -- stdbuf -oL ibv_asyncwatch >events 2>&1 &
            trap 'kill $!; wait' EXIT
            until grep -q 'async event FD' events; do kill -0 $!; sleep 0.05; done
            {script}"
        )
    };
    on_fat_tree(|lab| {
        let (nodes, path) = ("saquery NR", "saquery --src-to-dst 1:2 || true");
        lab.expect(&[
            (&during("iblinkinfo"), "Down/ Polling", 1),
            (&during("smpquery portinfo 9 2"), "LinkState:.Down", 1),
            (&during(nodes), "NodeRecord dump", 13),
            (&during(path), "PathRecord dump", 0),
            ("iblinkinfo", "Active/ LinkUp", 32),
            (nodes, "NodeRecord dump", 14),
            (path, "PathRecord dump", 1),
        ]);
    });
}

#[test]
fn discovery() {
    on_fat_tree(|lab| {
        lab.expect(&[
            ("ibhosts", "ports 1 \"node000", 8),
            ("ibswitches", "enhanced port 0", 6),
            ("ibnodes", "\n", 14),
            ("ibrouters", "\n", 0),
            ("ibnetdiscover -p", "4x EDR", 32),
            ("iblinkinfo", "25.78125 Gbps Active/ LinkUp", 32),
            ("iblinkinfo -S 0x0200000200000004", "LinkUp", 4),
            ("ibqueryerrors", "32 ports checked, 0 ports have errors", 1),
        ]);
    });
}

#[test]
fn routes() {
    // These two keep their files under /var/cache, which an ordinary user cannot write.
    let perl = |tool: &str| {
        let start =
            r#"$IBswcountlimits::cache_dir = "."; do($0 = "/usr/sbin/" . shift); die $@ if $@"#;
        format!("perl -MIBswcountlimits -e '{start}' {tool}")
    };
    on_fat_tree(|lab| {
        lab.expect(&[
            ("ibroute 9", "14 valid lids dumped", 1),
            ("dump_fts", "14 valid lids dumped", 6),
            ("dump_lfts", "Unicast lids", 6),
            ("dump_mfts", "Multicast mlids", 6),
            ("ibtracert 1 8", "-> switch port", 3),
            ("ibtracert -G 0x0200000100000011 0x0200000100000021", "-> switch port", 1),
            (
                "dump_lfts >routes 2>/dev/null; ibnetdiscover --cache cache >/dev/null
                 check_lft_balance -v -l routes -i cache",
                "Switch Port Usage",
                6,
            ),
            (&perl("ibidsverify -R"), "ERROR", 0),
            (&perl("ibfindnodesusing -R 0x0200000200000001 1"), "\n node0001", 1),
        ]);
    });
}

#[test]
fn attributes() {
    on_fat_tree(|lab| {
        lab.expect(&[
            ("smpdump -D 0,1 0x10", "6c65 6166 3030 3031", 1),
            ("smpquery nodedesc 14", "spine0002", 1),
            ("smpquery -c nodedesc 9 0,3", "spine0001", 1),
            ("smpquery -D nodeinfo 0,1", "NumPorts:.4", 1),
            ("smpquery portinfo 9 3", "LinkSpeedExtActive:.25.78125 Gbps", 1),
            ("smpquery portinfoextended 9 3", "FECModeActive:.0", 1),
            ("smpquery switchinfo 9", "LinearFdbTop:.14", 1),
            ("smpquery pkeys 2", "0: 0xffff 0x0000", 1),
            ("smpquery sl2vl 9 1", "ports: in", 5),
            ("smpquery vlarb 9 1", "WEIGHT", 2),
            ("smpquery guidinfo 2", "0x0200000100000021", 1),
            ("smpquery mlnxextportinfo 9 1", "LinkSpeedActive:.0x00", 1),
        ]);
    });
}

#[test]
fn counters() {
    on_fat_tree(|lab| {
        lab.expect(&[
            // One MAD passes the port each way.
            ("perfquery -R 12 2; smpdump 8 0x10; perfquery 12 2", "PortXmitPkts:.1\n", 1),
            ("perfquery -x 12 2", "PortRcvData:.72\n", 1),
            // Two queries come in by that port: for ClassPortInfo, and for the counters.
            ("perfquery -R -S 9 1; perfquery -S 9 1", "RcvDataSL0:.144\n", 1),
            ("perfquery -c 9 1", "SampleStatus:.0", 1),
            ("perfquery -a 9", "PortSelect:.255", 1),
            ("perfquery -D 9 1; perfquery -E 9 1", "PortSelect:.1", 2),
            ("perfquery -T 9 1", "SyncHeaderErrorCounter:.0", 1),
            ("perfquery --oprcvcounters 12 2", "PortOpRcvPkts:.1\n", 1),
            ("perfquery --vlxmitcounters 9 1", "PortVLXmitWait15:.0", 1),
            (
                "softverbs fabric link lab leaf0004 2 down; ibqueryerrors || true",
                "port 2: [LinkDownedCounter == 1]",
                1,
            ),
        ]);
    });
}

#[test]
fn whole_tables_of_the_administrator() {
    on_fat_tree(|lab| {
        lab.expect(&[
            ("saquery", "NodeRecord dump", 14),
            ("saquery PIR", "PortInfoRecord dump", 38),
            ("saquery LR", "LinkRecord dump", 32),
            ("saquery PR", "PathRecord dump", 14 * 14),
            ("saquery SWIR", "SwitchInfoRecord dump", 6),
            ("saquery LFTR", "LFT Record dump", 6),
            ("saquery -g", "ff12:401b:ffff::ffff:ffff", 1),
            ("saquery --src-to-dst 1:8", "dlid.8", 1),
            ("saquery -l node0008", "8\n", 1),
            ("saquery -O 8; saquery -U 0x0200000100000081", "node0008", 2),
        ]);
    });
}

#[test]
fn a_port_is_disabled_and_enabled() {
    on_fat_tree(|lab| {
        lab.expect(&[
            ("ibportstate 9 3 query", "LinkState:.Active", 2),
            ("ibportstate 9 3 disable >/dev/null; iblinkinfo", "Down/", 2),
            ("ibtracert 1 3", "spine0002", 1),
            ("ibportstate 9 3 enable >/dev/null; iblinkinfo", "Active/ LinkUp", 32),
            ("ibportstate 9 3 reset >/dev/null; iblinkinfo", "Active/ LinkUp", 32),
        ]);
    });
}

#[test]
fn servers_on_another_host() {
    let served = |tool: &str, client: &str| {
        format!(
            "softverbs run --fabric lab --host node0008 -- {tool} -S & trap 'kill $!' EXIT
             until {tool} -t 100 {client} >answer 2>&1 && ! grep -q '100% packet loss' answer; do
                 kill -0 $!
             done
             cat answer"
        )
    };
    on_fat_tree(|lab| {
        lab.expect(&[
            (&served("ibping", "-c 1 8"), "Pong from", 1),
            (&served("ibsysstat", "8 ping"), "sysstat ping succeeded", 1),
        ]);
    });
}

#[test]
fn unsupported_classes_fail_and_change_nothing() {
    on_fat_tree(|lab| {
        lab.expect(&[
            ("! vendstat -t 50 -N 9", "failed", 1),
            ("! ibccquery -t 50 CI 9", "congestion info query failed", 1),
            ("! ibccconfig -t 50 CK 9 0 0 0 0", "config failed", 1),
            ("smpquery switchinfo 9", "LinearFdbTop:.14", 1),
        ]);
    });
}

#[test]
fn rdma_core_s_libraries_find_the_same_and_share_cache_files() {
    let script = r#"
        same() { diff <(eval "$1" | grep -v generated) <(eval "$2" | grep -v generated); }
        ldd /usr/sbin/ibnetdiscover | grep -c libsoftverbs-mad
        ! theirs ldd /usr/sbin/ibnetdiscover | grep libsoftverbs-mad || exit
        # A cache cannot tell FDR10 from QDR.
        ibnetdiscover --cache ours | sed s/FDR10/QDR/ >found
        theirs ibnetdiscover --cache theirs >/dev/null
        for tool in ibnetdiscover 'ibnetdiscover -g' 'ibnetdiscover -p' iblinkinfo \
            'iblinkinfo -D 0,1' 'ibnetdiscover --load-cache ours' 'ibnetdiscover --load-cache theirs'
        do
            same "$tool" "theirs $tool"
        done
        same 'cat found' 'theirs ibnetdiscover --load-cache ours'
        same 'cat found' 'ibnetdiscover --load-cache theirs'
        ibcacheedit --switchguid 0x0200000a00000200:0x77 theirs edited
        theirs ibnetdiscover --load-cache edited | grep -c '^Switch.*S-0000000000000077'
        head -c 300 ours >short
        ! ibnetdiscover --load-cache short || exit
    "#;
    let topology = fs::read(repository("crates/topology/tests/files/modern.topo")).unwrap();
    on_topology(&topology, |lab| {
        let output = lab.sh(script);
        assert!(output.starts_with("1\n1\n") && output.contains("cut short"), "{output}");

        lab.stage.add_folder("ibnetdisc", &["-libnetdisc", "-libmad"]).unwrap();
        let walk = lab.sh("ibnetdisc");
        assert_eq!(walk, lab.sh("theirs ibnetdisc"));
        assert!(walk.contains("0,1,144,1: 200000b00000020 2\n"), "{walk}");
    });
}

#[test]
fn the_default_fabric_answers_too() {
    on_fat_tree(|lab| {
        let output =
            lab.run(&[], "ibswitches; ibhosts; saquery | grep -c NodeRecord; perfquery -x");
        assert!(output.starts_with("Switch") && output.contains("\n2\n# Port ext"), "{output}");
    });
}

#[test]
fn the_picture_shows_a_pulled_cable() {
    on_fat_tree(|lab| {
        let svg = lab.sh("softverbs fabric link lab leaf0002 3 down
                          softverbs fabric draw lab -o lab.svg; cat lab.svg");
        assert!(svg.contains("lab: 8 hosts, 6 switches, 16 links (1 down)"), "{svg}");
        assert!(svg.contains("down: leaf0002 port 3 – spine0001 port 2"), "{svg}");
    });
}

/// Each cable with all that is known of its ends. LIDs count where `original` gave them.
fn facts(topology: &Topology, original: &Topology) -> BTreeSet<String> {
    let ports = original.nodes.iter().flat_map(|node| &node.ports);
    let with_lid: BTreeSet<_> = ports.filter(|port| port.lid != 0).map(|port| port.guid).collect();
    let end = |id: PortId| {
        let node = &topology[id.node];
        let port = node.ports[if node.is_switch() { 0 } else { id.number.into() }];
        let lid = with_lid.contains(&port.guid).then_some((port.lid, port.lmc));
        let identity = (node.kind, node.guid, node.system_guid, node.vendor_id, node.device_id);
        format!(
            "{identity:x?} {:?} {}/{} {:x} {lid:?}",
            node.description,
            id.number,
            node.port_count(),
            port.guid
        )
    };
    let cable = |(near, link): (PortId, softverbs_topology::Link)| {
        // Older releases of ibnetdiscover take XDR for NDR.
        let ends = BTreeSet::from([end(near), end(link.peer)]);
        format!("{ends:?} {}{}", link.width, link.speed.min(Speed::Ndr))
    };
    topology.cables().map(cable).collect()
}

/// `SOFTVERBS_TEST_TOPOLOGIES` may list more files, as `PATH` lists directories.
#[test]
fn every_topology_comes_back_from_ibnetdiscover() {
    let ours = fs::read_dir(repository("crates/topology/tests/files")).unwrap();
    let more = env::var_os("SOFTVERBS_TEST_TOPOLOGIES");
    for path in
        ours.map(|entry| entry.unwrap().path()).chain(more.iter().flat_map(env::split_paths))
    {
        let file = fs::read(&path).unwrap();
        let loaded = softverbs_topology::parse("original", &file).unwrap();
        let original = loaded.topology;
        // As text, since opareport's XML would make a fabric that ibnetdiscover cannot read.
        let file = if loaded.is_omni_path { original.to_string().into_bytes() } else { file };
        on_topology(&file, |lab| {
            for tool in ["ibnetdiscover", "ibnetdiscover -g -f -s"] {
                let found = softverbs_topology::parse("found", lab.sh(tool).as_bytes()).unwrap();
                let (found, wanted) =
                    (facts(&found.topology, &original), facts(&original, &original));
                let difference: Vec<_> = found.symmetric_difference(&wanted).take(6).collect();
                assert!(difference.is_empty(), "{path:?}: {difference:#?}");
            }
        });
    }
}
