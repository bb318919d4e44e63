//! A failover test cannot pass because its fault never came, and its author can see why it did not.

mod common;

use std::io;

use common::{rping, session};
use serde_json::{Value, json};

/// `watch` starts a program that keeps its adapter open, with the words before it. `await` repeats a
/// command until that succeeds.
const TOOLS: &str = r#"
    await() { until eval "$1"; do kill -0 $! || exit; sleep 0.05; done; }
    watch() { : >events; "$@" stdbuf -oL ibv_asyncwatch >>events 2>&1 & await 'grep -q FD events'; }
    stop() { kill $!; wait; } 2>/dev/null
"#;

fn check(script: &str, expected: &[&str]) -> io::Result<String> {
    // Any command clears away what killed programs have left, but not the folder for exporters.
    let end = "softverbs fault list >/dev/null; rm -rf $SOFTVERBS_DIR/*.sysfs";
    session::check(&[], &format!("{TOOLS}{script}\n{end}"), expected)
}

/// The JSON values that the script writes to `out.json`.
fn values(script: &str) -> io::Result<Vec<Value>> {
    let output = check(&format!("{script}\necho VALUES; cat out.json"), &["VALUES"])?;
    let text = output.rsplit("VALUES").next().unwrap_or_default();
    Ok(serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>()?)
}

#[test]
fn strict_fails_for_a_rule_that_never_fired_and_says_why() -> io::Result<()> {
    let script = format!(
        "cat >pair <<'END'\n{}\nEND
        for rule in error,op=write,nth=100,status=12 error,op=atomic,status=12 drop,rate=0 \
            port-down,after=1h drop,program=rpign delay,op=write,time=1ms; do
            softverbs run --isolate --strict --fault $rule -- sh pair; echo status $?
        done
        softverbs run --fault drop -- true; echo without $?
        softverbs run --strict --fault drop -- sh -c 'exit 7'; echo own $?",
        rping::pair_in_order("-C 12")
    );
    let expected = [
        "never fired: 12 work requests matched in all, but it waits for number 100\n",
        "--strict fails this run",
        "status 1",
        "never fired: no work request matched\n",
        "status 1",
        "matched in all, but its rate chose none",
        "status 1",
        "never fired: the command ended after",
        "status 1",
        "never fired: no process that it names used RDMA\n",
        "status 1",
        "fired 12 times\nstatus 0",
        "without 0",
        "rules that never fired: 1)\nown 7",
    ];
    check(&script, &expected).map(drop)
}

#[test]
fn strict_judges_added_rules_even_if_they_were_removed() -> io::Result<()> {
    let script = "strictly() { softverbs run --isolate --strict -- sh -c \"$1\"; echo status $?; }
        strictly 'softverbs fault add drop'
        strictly 'softverbs fault add port-down; softverbs fault clear; ibv_devinfo'
        strictly 'softverbs fault add port-down; ibv_devinfo; softverbs fault remove 1'
        strictly 'softverbs fault add port-down; cat /sys/class/infiniband/soft0/ports/1/state'
        softverbs fault add drop; softverbs run --strict -- true; echo before $?
        softverbs fault clear";
    let expected = [
        "fault drop never fired: no work request matched\n",
        "status 1",
        "had the device open then; it was removed after",
        "status 1",
        "PORT_DOWN",
        "status 0",
        "1: DOWN\nstatus 0",
        "before 1",
    ];
    check(script, &expected).map(drop)
}

#[test]
fn strict_leaves_alone_the_rules_of_other_runs_and_of_the_past() -> io::Result<()> {
    let script = "watch softverbs run --fault drop --
        softverbs fault add delay,time=1s; softverbs fault clear
        softverbs run --strict -- true; echo status $?; stop";
    assert!(!check(script, &["status 0"])?.contains("never fired"));
    Ok(())
}

