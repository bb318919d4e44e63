//! A program that cannot run on softverbs is told of, and one that has no use for it is left in peace.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::common::{Stage, ordinary_user};
use crate::output;

/// The programs `verbs`, with rdma-core inside, and `plain`. What rdma-core needs may stay unresolved.
const STATIC: &str = "
    echo 'int main() {}' >main.c; cc -static main.c -o plain
    cc -static main.c -u ibv_get_device_list -libverbs -o verbs -Wl,--unresolved-symbols=ignore-all 2>/dev/null";

/// What is said when `run` starts a program, and then when a child with no environment does.
fn as_command_and_child(program: &str) -> String {
    format!(
        "SOFTVERBS_OFF=1 softverbs run --isolate -- {program}; echo -; /usr/bin/env -i {program}; echo -
        softverbs run --quiet -- env {program}"
    )
}

#[track_caller]
fn assert_told(printed: &str, counts: [usize; 2], words: &str) {
    let is_notice = |line: &&str| line.starts_with("softverbs: ");
    let parts = printed.split_inclusive("-\n").map(|part| part.lines().filter(is_notice).count());
    assert!(parts.chain([0]).take(3).eq([counts[0], counts[1], 0]), "{printed}");
    assert!(printed.lines().filter(is_notice).all(|line| line.contains(words)), "{printed}");
}

