//! `--fault`, `--seed` and `softverbs fault`, with Debian's programs.

mod common;

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use common::rping;
use common::session::check;

#[test]
fn a_run_says_how_often_each_rule_fired() -> io::Result<()> {
    let options = [
        ["--fault", "fail,call=ibv_query_port,program=ibv_devinfo,errno=EIO"],
        ["--fault", "Fail, call=ibv_open_device, nth=2"],
        ["--fault", "drop"],
        ["--fault", "port-down,after=1h"],
        ["--fault", "device-fatal,device=soft1"],
    ];
    let expected = [
        "ibv_query_port fails with EIO, by the rule fail,",
        "Failed to query port",
        "softverbs: fault fail,call=ibv_query_port,program=ibv_devinfo,errno=EIO fired 2 times\n",
        "softverbs: fault Fail, call=ibv_open_device, nth=2 never fired: 2 calls matched",
        "softverbs: fault drop never fired: no work request matched\n",
        "softverbs: fault port-down,after=1h never fired: the command ended after",
        "softverbs: fault device-fatal,device=soft1 never fired: the run has no soft1",
    ];
    check(
        options.as_flattened(),
        "ibv_devinfo; softverbs run -- ibv_devinfo; kill -9 $$",
        &expected,
    )?;
    Ok(())
}

#[test]
fn a_wrong_rule_is_refused_before_the_command_starts() -> io::Result<()> {
    let script = "softverbs run --fault fail,call=ibv_reg_mrr -- echo started; echo status $?
        softverbs env --fault drop,rat=1; softverbs fault add prot-down
        softverbs run $(seq -f --fault=drop,nth=%g 65) -- echo started
        SOFTVERBS_FAULTS=drip ibv_devinfo";
    let expected = [
        "unknown call \"ibv_reg_mrr\"; did you mean ibv_reg_mr?",
        "status 2",
        "did you mean rate?",
        "did you mean port-down?",
        "up to 64 fault rules",
        "SOFTVERBS_FAULTS: \"drip\" is not",
    ];
    assert!(!check(&[], script, &expected)?.contains("started"));
    Ok(())
}

#[test]
fn env_passes_rules_on() -> io::Result<()> {
    let script =
        "eval \"$(softverbs env --fault \"drop,program=it's\" --fault port-down)\"; ibv_devinfo";
    check(&[], script, &["PORT_DOWN"]).map(drop)
}

#[test]
fn sysfs_shows_a_port_that_is_down_by_a_relative_path_too() -> io::Result<()> {
    let script = "perfquery >/dev/null; smpquery nodeinfo 1 >/dev/null; softverbs fault add port-down
        port=/sys/class/infiniband/soft0/ports/1; cd $port; cat state; sed -n p phys_state
        for file in $(find . -type f); do test \"$(cat $file)\" = \"$(cat $port/$file)\" || exit; done
        softverbs fault clear; cat state";
    let script = format!("PATH=$PATH:/usr/sbin; {script}");
    check(&["--quiet"], &script, &["1: DOWN", "2: Polling", "4: ACTIVE"]).map(drop)
}

#[test]
fn the_seed_decides() -> io::Result<()> {
    let script = "for seed in 1 1 2; do
            softverbs run --seed $seed --quiet --fault fail,call=ibv_query_gid_type,rate=0.5 \
                --link ethernet --devices 8 -- ibv_devinfo -v 2>&1 | cksum
        done";
    let output = check(&[], script, &[])?;
    let sums: Vec<_> = output.lines().collect();
    assert!(sums[0] == sums[1] && sums[1] != sums[2], "{output}");
    Ok(())
}

#[test]
fn rules_come_and_go_while_a_program_sleeps() -> io::Result<()> {
    let script = "stdbuf -oL ibv_asyncwatch >events 2>&1 & watcher=$!
        await() { until grep -q $1 events; do kill -0 $watcher || exit; sleep 0.05; done; }
        await soft0; softverbs fault add port-down --fabric default; await PORT_ERR
        softverbs run -- ibv_devinfo; softverbs fault --fabric default list
        softverbs fault clear; await PORT_ACTIVE
        softverbs fault add device-fatal,after=10ms; await DEVICE_FATAL
        kill $watcher; wait; softverbs run -- ibv_devinfo";
    let expected = [
        "fabric default has the fault rule port-down",
        "PORT_DOWN",
        "port-down fired 1 time, in 2 processes",
        "PORT_ACTIVE",
    ];
    check(&[], script, &expected).map(drop)
}

#[test]
fn a_rule_waits_for_the_programs_of_an_idle_fabric() -> io::Result<()> {
    let script = "softverbs fault add fail,call=ibv_get_device_list,errno=ENOSYS
        softverbs fault list; ibv_devices; ibv_devices; softverbs fault list
        softverbs fault clear; ibv_devices";
    let failure = "Function not implemented";
    let expected = ["stays until", "has not fired", failure, failure, "fired 2 times", "soft0"];
    check(&[], script, &expected).map(drop)
}

#[test]
fn rping_fails_waits_and_recovers() -> io::Result<()> {
    let script = format!("({}); echo status $?", rping::pair("-V -C 10"));
    let cases: [(_, &[_]); 3] = [
        (
            "fail,call=rdma_resolve_addr,errno=ETIMEDOUT",
            &["rdma_resolve_addr: Connection timed out"],
        ),
        ("delay,op=write,time=5ms", &["status 0", "fired 10 times"]),
        ("drop,op=write,every=5", &["status 0", "fired 2 times"]),
    ];
    cases
        .iter()
        .try_for_each(|(rule, expected)| check(&["--fault", rule], &script, expected).map(drop))?;
    check(&["--fault", "port-down"], "rping -c -a 127.0.0.1", &["RDMA_CM_EVENT_ADDR_ERROR"])
        .map(drop)
}

/// A rule knows a call by the name that its entry point gives.
#[test]
fn rules_can_name_exactly_the_calls_that_are_observed() -> io::Result<()> {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("../abi/src");
    let mut passing = BTreeSet::new();
    let [verbs, cm, efa] = ["verbs", "cm", "efa"].map(|folder| fs::read_dir(sources.join(folder)));
    for file in verbs?.chain(cm?).chain(efa?) {
        let text = fs::read_to_string(file?.path())?;
        let calls = text.split("Call(\"").skip(1).filter_map(|rest| rest.split_once("\")"));
        passing.extend(calls.map(|(name, _)| name.to_owned()));
    }
    let only_when_refused = "ibv_wr_complete ibv_post_srq_ops ibv_memcpy_to_dm ibv_memcpy_from_dm \
        ibv_get_async_event ibv_get_cq_event ibv_poll_cq ibv_req_notify_cq ibv_start_poll \
        ibv_post_wq_recv rdma_ack_cm_event rdma_destroy_event_channel";
    let named =
        [softverbs_fault::CALLS, only_when_refused].into_iter().flat_map(str::split_whitespace);
    let named: BTreeSet<_> = named.map(String::from).collect();
    let differences: Vec<_> = passing.symmetric_difference(&named).collect();
    assert!(differences.is_empty(), "correct softverbs_fault::CALLS for {differences:?}");
    Ok(())
}
