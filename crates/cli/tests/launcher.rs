//! `softverbs run` and `softverbs env`, used as a person or a script would.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, geteuid, kill_process, kill_process_group};
use tempfile::TempDir;

/// The ordinary user that the launcher runs as when the tests run as root.
const USER: u32 = 54_321;
const STRANGER: u32 = 54_322;
const MODES: [&str; 2] = ["softverbs run --", "softverbs run --isolate --"];

/// A user's directory that holds a lone copy of the binary, and an environment that stays in it.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        // By a process of its own: a descriptor that another test's fork inherited would make the
        // copy busy.
        let binary = env!("CARGO_BIN_EXE_softverbs");
        assert!(Command::new("cp").arg(binary).arg(home.0.path()).status().unwrap().success());
        if geteuid().is_root() {
            chown(home.0.path(), Some(USER), Some(USER)).unwrap();
        }
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, program: &str) -> Command {
        let home = self.0.path();
        let mut command = Command::new(program);
        command.current_dir(home).env_clear().env("HOME", home).env("TMPDIR", home);
        command.env("PATH", format!("{}:/usr/bin:/bin", home.display()));
        command.env("SOFTVERBS_DIR", self.path("run"));
        command
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = self.command("bash");
        if geteuid().is_root() {
            shell.uid(USER).gid(USER);
        }
        shell.args(["-ec", script]);
        shell
    }

    /// A shell that may mount file systems, which nobody else sees.
    fn shell_with_mounts(&self, script: &str) -> Command {
        let mut shell = self.command("unshare");
        if geteuid().is_root() {
            chown(self.0.path(), Some(0), Some(0)).unwrap();
        } else {
            shell.arg("--map-root-user");
        }
        shell.args(["--mount", "bash", "-ec", script]);
        shell
    }

    fn output(&self, script: &str) -> String {
        succeeds(&mut self.shell(script))
    }

    /// Starts `script` and returns once it has printed a line.
    fn start(&self, script: &str) -> (Child, BufReader<ChildStdout>, String) {
        let mut child = self.shell(script).stdout(Stdio::piped()).spawn().unwrap();
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let mut line = String::new();
        stdout.read_line(&mut line).unwrap();
        (child, stdout, line.trim_end().to_owned())
    }

    fn libraries(&self) -> PathBuf {
        self.output("softverbs run -- printenv LD_LIBRARY_PATH").into()
    }
}

/// The standard output of a command that must succeed in silence.
#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

/// Checks that a command ends with `status` and one line of ours that has all of `words`.
#[track_caller]
fn fails(command: &mut Command, status: i32, words: &[&str]) {
    let output = command.output().unwrap();
    let line = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), line.lines().count()), (Some(status), 1), "{output:?}");
    assert!(line.starts_with("softverbs: ") && output.stdout.is_empty(), "{output:?}");
    assert!(words.iter().all(|word| line.contains(word)), "{line}");
}

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