#[test]
fn a_static_program_only_if_rdma_core_is_in_it() -> io::Result<()> {
    let stage = Stage::new()?;
    let try_out = |more: &str, program| {
        output(&stage, &format!("{STATIC}\n{more}\n{}; echo", as_command_and_child(program)))
    };
    assert_told(
        &try_out("", "./verbs")?,
        [1, 1],
        r#""./verbs" has rdma-core linked in statically"#,
    );
    let script = r"printf '#! %s -x\n' $PWD/verbs >script; chmod +x script";
    assert_told(&try_out(script, "./script")?, [1, 1], r#"the interpreter of "./script" has"#);
    assert_eq!(try_out("", "./plain")?, "-\n-");
    let inner = output(&stage, &format!("{STATIC}; PATH=$PATH:$PWD; softverbs run -- verbs"))?;
    assert_eq!(inner.matches("statically").count(), 1, "{inner}");
    Ok(())
}

#[test]
fn telling_of_it_needs_no_allocator() -> io::Result<()> {
    let script = format!(
        r#"{STATIC}
        echo 'void abort(void); int execlp(const char *, const char *, ...);
            void *malloc(unsigned long size) {{ abort(); }}
            int main() {{ return execlp("verbs", "verbs", (char *)0); }}' | cc -xc - -o parent
        PATH=/nonexistent:$PWD ./parent"#
    );
    let printed = output(&Stage::new()?, &script)?;
    assert!(printed.starts_with(r#"softverbs: "verbs" has rdma-core linked in"#), "{printed}");
    Ok(())
}

#[test]
fn a_child_that_cannot_read_the_libraries_only_if_it_uses_rdma() -> io::Result<()> {
    let stage = Stage::new()?;
    stage.add_program("linked", "loading/linked.c", &["-libverbs"])?;
    let script = r#"SOFTVERBS_CACHE=$PWD/cache softverbs run -- /usr/bin/python3 -c 'if True:
        import os, shutil, subprocess
        os.chmod("cache", 0)
        for program in "true", "linked":
            subprocess.run([shutil.which(program)], env={})
        os.chmod("cache", 0o700)'"#;
    let printed = output(&stage, script)?;
    assert!(
        printed.lines().count() == 1 && printed.contains(r#"linked" is started by"#),
        "{printed}"
    );
    Ok(())
}

#[test]
fn rdma_core_inside_a_dynamic_program_when_it_looks() -> io::Result<()> {
    let stage = Stage::new()?;
    stage.add_program(
        "hidden",
        "loading/linked.c",
        &["-l:libibverbs.a", "-lnl-route-3", "-lnl-3"],
    )?;
    let printed = output(&stage, "hidden || true")?;
    assert!(printed.starts_with(r#"softverbs: "hidden" or one of its libraries has"#), "{printed}");
    Ok(())
}

/// `plain`; `verbs`, which is linked with a libibverbs of its own; and `opener`, which opens that.
const MUSL: &str = r##"
    mkdir lib; export SOFTVERBS_OFF=1
    echo 'int ibv_get_device_list() { return 0; }' | musl-gcc -shared -fPIC -xc - -o lib/libibverbs.so.1 \
        -Wl,-soname,libibverbs.so.1
    build() { echo "#include <dlfcn.h>
        int puts(const char *), ibv_get_device_list();
        int main(int argc, char **argv) { $1; puts(\"ran\"); }" | musl-gcc -xc - -xnone "${@:2}"; }
    build '' -o plain
    build 'ibv_get_device_list()' lib/libibverbs.so.1 -Wl,-rpath,$PWD/lib -o verbs
    build '((int (*)())dlsym(dlopen(argv[1], RTLD_NOW), "ibv_get_device_list"))()' -o opener
    unset SOFTVERBS_OFF"##;

#[test]
fn a_program_for_musl_runs_and_is_told_of() -> io::Result<()> {
    let stage = Stage::new()?;
    for (program, counts) in [("./plain", [1, 0]), ("./verbs", [1, 1])] {
        let printed = output(&stage, &format!("{MUSL}; {}", as_command_and_child(program)))?;
        assert_told(&printed, counts, "is built for musl");
        assert_eq!(printed.matches("ran").count(), 3, "{printed}");
    }
    let script = format!(
        "{MUSL}; for adapter in mlx5 efa; do softverbs run --isolate --adapter $adapter -- env ./plain; done
        LD_PRELOAD=${{LD_LIBRARY_PATH%%:*}}/libsoftverbs-real-filter.so.0 ./plain
        ./opener libibverbs.so.1 || echo $?"
    );
    let printed = output(&stage, &script)?;
    let is_told = printed.starts_with("ran\nran\nran\nsoftverbs: this program is built for musl");
    assert!(is_told && printed.ends_with("\n125"), "{printed}");
    Ok(())
}

#[test]
fn a_program_of_another_architecture() -> io::Result<()> {
    // Its machine becomes one that nothing emulates.
    let script = r#"
        cp "$(which linked)" foreign; printf '\x01' | dd of=foreign bs=1 seek=18 conv=notrunc status=none
        SOFTVERBS_OFF=1 softverbs run --isolate -- ./foreign 2>&1 | head -1; echo -
        env ./foreign 2>&1 | head -1; echo -"#;
    let stage = Stage::new()?;
    stage.add_program("linked", "loading/linked.c", &["-libverbs"])?;
    assert_told(&output(&stage, script)?, [1, 1], "another architecture");
    Ok(())
}

#[test]
fn a_privileged_program_as_a_child_only_if_it_uses_rdma() -> io::Result<()> {
    let stage = Stage::new()?;
    let printed = output(&stage, &as_command_and_child("/bin/su --version"))?;
    assert_told(&printed, [1, 0], "set-user-ID");
    assert_eq!(output(&stage, "setpriv --no-new-privs softverbs run -- su -V >/dev/null")?, "");
    if ordinary_user().is_none() {
        return Ok(());
    }
    let [changing, capable] = ["changing", "capable"]
        .map(|name| stage.add_program(name, "loading/linked.c", &["-libverbs"]));
    let (changing, capable) = (changing?, capable?);
    std::fs::set_permissions(&changing, PermissionsExt::from_mode(0o2755))?;
    assert!(Command::new("setcap").arg("cap_ipc_lock=ep").arg(&capable).status()?.success());
    for (program, words) in [(changing, "set-group-ID"), (capable, "file capabilities")] {
        let script = as_command_and_child(&format!("{} || true", program.display()));
        assert_told(&output(&stage, &script)?, [1, 1], words);
    }
    Ok(())
}