#[test]
fn the_outermost_strict_run_judges_those_within_it() -> io::Result<()> {
    let script = format!(
        "cat >tools <<'END'{TOOLS}END
        strictly() {{ softverbs run --isolate --strict -- sh -c \". ./tools; $1\"; echo status $?; }}
        strictly 'softverbs run --fault drop -- true; echo inner $?'
        strictly 'watch softverbs run --fault drop,nth=9 --; kill -9 $!; wait; true'
        strictly 'watch softverbs run --fault port-down --; kill -9 $!; wait; true'
        strictly 'softverbs run --isolate -- softverbs fault add drop,nth=8'
        strictly 'softverbs fault add port-down; softverbs run --strict -- true && ibv_devinfo'"
    );
    let expected = [
        "inner 0",
        "rules that never fired: 1)\nstatus 1",
        "fault drop,nth=9 never fired",
        "status 1",
        "status 0",
        "fault drop,nth=8 never fired",
        "status 1",
        "PORT_DOWN",
        "status 0",
    ];
    check(&script, &expected).map(drop)
}

#[test]
fn explore_tells_of_a_rule_that_never_fired_and_fails_for_it_if_strict() -> io::Result<()> {
    let script = "for strict in '' --strict; do
            softverbs explore --runs 1 $strict --fault drop -- true; echo status $?
        done";
    let expected = [
        "fault drop never fired",
        "status 0",
        "fault drop never fired",
        "Correct the fault rule",
        "status 1",
    ];
    check(script, &expected).map(drop)
}

#[test]
fn explore_does_not_take_a_programs_output_for_a_verdict() -> io::Result<()> {
    let script =
        "softverbs explore --runs 1 -- sh -c 'echo softverbs: fault x never fired: y; false'
        echo status $?";
    check(script, &["--strict names those", "status 1"]).map(drop)
}

#[test]
fn a_rule_for_what_is_not_there_is_refused_or_warned_of() -> io::Result<()> {
    let script = "true & wait $!; softverbs fault add drop,process=$!; echo status $?
        watch
        for target in device=soft1 port=2 device=soft0,port=3 program=rping process=1; do
            softverbs fault add port-down,$target
        done
        softverbs fault add drop,qp=0x1234; softverbs fault clear; echo known
        softverbs fault add port-down,device=SOFT0,port=1,program=ibv_asyncwatch,process=$!; echo $?
        stop; softverbs run --adapter mlx5 --fault drop,device=soft0 --fault port-down,port=2 -- echo ran";
    let expected = [
        "does not exist, so the rule could never fire",
        "status 2",
        "fabric default has no soft1, only soft0;",
        "has no adapter with a port 2;",
        "has no port 3 on soft0",
        "has no program rping;",
        "has no program in process 1 or its children;",
        "has no QP 0x001234",
        "known\n0\n",
        "the rule drop,device=soft0 cannot fire: the run has no soft0, only mlx5_0\n",
        "the rule port-down,port=2 cannot fire",
        "ran",
    ];
    check(script, &expected).map(drop)
}

#[test]
fn the_id_of_a_launcher_or_a_wrapper_means_its_command() -> io::Result<()> {
    let script = "printf '#!/bin/sh\\ntrap \"kill \\$!\" TERM; \"$@\" & wait; wait' >wrap; chmod +x wrap
        watch; bystander=$!; mv events bystander
        for options in '' --strict --isolate --chaos '--capture file' '--fault drop' '--fabric lab' \
            '-- ./wrap' '--isolate -- ./wrap' '--strict -- timeout 200'; do
            watch softverbs run $options
            softverbs fault add port-down,process=$!; await 'grep -q PORT_ERR events'; stop=$!
            softverbs fault clear; kill $stop; wait $stop
        done 2>&1
        watch softverbs run --isolate --; softverbs fault add --fabric default drop,process=$!
        echo status $?; kill $bystander; stop; cat bystander";
    let expected =
        ["is on fabric isolated-", "is on fabric lab, so the rule goes there", "status 2"];
    let output = check(script, &expected)?;
    assert!(!output.contains("PORT_ERR") && !output.contains("has no program"), "{output}");
    Ok(())
}

#[test]
fn a_rule_for_a_program_that_uses_an_adapter_spares_its_children() -> io::Result<()> {
    let script = r#"cat >parent.py <<'END'
import ctypes, os
verbs = ctypes.CDLL("libibverbs.so.1")
verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
verbs.ibv_open_device(ctypes.c_void_p(verbs.ibv_get_device_list(None)[0]))
os.system(f"softverbs fault add port-down,process={os.getpid()}")
os.system("softverbs fault add port-down,program=parent.py; ibv_devinfo; softverbs fault list")
END
        softverbs run --isolate -- python3 parent.py"#;
    check(script, &["PORT_ACTIVE", "fired 1 time\n", "parent.py fired 1 time\n"]).map(drop)
}

#[test]
fn a_program_may_be_a_script() -> io::Result<()> {
    let script = r#"mkdir path; cd path
        printf '#!/usr/bin/env python3\nimport ctypes\n' >srv.py
        echo 'ctypes.CDLL("libibverbs.so.1").ibv_get_device_list(None)' >>srv.py
        printf '#!/bin/sh\nibv_devices; true' >srv.sh; printf '#!/bin/sh\nexec ibv_devices' >exec.sh
        chmod +x *; cd ..
        try() {
            name=$1; shift
            softverbs run --strict --fault fail,call=ibv_get_device_list,program=$name -- "$@" >/dev/null
        }
        try srv.py path/srv.py; try srv.py python3 path/srv.py; try $PWD/path/srv.py python3 -u path/srv.py
        try path/srv.py sh -c 'timeout 200 python3 -X dev ./path/srv.py; true'
        try srv.sh bash path/srv.sh; try srv.sh sh -c 'path/srv.sh; true'
        try exec.sh path/exec.sh; try exec.sh bash -e path/exec.sh
        echo others; try srv.py python3 -c 'import os; os.system("ibv_devices")' srv.py; try sh path/srv.sh"#;
    let output = check(script, &["others", "never fired", "never fired"])?;
    assert_eq!(output.matches("fired 1 time").count(), 8, "{output}");
    Ok(())
}

#[test]
fn the_list_has_ids_and_counts_and_rules_are_removed_by_either() -> io::Result<()> {
    let script = "watch softverbs run --fault fail,call=ibv_alloc_pd --
        softverbs fault add --json fail,call=ibv_get_device_list,nth=2 >out.json
        softverbs fault add port-down,after=1h; softverbs fault add 'Error, status=12'
        softverbs fault add fail,call=ibv_get_device_list; ibv_devices; ibv_devices
        softverbs fault list --json >>out.json
        softverbs fault remove 3 99 || softverbs fault remove 1 || softverbs fault list --json >>out.json
        softverbs fault remove 5 error,status=RETRY_EXC_ERR; softverbs fault list --json >>out.json
        softverbs fault list --unfired --json >>out.json; stop";
    let [added, all, after_refusals, rest, unfired] = &values(script)?[..] else { panic!() };
    let columns = |rules: &Value, keys: &[&str]| -> Value {
        let rules = rules.as_array().into_iter().flatten();
        rules.map(|rule| keys.iter().map(|&key| rule[key].clone()).collect::<Value>()).collect()
    };
    assert_eq!(added["id"], 2);
    let expected = json!([
        [1, "fail,call=ibv_alloc_pd", "run", "active", 0, 0],
        [2, "fail,call=ibv_get_device_list,nth=2", "fabric", "active", 2, 0],
        [3, "port-down,after=1h", "fabric", "pending", 0, 0],
        [4, "Error, status=12", "fabric", "active", 0, 0],
        [5, "fail,call=ibv_get_device_list", "fabric", "active", 2, 2],
    ]);
    for rules in [all, after_refusals] {
        assert_eq!(
            columns(rules, &["id", "rule", "source", "state", "matched", "fired"]),
            expected
        );
    }
    assert!(all[1]["why_unfired"].as_str().is_some_and(|why| why.contains("counts for itself")));
    assert!(all[4]["why_unfired"].is_null());
    assert_eq!(columns(rest, &["id"]), json!([[1], [2], [3]]));
    let expected = json!([[1, "active"], [2, "active"], [3, "pending"], [4, "removed"]]);
    assert_eq!(columns(unfired, &["id", "state"]), expected);
    Ok(())
}

#[test]
fn status_shows_ports_and_rules() -> io::Result<()> {
    let script = "show() { softverbs status | grep -e soft0 -e rule | sed 's/ *infiniband.*//'; }
        softverbs fault add port-down; show; softverbs fault remove port-down; show
        softverbs fault list --unfired; echo status $?
        (eval \"$(softverbs env --fault port-down)\"; show)
        watch; first=$!; watch; softverbs fault add port-down,process=$!; show | sed s/$!/SECOND/
        softverbs fault add device-fatal; show; kill $first; stop";
    let expected = [
        "DOWN\n  fault rule 1: port-down has not fired",
        "ACTIVE\n",
        "end with its last program\nstatus 125",
        "DOWN\n  fault rule -: port-down (from env --fault",
        "DOWN in SECOND\n  fault rule 1: port-down,process=SECOND fired 1 time\n",
        "FAILED\n",
    ];
    check(script, &expected).map(drop)
}

#[test]
fn status_shows_a_request_that_a_rule_holds() -> io::Result<()> {
    let script = format!(
        "cat >pair <<'END'\n{}\nEND
        for rule in delay,op=write,time=1h drop,op=write; do
            setsid softverbs run --fabric lab --fault $rule -- sh pair >/dev/null 2>&1 &
            await 'softverbs status --fabric lab --json 2>/dev/null >one.json && grep -q remaining one.json'
            cat one.json >>out.json; kill -9 -$!; wait
            until softverbs status --fabric lab | grep -q 'does not exist'; do sleep 0.05; done
        done",
        rping::pair("-C 1")
    );
    let [delayed, lost] = &values(&script)?[..] else { panic!() };
    for (status, text) in [(delayed, "is held for another"), (lost, "waits to be sent again")] {
        let processes = status["processes"].as_array().into_iter().flatten();
        let mut qps = processes.flat_map(|process| process["qps"].as_array().into_iter().flatten());
        let qp = qps.find(|qp| qp["held"].is_object()).expect("the script has waited for it");
        assert_eq!(qp["held"]["rule"], status["rules"][0]["rule"]);
        assert!(qp["waiting"].as_str().is_some_and(|it| it.contains(text)), "{qp}");
        assert_eq!(status["adapters"][0]["state"], "ACTIVE");
    }
    Ok(())
}

#[test]
fn a_fabric_that_does_not_exist_is_said_to_be_so() -> io::Result<()> {
    let script = "watch softverbs run --fabric lab --
        for command in status 'status --json' 'fault list' 'fault remove 1' 'fault clear' 'fault add drop'; do
            softverbs $command --fabric lba; echo status $?
        done
        softverbs fault clear --fabric lba; softverbs status --fabric lab --json; stop";
    let said = "softverbs: fabric lba does not exist; these do: lab\n";
    let [goes_on, ends] = [0, 125].map(|status| format!("{said}status {status}"));
    let expected = [
        ["this fabric does not exist", "other fabrics, for --fabric: lab\n", "status 0"],
        [said, "\"exists\": false", "status 0"],
        [&goes_on, &ends, &goes_on],
        [said, "stays until", "\"exists\": true"],
    ]
    .concat();
    check(script, &expected).map(drop)
}

#[test]
fn a_program_in_the_place_of_a_subcommand_is_pointed_to_run() -> io::Result<()> {
    let script = "softverbs ibv_devices; echo status $?; softverbs ./server -n 'a b'
        softverbs --strict -- ibv_devinfo -v; softverbs statsu; softverbs status ibv_devices
        softverbs fault drop,nth=1; softverbs exec -- ./job";
    let expected = [
        "softverbs run -- ibv_devices\nstatus 2",
        "softverbs run -- ./server -n 'a b'\n",
        "softverbs run --strict -- ibv_devinfo -v\n",
        "a similar subcommand exists: 'status'",
        "softverbs fault add drop,nth=1\n",
        "softverbs run -- ./job\n",
    ];
    assert_eq!(check(script, &expected)?.matches("softverbs run ").count(), 4);
    Ok(())
}
