//! `--real` in front of a libibverbs whose adapter does nothing. `scripts/real-checks` has the cases
//! that need a driver.

mod common;

use std::io;

use common::{Conditions, Sandbox, Stage};

struct NullMachine {
    stage: Stage,
}

impl NullMachine {
    fn new() -> io::Result<Self> {
        let stage = Stage::new()?;
        for library in ["libibverbs.so.1", "libmlx5.so.1"] {
            let names = format!("-Wl,-soname,{library},--version-script=null/provider.map");
            stage.add_program(library, "null/provider.c", &["-shared", "-fPIC", &names])?;
        }
        Ok(Self { stage })
    }

    /// The exit status and the output of a shell line. It runs on the simulated adapter, which must give
    /// way to the null one.
    fn shell(&self, line: &str) -> io::Result<(i32, String)> {
        let folder = self.stage.root().display();
        let script =
            format!("PATH={folder}:$PATH LD_LIBRARY_PATH=$LD_LIBRARY_PATH:{folder}; {line}");
        let outcome =
            Sandbox::new(&self.stage)?.run(&Conditions::default(), "sh", &["-c", &script])?;
        Ok((outcome.status.code().unwrap_or(-1), outcome.output))
    }
}

#[test]
fn what_cannot_work_is_a_usage_error_that_says_why() -> io::Result<()> {
    let machine = NullMachine::new()?;
    for (options, why) in [
        ("--wire 127.0.0.1", "network of its own"),
        ("--capture file", "never pass through the process"),
        ("--adapter mlx5", "describes a simulated adapter"),
        ("--link ethernet", "describes a simulated adapter"),
        ("--memlock 1M", "ulimit -l"),
        ("--rate 1Gb/s", "cables of its own"),
        ("--fault drop", "only the network can lose"),
        ("--fault port-down", "only its driver"),
        ("--chaos=early-ack", "only an adapter itself"),
    ] {
        for command in
            [format!("run --real {options} -- true"), format!("explore --real {options} -- true")]
        {
            let (status, output) =
                machine.shell(&format!("softverbs {command} || {{ s=$?; ls; exit $s; }}"))?;
            let is_told = output.contains("does not work with --real: ") && output.contains(why);
            assert!(
                status == 2 && is_told && !output.contains("\nfile"),
                "{command}: {status} {output}"
            );
        }
    }
    Ok(())
}

#[test]
fn with_no_adapter_or_no_library_the_command_does_not_run() -> io::Result<()> {
    let machine = NullMachine::new()?;
    for (condition, why) in [
        ("NULL_DEVICES=0", "rdma-core finds none"),
        ("echo >libibverbs.so.1; LD_LIBRARY_PATH=$PWD", "rdma-core is not installed"),
    ] {
        let (status, output) =
            machine.shell(&format!("{condition} softverbs run --real -- echo ran"))?;
        assert!(
            status == 125 && output.contains(why) && !output.contains("ran\n"),
            "{status} {output}"
        );
    }
    Ok(())
}

#[test]
fn chaos_and_explore_say_which_freedoms_they_leave_out() -> io::Result<()> {
    let machine = NullMachine::new()?;
    for command in ["run --chaos", "explore --runs 2"] {
        let (status, output) = machine.shell(&format!("softverbs {command} --real -- true"))?;
        let notices =
            output.matches("leaves out the freedoms datagram-order,unfenced,early-ack,placement");
        assert!(status == 0 && notices.count() == 1, "{status} {output}");
    }
    Ok(())
}

#[test]
fn a_program_that_opens_the_library_itself_finds_the_same_and_is_watched() -> io::Result<()> {
    let machine = NullMachine::new()?;
    machine.stage.add_program("opener", "null/opener.c", &[])?;
    let folder = machine.stage.root().display();
    let (_, alone) = machine.shell(&format!("SOFTVERBS_OFF=1 LD_LIBRARY_PATH={folder} opener"))?;
    let (status, watched) = machine.shell("softverbs run --real -- opener")?;
    let (ours, its): (Vec<_>, Vec<_>) =
        watched.lines().partition(|it| it.starts_with("softverbs: "));
    assert!(status == 0 && alone.contains("direct queues: 0 0"), "{alone}{watched}");
    assert_eq!(its, Vec::from_iter(alone.lines()));
    assert!(
        matches!(ours[..], [notice] if notice.contains("queues directly, which --real cannot see"))
    );
    assert!(watched.contains("a PD's number: 0\nsoftverbs: "), "{watched}");

    let (_, failed) =
        machine.shell("softverbs run --real --fault fail,call=ibv_alloc_pd,nth=2 -- opener")?;
    assert!(
        failed.contains("PD 1: made") && failed.contains("PD 2: refused, Cannot allocate"),
        "{failed}"
    );
    Ok(())
}