#[test]
fn a_lone_copy_of_the_binary_serves_a_real_program() {
    let home = Home::new();
    let list = home.output("softverbs run --devices 2 -- ibv_devices");
    assert!(list.contains("soft0") && list.contains("soft1") && !list.contains("soft2"), "{list}");
    assert!(home.output("softverbs run -- ibv_devinfo").contains("link_layer:\t\tInfiniBand"));
    let roce = home.output(r#"eval "$(softverbs env --link ethernet)"; ibv_devinfo"#);
    assert!(roce.contains("link_layer:\t\tEthernet"), "{roce}");
}

#[test]
fn plain_run_becomes_the_command() {
    let (mut child, _, pid) = Home::new().start("exec softverbs run -- sh -c 'echo $$'");
    assert_eq!(pid, child.id().to_string());
    assert!(child.wait().unwrap().success());
}

#[test]
fn arguments_streams_and_status_pass_through() {
    let home = Home::new();
    for run in MODES {
        let script = format!(r#"echo in | {run} sh -c 'cat; echo "$1" >&2; exit 7' - '--help x'"#);
        let output = home.shell(&script).output().unwrap();
        assert_eq!(output.status.code(), Some(7));
        assert_eq!((&*output.stdout, &*output.stderr), (&b"in\n"[..], &b"--help x\n"[..]));
    }
}

#[test]
fn death_by_a_signal_is_passed_on() {
    let home = Home::new();
    for run in MODES {
        for signal in [Signal::TERM, Signal::KILL, Signal::PIPE, Signal::SEGV].map(Signal::as_raw) {
            let script = format!("ulimit -c 0; exec {run} sh -c 'kill -{signal} $$'");
            assert_eq!(home.shell(&script).status().unwrap().signal(), Some(signal), "{script}");
        }
    }
}

#[test]
fn the_command_inherits_signal_actions_and_mask() {
    let home = Home::new();
    let report = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
    for setup in ["--default-signal", "--ignore-signal=PIPE,CHLD,INT --block-signal=USR1,TERM"] {
        let direct = home.output(&format!("env {setup} {report}"));
        for run in MODES {
            assert_eq!(home.output(&format!("env {setup} {run} {report}")), direct, "{run}");
        }
    }
}

#[test]
fn the_watcher_forwards_signals() {
    let home = Home::new();
    let (mut child, mut stdout, _) = home.start(
        r#"exec softverbs run --isolate -- sh -c '
            trap "echo usr1" USR1; trap "exit 3" TERM; echo ready
            for i in $(seq 1000); do sleep 0.01; done'"#,
    );
    signal(&child, Signal::USR1);
    let mut line = String::new();
    stdout.read_line(&mut line).unwrap();
    assert_eq!(line, "usr1\n");
    signal(&child, Signal::TERM);
    assert_eq!(child.wait().unwrap().code(), Some(3));
}

/// A run that is a process group of its own, and whose command prints each signal that it gets.
struct Job {
    launcher: Child,
    stdout: BufReader<ChildStdout>,
    command: String,
}

impl Job {
    fn start(home: &Home, options: &str, wrapper: &str) -> Self {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c/launcher/signals.c");
        succeeds(home.command("cc").args([source, "-o", "signals"]));
        let script = format!("exec softverbs run {options} -- {wrapper} ./signals 2>/dev/null");
        let mut launcher =
            home.shell(&script).process_group(0).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(launcher.stdout.take().unwrap());
        let mut job = Self { launcher, stdout, command: String::new() };
        job.command = job.line();
        job
    }

    fn line(&mut self) -> String {
        let pipe = &mut [PollFd::new(self.stdout.get_ref(), PollFlags::IN)];
        let patience = Timespec { tv_sec: 20, tv_nsec: 0 };
        assert!(!self.stdout.buffer().is_empty() || poll(pipe, Some(&patience)) == Ok(1));
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.launcher), signal).unwrap();
    }

    /// Checks that the command gets `sent` exactly once. The launcher takes lower numbers first, so
    /// a repetition would come before the signal that marks the end.
    #[track_caller]
    fn expect_once(&mut self, sent: Signal) {
        assert_eq!(self.line(), sent.as_raw().to_string());
        signal(&self.launcher, Signal::WINCH);
        assert_eq!(self.line(), Signal::WINCH.as_raw().to_string());
    }

    /// Waits until the launcher and the command are both stopped, or both not.
    #[track_caller]
    fn await_stopped(&self, wanted: bool) {
        let is_stopped =
            |pid: &str| fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ");
        let start = Instant::now();
        while [&self.launcher.id().to_string(), &self.command].map(|it| is_stopped(it))
            != [wanted; 2]
        {
            assert!(start.elapsed() < Duration::from_secs(20), "stopped is not {wanted}");
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.signal_group(Signal::KILL);
        self.launcher.wait().unwrap();
    }
}

#[test]
fn a_signal_to_the_group_or_to_the_launcher_reaches_the_command_once() {
    let home = Home::new();
    for options in ["--isolate", "--strict", "--fault drop", "--capture traffic"] {
        let mut job = Job::start(&home, options, "");
        for sent in [Signal::TERM, Signal::INT, Signal::USR1].repeat(20) {
            job.signal_group(sent);
            job.expect_once(sent);
            signal(&job.launcher, sent);
            job.expect_once(sent);
        }
    }
}

#[test]
fn a_signal_to_the_group_follows_a_command_that_has_left_it() {
    let home = Home::new();
    let mut job = Job::start(&home, "--isolate", "setsid");
    job.signal_group(Signal::TERM);
    job.expect_once(Signal::TERM);
}

#[test]
fn the_launcher_and_the_command_stop_and_go_on_together() {
    let home = Home::new();
    let mut job = Job::start(&home, "--isolate", "");
    for stop in [Signal::STOP, Signal::TSTP] {
        for [stops_group, continues_group] in [[false; 2], [true; 2], [true, false], [false, true]]
        {
            for (sent, to_group) in [(stop, stops_group), (Signal::CONT, continues_group)] {
                if to_group {
                    job.signal_group(sent)
                } else {
                    signal(&job.launcher, sent)
                }
                job.await_stopped(sent == stop);
            }
            job.expect_once(Signal::CONT);
        }
    }
}

#[test]
fn a_command_that_ignores_a_request_to_stop_keeps_its_launcher_running() {
    let home = Home::new();
    let mut job = Job::start(&home, "--isolate", "env --ignore-signal=TSTP");
    job.signal_group(Signal::TSTP);
    for _ in 0..2 {
        signal(&job.launcher, Signal::USR1);
        job.expect_once(Signal::USR1);
    }
}

#[test]
fn a_killed_watcher_takes_the_command_with_it() {
    let home = Home::new();
    let (mut child, mut stdout, _) = home.start(
        "mkfifo idle; exec softverbs run --isolate -- \
         bash -c 'echo ready; read -t 10 <> idle; echo survived'",
    );
    signal(&child, Signal::KILL);
    child.wait().unwrap();
    let mut rest = String::new();
    stdout.read_to_string(&mut rest).unwrap();
    assert_eq!(rest, "");
}

#[test]
fn a_command_that_cannot_start_gets_the_shell_s_status() {
    let home = Home::new();
    home.output("touch notes; echo '#!/no/such' >script; chmod +x script");
    for run in MODES {
        fails(&mut home.shell(&format!("{run} no-such")), 127, &["no-such", "not found", "PATH"]);
        fails(&mut home.shell(&format!("{run} $'two\\nlines'")), 127, &["two\\nlines"]);
        fails(&mut home.shell(&format!("{run} ./notes")), 126, &["notes", "chmod"]);
        fails(&mut home.shell(&format!("{run} ./script")), 127, &["script", "interpreter"]);
    }
}

#[test]
fn a_command_that_cannot_load_the_libraries_is_told_so() {
    let home = Home::new();
    fails(&mut home.shell("softverbs run -- su --version >/dev/null"), 0, &["su", "set-user-ID"]);

    // The library is inside but never called, so what it needs in turn may stay unresolved.
    let script = "echo 'int main() {}' | cc -static -xc - -u ibv_get_device_list -libverbs -o verbs \
        -Wl,--unresolved-symbols=ignore-all 2>/dev/null; softverbs run -- ./verbs";
    fails(&mut home.shell(script), 0, &["verbs", "statically", "libsoftverbs.a"]);
    home.output("echo 'int main() {}' | cc -static -xc - -o plain; softverbs run -- ./plain");
}

#[test]
fn bad_options_are_refused_before_anything_runs() {
    let home = Home::new();
    for arguments in [
        "run",
        "run --fabric ../up -- echo ran",
        "run --fabric '' -- echo ran",
        "run --fabric a --isolate -- echo ran",
        "run --devices 0 -- echo ran",
        "run --devices 1000 -- echo ran",
        "run --link token-ring -- echo ran",
        "env --isolate",
    ] {
        let output = home.shell(&format!("softverbs {arguments}")).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{arguments}: {output:?}");
        assert!(
            output.stdout.is_empty() && output.stderr.starts_with(b"softverbs: "),
            "{output:?}"
        );
    }
}

#[test]
fn an_inner_run_keeps_the_outer_settings_unless_told_otherwise() {
    let home = Home::new();
    let variables =
        |command: &str| home.output(&format!("{command} env | grep -E '^(SOFT|LD_)' | sort"));
    let outer = "softverbs run --fabric outer --link ethernet --devices 2 --quiet --";
    assert_eq!(variables(&format!("{outer} softverbs run --")), variables(outer));

    let fabric = |command: &str| home.output(&format!("{command} printenv SOFTVERBS_FABRIC"));
    assert_eq!(fabric(&format!("{outer} softverbs run --fabric inner --")), "inner");
    let isolated = format!("{outer} softverbs run --isolate --");
    assert_ne!(fabric(&isolated), fabric(&isolated));
}

#[test]
fn the_user_s_loader_variables_are_kept() {
    let home = Home::new();
    let ours = home.libraries().display().to_string();
    let seen = home.output(
        "LD_PRELOAD='libm.so.6 libdl.so.2' LD_LIBRARY_PATH=/a:/b softverbs run -- \
         printenv LD_PRELOAD LD_LIBRARY_PATH",
    );
    let (preload, path) = seen.split_once('\n').unwrap();
    assert!(preload.starts_with(&format!("libm.so.6:libdl.so.2:{ours}/libibverbs.so.1")), "{seen}");
    assert_eq!(path, format!("{ours}:/a:/b"));

    // An empty entry would make the loader search the current directory.
    assert_eq!(home.output("LD_LIBRARY_PATH= softverbs run -- printenv LD_LIBRARY_PATH"), ours);
    let moved = "softverbs run -- env SOFTVERBS_CACHE=other softverbs run -- printenv LD_PRELOAD";
    assert!(!home.output(moved).contains(&ours));
}

#[test]
fn env_prints_what_run_sets_and_keeps_text_as_text() {
    let home = Home::new();
    let mut shell = home.shell(
        r#"show='env | grep -A1 -E "^(SOFT|LD_)" | grep -E "^(SOFT|LD_|second)" | sort'
        run=$(softverbs run --fabric f -- bash -c "$show")
        eval "$(softverbs env --fabric f)"
        test "$run" = "$(bash -c "$show")"
        printenv LD_LIBRARY_PATH"#,
    );
    let awkward = "/it's $(touch gotcha) `touch gotcha` \"q\" \\\nsecond line";
    assert!(succeeds(shell.env("LD_LIBRARY_PATH", awkward)).ends_with(awkward));
    assert!(!home.path("gotcha").exists());
}

#[test]
fn isolated_runs_leave_nothing_behind() {
    let home = Home::new();
    let runtime = || home.output("find run");
    home.output("softverbs run --isolate -- true");
    let before = runtime();
    home.output("softverbs run --isolate -- ibv_devinfo");
    assert_eq!(runtime(), before);
}

#[test]
fn the_cache_is_private_and_follows_the_environment() {
    let home = Home::new();
    let libraries = home.libraries();
    assert_eq!(libraries.parent().unwrap(), home.path(".cache/softverbs"));
    assert_eq!(libraries.metadata().unwrap().mode() & 0o777, 0o700);
    for (variables, parent) in [
        ("XDG_CACHE_HOME=$PWD/xdg", "xdg/softverbs"),
        ("XDG_CACHE_HOME=$PWD/xdg SOFTVERBS_CACHE=my/own", "my/own"),
    ] {
        let dir = home.output(&format!("{variables} softverbs run -- printenv LD_LIBRARY_PATH"));
        assert_eq!(Path::new(&dir).parent().unwrap(), home.path(parent));
    }
}

#[test]
fn a_user_without_a_usable_home_gets_a_temporary_cache() {
    let home = Home::new();
    for setup in ["unset HOME", "HOME=/nonexistent", "HOME=/", "HOME=", "HOME=\"$PWD/a b\""] {
        let dir = home.output(&format!("{setup}; softverbs run -- printenv LD_LIBRARY_PATH"));
        let cache = Path::new(&dir).parent().unwrap();
        assert_eq!(cache.parent().unwrap(), home.0.path(), "{setup}");
        assert_eq!(cache.metadata().unwrap().mode() & 0o777, 0o700);
    }
}

#[test]
fn a_damaged_cache_is_repaired() {
    let home = Home::new();
    let dir = home.libraries();
    let list = "find . -printf '%p %M %l\\n' -type f -exec cksum {} + | sort";
    let state = || home.output(&format!("cd {dir:?}; {list}"));
    let sound = state();
    for damage in [
        "rm libibverbs.so",
        "rm -r machines/*/dev",
        "sed -i s/ACTIVE/ASLEEP/ machines/*/sys/class/infiniband/soft0/ports/1/state",
        "ln -sf /dev/null libibverbs.so",
        "rm -f librdmacm.so.1; mkdir -p librdmacm.so.1/x",
        "chmod 666 libibverbs.so.1",
        "chmod u+w libsoftverbs.so.0; printf 'flip' 1<> libsoftverbs.so.0; chmod u-w libsoftverbs.so.0",
        "rm -f libsoftverbs.so.0; mkfifo libsoftverbs.so.0",
    ] {
        home.output(&format!("cd {dir:?}; {damage}; softverbs run -- true"));
        assert_eq!(state(), sound, "{damage}");
    }
}

#[test]
fn first_runs_may_race() {
    let home = Home::new();
    home.output("seq 16 | xargs -P 16 -I {} softverbs run -- true");
    assert_eq!(fs::read_dir(home.path(".cache/softverbs")).unwrap().count(), 1);
    assert_eq!(home.output(&format!("find {:?} -name '.*'", home.libraries())), "");
}

#[test]
fn a_cache_that_others_can_change_is_refused() {
    let home = Home::new();
    for cache in ["open", "open/below"] {
        let script =
            format!("mkdir -p -m 777 open; SOFTVERBS_CACHE={cache} softverbs run -- echo ran");
        fails(&mut home.shell(&script), 125, &["open", "other users", "SOFTVERBS_CACHE"]);
    }
    assert_eq!(home.output("find open -type f"), "");
}

#[test]
fn directories_planted_by_another_user_are_refused() {
    let home = Home::new();
    // Only root can make another user's files; anyone else borrows a directory of root's.
    let planted = home.path("planted");
    if geteuid().is_root() {
        fs::create_dir(&planted).unwrap();
        fs::set_permissions(&planted, Permissions::from_mode(0o755)).unwrap();
        chown(&planted, Some(STRANGER), Some(STRANGER)).unwrap();
    } else {
        symlink("/usr", &planted).unwrap();
    }
    for variable in ["SOFTVERBS_CACHE", "SOFTVERBS_DIR"] {
        let mut shell = home.shell("softverbs run -- echo ran");
        fails(shell.env(variable, &planted), 125, &["another user", variable]);
    }
}

#[test]
fn a_cache_that_the_loader_cannot_name_is_refused() {
    let home = Home::new();
    for name in ["a b", "a:b", "a;b", "$LIB"] {
        let mut shell = home.shell("softverbs run -- echo ran");
        fails(shell.env("SOFTVERBS_CACHE", name), 125, &[name, "loader", "SOFTVERBS_CACHE"]);
    }
}

#[test]
fn an_unusable_file_system_is_named_with_the_cure() {
    for (options, variable, cause) in [
        ("noexec", "SOFTVERBS_CACHE", "noexec"),
        ("ro", "SOFTVERBS_CACHE", "Read-only"),
        ("size=16k", "SOFTVERBS_CACHE", "No space"),
        ("ro", "SOFTVERBS_DIR", "Read-only"),
        ("nr_inodes=1", "SOFTVERBS_DIR", "No space"),
    ] {
        let script = format!(
            "mkdir m; mount -t tmpfs -o mode=700,{options} tmpfs m
            {variable}=$PWD/m/sub softverbs run -- echo ran"
        );
        fails(&mut Home::new().shell_with_mounts(&script), 125, &[cause, variable]);
    }
}

#[test]
fn a_noexec_home_needs_no_setting() {
    let home = Home::new();
    let script = "mkdir m; mount -t tmpfs -o mode=700,noexec tmpfs m
        HOME=$PWD/m softverbs run -- printenv LD_LIBRARY_PATH";
    let dir = succeeds(&mut home.shell_with_mounts(script));
    assert!(Path::new(&dir).join("libibverbs.so").exists(), "{dir}");
}

/// The launcher needs less room than a program does, so either may be the one to find out.
#[test]
fn a_runtime_directory_that_fills_up_at_any_point_gets_one_line() {
    let script = "mkdir m; for pages in $(seq 200); do
            mount -t tmpfs -o mode=700,size=$((4 * pages))k tmpfs m
            SOFTVERBS_DIR=$PWD/m softverbs run -- ibv_devinfo >out 2>&1 && exit
            test $(grep -c ^softverbs: out) = 1 && grep SOFTVERBS_DIR out || { cat out >&2; exit 1; }
        done; exit 1";
    assert!(succeeds(&mut Home::new().shell_with_mounts(script)).lines().count() > 1);
}

#[test]
fn a_reader_that_leaves_early_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    succeeds(Home::new().shell("softverbs status").stdout(writer));
}
