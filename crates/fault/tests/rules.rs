//! The language, as `docs/faults.md` promises it.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softverbs_fault::{Action, Dice, Event, Phase, Process, Rule, Subject, errno_name, script_of};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::Transport::{Rc, Uc, Ud};
use softverbs_proto::work::{Opcode, Status};

fn rule(text: &str) -> Rule {
    text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn struck(text: &str, seed: u64, count: u64) -> Vec<u64> {
    let rule = rule(text);
    (1..=count).filter(|&ordinal| rule.strikes(Dice::new(seed, 0), ordinal)).collect()
}

#[test]
fn the_candidates_of_a_rule_without_a_rate_are_the_matches_that_it_strikes() {
    for nth in ["", ",nth=1", ",nth=6", ",nth=4-13", ",nth=7-"] {
        for every in ["", ",every=1", ",every=3", ",every=20"] {
            let text = format!("drop{nth}{every}");
            let rule = rule(&text);
            let after = |&ordinal: &u64| Some(rule.next_candidate(ordinal));
            let candidates = std::iter::successors(after(&0), after).take_while(|&it| it <= 50);
            assert_eq!(Vec::from_iter(candidates), struck(&text, 0, 50), "{text}");
        }
    }
}

#[test]
fn case_spaces_and_prefixes_do_not_matter() {
    let retry = Action::Error(Status::RetryExceeded);
    for text in [
        "error,op=send,nth=100,status=RETRY_EXC_ERR",
        " Error , OP = IBV_WR_SEND,\tstatus = ibv_wc_retry_exc_err , ",
        "error,status=Retry-Exc-Err",
    ] {
        assert_eq!(rule(text).action, retry);
    }
    assert_eq!(rule("PORT_DOWN").action, Action::PortDown);
    assert_eq!(rule("delay,time=1.5 MS").action, Action::Delay(Duration::from_micros(1500)));
    assert_eq!(
        rule("fail,call=IBV_REG_MR,errno=enomem").action,
        rule("fail,call=ibv_reg_mr").action
    );
    assert!(matches!(rule("fail,call=ibv_*,errno=5").action, Action::Fail { errno: 5, .. }));
    assert_eq!(rule(" drop, rate=1% ").to_string(), "drop, rate=1%");
}

#[test]
fn a_refusal_names_the_word_and_the_nearest_valid_one() {
    for (text, message) in [
        ("fial,call=ibv_reg_mr", r#"unknown action "fial"; did you mean fail?"#),
        ("portdown", r#"unknown action "portdown"; did you mean port-down?"#),
        ("fatal", r#"unknown action "fatal"; did you mean device-fatal?"#),
        ("fail,cal=ibv_reg_mr", r#"unknown key "cal"; did you mean call?"#),
        ("drop,Rat=1", r#"unknown key "Rat"; did you mean rate?"#),
        ("drop,dev=soft0", r#"unknown key "dev"; did you mean device?"#),
        ("fail,call=ibv_reg_mrr", r#"unknown call "ibv_reg_mrr"; did you mean ibv_reg_mr?"#),
        ("fail,call=reg_mr", r#"unknown call "reg_mr"; did you mean ibv_reg_mr?"#),
        ("fail,call=ibv_reg_mr,errno=ENOMEN", r#"unknown errno "ENOMEN"; did you mean ENOMEM?"#),
        ("error,op=sned", r#"unknown operation "sned"; did you mean send?"#),
        ("error,status=RETRY_EXC", r#"unknown status "RETRY_EXC"; did you mean RETRY_EXC_ERR?"#),
        ("error,status=IBV_WC_REM_ACESS_ERR", "did you mean REM_ACCESS_ERR?"),
        ("port-down,nth=1", r#"port-down has no key "nth"; its keys are after, for, device,"#),
        ("drop,rate=1.5", r#"rate is "1.5", which is not a share from 0 to 1"#),
        ("drop,rate=nan", "not a share"),
        ("drop,rate=-0.1", "not a share"),
        ("drop,nth=0", "not a number from 1"),
        ("drop,nth=5-3", "not a number from 1"),
        ("delay,time=5", r#"time is "5", which is not a time with a unit"#),
        ("delay,time=1e30s", "up to 1000h"),
        ("drop,qp=0x1000000", "not a QP number"),
        ("drop,device=soft64", "such as soft0 or mlx5_1"),
        ("drop,device=0", "such as soft0 or mlx5_1"),
        ("fail,call=ibv_reg_mr,errno=0", "its positive number"),
        ("error,status=0", "not a status that a rule can give, such as 12"),
        ("error,status=transport retry counter exceeded", "such as 12 or RETRY_EXC_ERR"),
        ("error,status=3", "not a status that a rule can give"),
        ("fail,call=ibv_wr_complete", "write call=ibv_post_send"),
        ("fail,call=ibv_ack_cq_events", "no way to report a failure"),
        ("fail,call=ibv_poll_*", "did you mean ibv_poll_cq?"),
        ("fail,call=ibv_poll_cq,qp=7", "acts on no QP"),
        ("drop,rate", "rate has no value"),
        ("drop,pid=1,process=2", "process is given twice"),
        ("fail", "fail needs a call"),
        ("delay,op=recv,time=1s", "a receive does not travel"),
        ("error,transport=ud,status=RETRY_EXC_ERR", "local statuses only"),
        ("drop;drop", "cannot contain ';'"),
        ("drop,program=\x1b[2J", r"cannot contain '\u{1b}'"),
        (" ", "the rule is empty"),
        (&"x".repeat(257), "longer than 256 bytes"),
    ] {
        let refusal = text.parse::<Rule>().unwrap_err().to_string();
        assert!(refusal.contains(message), "{text}: {refusal}");
    }
}

#[test]
fn every_errno_has_its_name() {
    macro_rules! named {
        ($($name:ident)+) => { [$((stringify!($name), libc::$name)),+] };
    }
    // The list is in order, so one that is missing would show in all after it.
    for (name, errno) in named!(EPERM ELOOP ENOMSG EBFONT EILSEQ EOPNOTSUPP ESTALE EHWPOISON) {
        assert_eq!(errno_name(errno), name);
        let action = rule(&format!("fail,call=ibv_reg_mr,errno={name}")).action;
        assert!(matches!(action, Action::Fail { errno: found, .. } if found == errno), "{name}");
    }
    assert_eq!(errno_name(41), "errno 41");
}

#[test]
fn a_call_covers_its_variants() {
    let covers = |call: &str, name| {
        rule(&format!("fail,call={call}")).matches(Event::Call(name), Subject::default())
    };
    assert!(covers("ibv_reg_mr_iova2", "ibv_reg_mr") && covers("rdma_*", "rdma_connect"));
    assert!(covers("ibv_create_qp", "ibv_create_qp_ex") && covers("ibv_create_*", "ibv_create_ah"));
    assert!(!covers("ibv_reg_mr", "ibv_dereg_mr") && !covers("ibv_create_qp_ex", "ibv_create_qp"));
    assert!(!covers("ibv_query_gid", "ibv_query_gid_table"));
    assert!(covers("ibv_poll_cq", "ibv_start_poll") && !covers("ibv_start_poll", "ibv_poll_cq"));
    assert!(!covers("ibv_*", "ibv_poll_cq") && !covers("rdma_*", "rdma_get_cm_event"));
}

#[test]
fn a_rule_matches_only_within_its_scope() {
    let subject = Subject {
        device: Some(Adapter::new(1, LinkLayer::InfiniBand).device_name()),
        qpn: Some(Qpn::new(0x1002)),
    };
    let write = |transport| Event::Request(Opcode::WriteWithImm, transport);
    for (text, event, expected) in [
        ("drop", write(Uc), true),
        ("drop", Event::Receive(Some(Rc)), false),
        ("drop,op=RDMA_WRITE,device=soft1,qp=4098,transport=rc", write(Rc), true),
        ("drop,op=send", write(Rc), false),
        ("drop,device=soft0", write(Rc), false),
        ("drop,qpn=0x1003", write(Rc), false),
        ("drop,transport=ud", write(Rc), false),
        ("error,status=RETRY_EXC_ERR", Event::Request(Opcode::Send, Ud), false),
        ("error,status=LOC_LEN_ERR", Event::Request(Opcode::Send, Ud), true),
        ("error,status=LOC_LEN_ERR", Event::Receive(None), false),
        ("error,status=LOC_LEN_ERR,op=recv", Event::Receive(None), true),
        ("port-down", write(Rc), false),
    ] {
        assert_eq!(rule(text).matches(event, subject), expected, "{text}");
    }
    let process = Process { id: 7, wrappers: vec![5], names: vec!["/usr/bin/my server".into()] };
    let is_for = |keys: &str| rule(&format!("drop,{keys}")).is_for(&process);
    assert!(is_for("pid=7") && is_for("program=My Server") && is_for("program=/usr/bin/my server"));
    assert!(!is_for("process=8") && !is_for("program=server"));
    assert!(is_for("process=5") && is_for("program=./bin/my server"));
    assert!(!is_for("program=/bin/my server") && !is_for("program=in/my server"));
}

#[test]
fn a_script_is_found_behind_its_interpreter_and_options() {
    for (line, script) in [
        ("python3 srv.py other.py", Some("srv.py")),
        ("/opt/venv/bin/python3.13t -u -X dev -Wignore path/srv.py", Some("path/srv.py")),
        ("python -um package.srv", Some("package.srv")),
        ("bash --norc -eo pipefail +x -- srv.sh", Some("srv.sh")),
        ("perl -w -I lib srv.pl", Some("srv.pl")),
        ("python3 -c code srv.py", None),
        ("sh -ec srv.sh", None),
        ("python3 - srv.py", None),
        ("python3 -u", None),
        ("ib_write_bw srv.py", None),
        ("sha256sum srv.py", None),
    ] {
        assert_eq!(script_of(&Vec::from_iter(line.split(' '))), script, "{line}");
    }
}

#[test]
fn a_status_may_be_the_number_that_programs_print() {
    for (number, name) in
        [("12", "RETRY_EXC_ERR"), ("0xa", "REM_ACCESS_ERR"), ("5", "WR_FLUSH_ERR")]
    {
        let [by_number, by_name] = [number, name].map(|it| rule(&format!("error,status={it}")));
        assert!(by_number.means(&by_name), "{number}");
    }
    assert!(!rule("error,status=12").means(&rule("error,status=12,nth=2")));
}

#[test]
fn counts_pick_their_matches() {
    assert_eq!(struck("drop,nth=3", 0, 9), [3]);
    assert_eq!(struck("drop,nth=3-5", 0, 9), [3, 4, 5]);
    assert_eq!(struck("drop,nth=5-,every=3", 0, 10), [6, 9]);
    assert_eq!(struck("drop,rate=0", 0, 999), []);
    assert_eq!(struck("drop,rate=100%", 0, 999).len(), 999);
    let again = |text| rule(text).strikes_again(Dice::new(0, 0), 3, 1);
    assert!(
        again("drop") && again("drop,nth=3-") && !again("drop,nth=3") && !again("drop,every=3")
    );
}

#[test]
fn a_rate_is_met_and_follows_the_seed() {
    let [first, second] = [1, 2].map(|seed| struck("drop,rate=0.01", seed, 100_000));
    // Four standard deviations.
    assert!([&first, &second].iter().all(|lost| lost.len().abs_diff(1000) < 126));
    assert_ne!(first, second);
    // People keep the seeds that found their bugs.
    assert_eq!(first[..3], [193, 410, 538]);
}

#[test]
fn a_window_has_three_phases() {
    let phase = |text, ms| rule(text).phase(Duration::from_millis(ms));
    let phases = [1999, 2000, 2499, 2500].map(|ms| phase("port-down,after=2s,for=500ms", ms));
    assert_eq!(phases, [Phase::Before, Phase::During, Phase::During, Phase::Past]);
    assert_eq!([0, u64::MAX].map(|ms| phase("device-fatal", ms)), [Phase::During; 2]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

    #[test]
    fn any_text_is_refused_or_survives_being_written_out(
        text in r"(drop|delay|fail|\PC{0,4})(,(nth|time|rate|call|program|\PC?)=[0-9µs%*\-\PC]{0,5}){0,3}",
    ) {
        if let Ok(rule) = text.parse::<Rule>() {
            prop_assert_eq!(rule.to_string().parse(), Ok(rule));
        }
    }
}