#[test]
fn a_child_with_no_environment_is_watched_and_not_simulated() -> io::Result<()> {
    let machine = NullMachine::new()?;
    let opener = machine.stage.add_program("opener", "null/opener.c", &[])?;
    let (_, output) = machine.shell(&format!(
        "softverbs run --real --fault fail,call=ibv_alloc_pd,nth=2 -- env -i LD_LIBRARY_PATH={} {}",
        machine.stage.root().display(),
        opener.display()
    ))?;
    assert!(
        output.contains("which --real cannot see") && output.contains("PD 2: refused"),
        "{output}"
    );
    Ok(())
}

#[test]
fn a_rule_fails_a_poll_and_one_that_never_fired_fails_a_strict_run() -> io::Result<()> {
    let machine = NullMachine::new()?;
    let library = machine.stage.path("libibverbs.so.1");
    machine.stage.add_program("loops", "null/loops.c", &[&library.to_string_lossy()])?;
    for (options, kind, expected, text) in [
        ("--fault fail,call=ibv_poll_cq,nth=3", "send", 1, "ibv_poll_cq fails with ENOMEM"),
        ("--fault fail,call=ibv_poll_cq,nth=3", "extended", 1, "ibv_start_poll fails with ENOMEM"),
        ("--fault fail,call=ibv_poll_cq,nth=3 --strict", "send", 1, "fired 1 time"),
        ("--fault fail,call=ibv_poll_cq,nth=6", "send", 0, "5 calls matched in all"),
        ("--fault fail,call=ibv_poll_cq,nth=6 --strict", "send", 1, "rules that never fired: 1"),
    ] {
        let line = format!("softverbs run --real {options} -- loops {kind} 5");
        let (status, output) = machine.shell(&line)?;
        assert!(status == expected && output.contains(text), "{line}: {status} {output}");
    }
    let (_, output) = machine.shell(
        "softverbs run --real --fault fail,call=ibv_reg_mr -- loops send 999999999999 &
        until softverbs status | grep -q 0x000011; do kill -0 $! || exit; sleep 0.05; done
        softverbs fault add fail,call=ibv_poll_cq,process=$!; wait; softverbs fault list",
    )?;
    assert!(
        output.contains("ibv_poll_cq fails") && output.ends_with(" fired 1 time\n"),
        "{output}"
    );
    Ok(())
}

#[test]
fn a_post_and_its_poll_take_under_100_more_instructions() -> io::Result<()> {
    const COUNT: u64 = 10_000;
    let machine = NullMachine::new()?;
    let library = machine.stage.path("libibverbs.so.1");
    machine.stage.add_program("loops", "null/loops.c", &[&library.to_string_lossy()])?;
    let instructions = |prefix: &str, kind: &str| -> io::Result<u64> {
        let total = |count: u64| -> io::Result<u64> {
            // Only the first thread posts. Ours may or may not have started when that ends.
            let count = format!(
                "{prefix} valgrind -q --tool=callgrind --separate-threads=yes --callgrind-out-file=counts \
                 loops {kind} {count} && sed -n 's/^totals: //p' counts-01"
            );
            let (_, output) = machine.shell(&count)?;
            output.trim().parse().map_err(|_| io::Error::other(output))
        };
        Ok((total(3 * COUNT)? - total(COUNT)? + COUNT) / (2 * COUNT))
    };
    let folder = machine.stage.root().display();
    for kind in ["send", "receive", "extended"] {
        let alone = instructions(&format!("SOFTVERBS_OFF=1 LD_LIBRARY_PATH={folder}"), kind)?;
        let added = instructions("softverbs run --real --", kind)? - alone;
        println!("{kind}: {added} beside {alone}");
        assert!((1..100).contains(&added), "{kind}: {added} beside {alone}");
    }
    Ok(())
}
