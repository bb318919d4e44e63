//! Starting a command so that it cannot tell a launcher was there, and standing in for it.
//!
//! Everything here assumes a process with one thread.

use std::ffi::c_int;
use std::mem::zeroed;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, ptr};

use libc::{SIG_DFL, SIG_IGN, sighandler_t, sigset_t};

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Makes a binary note, before `main`, whether it was started with `SIGPIPE` ignored. Rust's
/// runtime overwrites that. It is a macro so that our libraries carry no constructor.
#[macro_export]
macro_rules! remember_sigpipe {
    () => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static REMEMBER_SIGPIPE: extern "C" fn() = $crate::child::note_sigpipe;
    };
}

#[doc(hidden)]
pub extern "C" fn note_sigpipe() {
    SIGPIPE_WAS_IGNORED.store(set_action(libc::SIGPIPE, SIG_IGN) == SIG_IGN, Relaxed);
}

/// Replaces this process with `command`. Returns only if that fails.
pub fn exec(command: &mut Command) -> io::Error {
    // SAFETY: the closure only sets a signal's action, which is async-signal-safe.
    unsafe { command.pre_exec(restore_sigpipe) }.exec()
}

/// A child that receives this process's signals, and dies if this process does.
pub struct Watched(Child);

impl Watched {
    /// Starts `command`. From here on this process's signals are blocked, for `wait` to collect.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mask = change_mask(libc::SIG_BLOCK, &every_signal());
        // With SIGCHLD ignored, the kernel would discard the exit status.
        let on_child = set_action(libc::SIGCHLD, SIG_DFL);
        let parent = rustix::process::getpid();
        let prepare = move || {
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
            if rustix::process::getppid() != Some(parent) {
                return Err(rustix::io::Errno::SRCH.into());
            }
            restore_sigpipe()?;
            set_action(libc::SIGCHLD, on_child);
            change_mask(libc::SIG_SETMASK, &mask);
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe calls and does not allocate.
        unsafe { command.pre_exec(prepare) }.spawn().map(Self)
    }

    /// Passes signals on until the child ends.
    pub fn wait(mut self) -> io::Result<ExitStatus> {
        let child = self.0.id() as libc::pid_t;
        loop {
            if let Some(status) = self.0.try_wait()? {
                return Ok(status);
            }
            // SAFETY: `siginfo_t` is plain data, and both pointers are valid for the call.
            let (signal, info) = unsafe {
                let mut info = zeroed();
                (libc::sigwaitinfo(&every_signal(), &mut info), info)
            };
            if signal < 0 || signal == libc::SIGCHLD {
                continue;
            }
            if !child_has_seen(&info, child) {
                // SAFETY: no memory is involved. The child is unreaped, so the id is still its own.
                unsafe { libc::kill(child, signal) };
            }
            // The shell watches this process, not the child, to learn that the job has stopped.
            if matches!(signal, libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) {
                take(signal);
            }
        }
    }
}

/// Ends this process as the child ended: with its exit code, or killed by the same signal.
pub fn exit_like(status: ExitStatus) -> ! {
    let Some(signal) = status.signal() else { std::process::exit(status.code().unwrap_or(1)) };
    // Our core dump would overwrite the child's. Failing to prevent it changes nothing else.
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    set_action(signal, SIG_DFL);
    take(signal);
    // The first process of a PID namespace is immune to its own signals.
    std::process::exit(128 + signal)
}

/// Whether the signal went to the whole process group, as far as its origin tells.
fn child_has_seen(info: &libc::siginfo_t, child: libc::pid_t) -> bool {
    use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH};
    match (info.si_code, info.si_signo) {
        (libc::SI_KERNEL, SIGINT | SIGQUIT | SIGTSTP | SIGTTIN | SIGTTOU | SIGWINCH) => true,
        // A terminal that hangs up tells only the session leader.
        (libc::SI_KERNEL, SIGHUP) => rustix::process::getsid(None) != Ok(rustix::process::getpid()),
        // SAFETY: the kernel fills in the sender for `SI_USER`.
        (libc::SI_USER, _) => child == unsafe { info.si_pid() },
        _ => false,
    }
}

/// Lets a blocked signal have its effect on this process, once.
fn take(signal: c_int) {
    // SAFETY: a zeroed `sigset_t` is the empty set, and the pointer is valid for the call.
    let only = unsafe {
        let mut set = zeroed();
        libc::sigaddset(&mut set, signal);
        libc::raise(signal);
        set
    };
    change_mask(libc::SIG_UNBLOCK, &only);
    change_mask(libc::SIG_BLOCK, &only);
}

fn restore_sigpipe() -> io::Result<()> {
    set_action(libc::SIGPIPE, if SIGPIPE_WAS_IGNORED.load(Relaxed) { SIG_IGN } else { SIG_DFL });
    Ok(())
}

/// Sets a signal's action and returns the previous one.
fn set_action(signal: c_int, action: sighandler_t) -> sighandler_t {
    // SAFETY: callers pass `SIG_DFL`, `SIG_IGN` or an action that this function returned.
    unsafe { libc::signal(signal, action) }
}

/// Changes the signal mask and returns the previous one.
fn change_mask(how: c_int, set: &sigset_t) -> sigset_t {
    // SAFETY: `sigset_t` is plain data, and both pointers are valid for the call.
    unsafe {
        let mut previous = zeroed();
        libc::sigprocmask(how, set, ptr::from_mut(&mut previous));
        previous
    }
}

fn every_signal() -> sigset_t {
    // SAFETY: `sigset_t` is plain data, and the pointer is valid for the call.
    unsafe {
        let mut set = zeroed();
        libc::sigfillset(&mut set);
        set
    }
}
