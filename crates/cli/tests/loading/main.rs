//! However a program finds its libraries, it gets ours; and other tools live with them.

mod bundled;
mod children;
#[path = "../common/mod.rs"]
mod common;
mod reach;

use std::io;

use common::{Conditions, Sandbox, Stage};

/// What `script` prints on softverbs, with the stage's programs on its path.
fn output(stage: &Stage, script: &str) -> io::Result<String> {
    let script = format!("PATH={}:$PATH; {script}", stage.root().display());
    let conditions = Conditions { private_network: true, ..Conditions::default() };
    let outcome = Sandbox::new(stage)?.run(&conditions, "bash", &["-ec", &script])?;
    assert!(outcome.status.success(), "{script}: {outcome}");
    Ok(outcome.output.trim_end().to_owned())
}

fn with_finder(flags: &[&str]) -> io::Result<Stage> {
    let stage = Stage::new()?;
    stage.add_program("finder", "loading/finder.c", &[flags, &["-ldl"]].concat())?;
    Ok(stage)
}

#[test]
fn dlopen_finds_ours_with_or_without_the_suffix() -> io::Result<()> {
    let stage = with_finder(&[])?;
    // A handle of librdmacm serves the verbs too, since rdma-core's depends on them.
    for library in ["libibverbs.so", "libibverbs.so.1", "librdmacm.so", "librdmacm.so.1"] {
        assert_eq!(output(&stage, &format!("finder {library}"))?, "soft0");
    }
    Ok(())
}

#[test]
fn dlvsym_finds_the_versions_that_nccl_asks_for() -> io::Result<()> {
    assert_eq!(output(&with_finder(&[])?, "finder libibverbs.so IBVERBS_1.1")?, "soft0");
    Ok(())
}

/// As in a conda environment: `DT_RPATH`, which beats `LD_LIBRARY_PATH`, leads to rdma-core.
#[test]
fn an_rpath_does_not_win() -> io::Result<()> {
    let rpath = "-Wl,--disable-new-dtags,-rpath,$ORIGIN/lib";
    let stage = with_finder(&[rpath])?;
    stage.add_program("linked", "loading/linked.c", &[rpath, "-libverbs"])?;
    let script = r#"
        mkdir lib; cp "$(cc -print-file-name=libibverbs.so.1)" lib
        ln -s libibverbs.so.1 lib/libibverbs.so
        cp "$(which finder)" "$(which linked)" .
        SOFTVERBS_OFF=1 ldd "$PWD/linked" | grep -c "$PWD/lib/libibverbs"
        ./linked; ./finder libibverbs.so.1; ./finder libibverbs.so"#;
    assert_eq!(output(&stage, script)?, "1\nsoft0\nsoft0\nsoft0");
    Ok(())
}

#[test]
fn a_vendor_library_is_ours_only_with_its_adapter() -> io::Result<()> {
    let stage = Stage::new()?;
    let rpath = "-Wl,--disable-new-dtags,-rpath,$ORIGIN/lib";
    stage.add_program("vendor", "loading/vendor.c", &[rpath, "-ldl"])?;
    let script = r#"
        mkdir lib; cp "$(cc -print-file-name=libmlx5.so.1)" lib
        ln -s libmlx5.so.1 lib/libmlx5.so
        cp "$(which vendor)" .
        for name in libmlx5.so libmlx5.so.1; do
            ./vendor $name
            softverbs run --isolate --adapter mlx5 -- ./vendor $name
            softverbs run --isolate --adapter mlx5 -- softverbs run --isolate --adapter soft -- ./vendor $name
        done"#;
    assert_eq!(output(&stage, script)?, ["lib\nmlx5\nlib"; 2].join("\n"));
    Ok(())
}

#[test]
fn address_sanitizer_starts_whatever_its_options() -> io::Result<()> {
    let stage = with_finder(&["-fsanitize=address"])?;
    let script = "finder libibverbs.so.1; ASAN_OPTIONS=detect_leaks=1 finder libibverbs.so.1";
    assert_eq!(output(&stage, script)?, "soft0\nsoft0");
    Ok(())
}

#[test]
fn thread_sanitizer_finds_nothing_in_our_library_however_it_is_set_up() -> io::Result<()> {
    let stage = Stage::new()?;
    let flags = ["-fsanitize=thread", "-libverbs"];
    stage.add_program("opener", "loading/opener.c", &flags)?;
    stage.add_program(
        "static",
        "loading/opener.c",
        &[&flags[..], &["-static-libtsan"]].concat(),
    )?;
    let script = "touch own; opener; TSAN_OPTIONS=suppressions=own opener; static
        TSAN_OPTIONS=history_size=2 softverbs run -- static";
    assert_eq!(output(&stage, script)?, "");
    Ok(())
}

#[test]
fn a_region_keeps_its_pages_under_other_allocators() -> io::Result<()> {
    let stage = Stage::new()?;
    stage.add_program("plain", "loading/recycler.c", &["-libverbs"])?;
    stage.add_program("address", "loading/recycler.c", &["-fsanitize=address", "-libverbs"])?;
    stage.add_program("thread", "loading/recycler.c", &["-fsanitize=thread", "-libverbs"])?;
    let script = "export SOFTVERBS_QUIET=1 MALLOC_CONF=dirty_decay_ms:0; address mmap; thread mmap
        for order in $LD_PRELOAD libjemalloc.so.2:$LD_PRELOAD $LD_PRELOAD:libjemalloc.so.2; do
            LD_PRELOAD=$order plain malloc
        done";
    assert_eq!(output(&stage, script)?, ["kept"; 5].join("\n"));
    Ok(())
}

#[test]
fn an_interposer_works_ahead_of_ours_and_behind() -> io::Result<()> {
    let check = "touch file; chown 123 file; stat -c %u file; ls /sys/class/infiniband";
    let behind = "LD_PRELOAD=${LD_PRELOAD#*:}:${LD_PRELOAD%%:*}";
    let script = format!("fakeroot sh -ec '{check}'; fakeroot sh -c '{behind} sh -ec \"{check}\"'");
    assert_eq!(output(&Stage::new()?, &script)?, "123\nsoft0\n123\nsoft0");
    Ok(())
}

#[test]
fn shell_tools_see_the_adapters_under_env_too() -> io::Result<()> {
    let script = r#"
        unset LD_PRELOAD LD_LIBRARY_PATH SOFTVERBS_MACHINE
        eval "$(softverbs env --link ethernet --devices 2)"
        exec bash -ec '
            ls -lRL /dev/infiniband /sys/class/infiniband/soft0/ports >/dev/null
            test -c /dev/infiniband/uverbs1
            cat /sys/class/infiniband/*/ports/1/link_layer
            ls "$(readlink -e /sys/class/infiniband/soft1/device)/infiniband"'"#;
    assert_eq!(output(&Stage::new()?, script)?, "Ethernet\nEthernet\nsoft1");
    Ok(())
}
