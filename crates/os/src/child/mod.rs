//! Starting a command so that it cannot tell a launcher was there, and standing in for it.
//!
//! The process has one thread until the command is started, and any later one blocks all signals.

mod descendants;
mod family;
mod owner;
mod signals;
mod witness;

use std::io;
use std::mem::zeroed;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::{SIG_DFL, SIG_IGN};
use rustix::process::{Pid, WaitId, WaitIdOptions, getpid, waitid};

pub use descendants::{Ending, run_with_descendants};
pub use family::Family;
pub use owner::Owner;
use signals::{change_mask, die_with, every_signal, sender_of, set_action, take, take_pending};
use witness::Witness;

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
pub struct Watched {
    child: Child,
    witness: Witness,
}

impl Watched {
    /// Starts `command`. From here on this process's signals are blocked, for `wait` to collect.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mask = change_mask(libc::SIG_BLOCK, &every_signal());
        // With SIGCHLD ignored, the kernel would discard the exit status.
        let on_child = set_action(libc::SIGCHLD, SIG_DFL);
        let (parent, witness) = (getpid(), Witness::start()?);
        let introduce = witness.introduction();
        let prepare = move || {
            die_with(parent)?;
            introduce();
            restore_sigpipe()?;
            set_action(libc::SIGCHLD, on_child);
            change_mask(libc::SIG_SETMASK, &mask);
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe calls and does not allocate.
        let child = unsafe { command.pre_exec(prepare) }.spawn()?;
        Ok(Self { child, witness })
    }

    /// Passes signals on until the child ends.
    pub fn wait(mut self) -> io::Result<ExitStatus> {
        // The signal with which the job was asked to stop, until it goes on.
        let mut stop_request = None;
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            // The shell watches this process, not the child, to learn that the job has stopped.
            if let Some(signal) = stop_request.take_if(|_| self.is_stopped()) {
                take(signal);
            }
            // SAFETY: `siginfo_t` is plain data, and both pointers are valid for the call.
            let (signal, info) = unsafe {
                let mut info = zeroed();
                (libc::sigwaitinfo(&every_signal(), &mut info), info)
            };
            match signal {
                ..0 | libc::SIGCHLD => continue,
                libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => stop_request = Some(signal),
                libc::SIGCONT => stop_request = None,
                _ => {}
            }
            if !self.has_seen(&info) {
                self.forward(&info);
            }
        }
    }

    fn is_stopped(&self) -> bool {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        matches!(waitid(WaitId::Pid(Pid::from_child(&self.child)), options), Ok(Some(_)))
    }

    /// Whether the signal went to the child as well, or came from it.
    fn has_seen(&self, info: &libc::siginfo_t) -> bool {
        let (child, sender) = (Pid::from_child(&self.child), sender_of(info));
        let went_to_group = self.witness.has_had(info.si_signo, sender);
        // The witness may have merged it with a repetition that came here a moment later.
        while went_to_group
            && info.si_signo < libc::SIGRTMIN()
            && let Some(again) = take_pending(info.si_signo)
        {
            self.witness.has_had(again.si_signo, sender_of(&again));
        }
        // SAFETY: no memory is involved. Both give zero for a group from outside our PID namespace.
        let is_in_group = unsafe { libc::getpgid(child.as_raw_pid()) == libc::getpgrp() };
        went_to_group && is_in_group
            || info.si_code == libc::SI_USER && sender == child.as_raw_pid()
    }

    fn forward(&self, info: &libc::siginfo_t) {
        let child = self.child.id() as libc::pid_t;
        // SAFETY: `SI_QUEUE` comes with a value. The child is unreaped, so the id is still its own.
        unsafe {
            match info.si_code {
                libc::SI_QUEUE => libc::sigqueue(child, info.si_signo, info.si_value()),
                _ => libc::kill(child, info.si_signo),
            }
        };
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

fn restore_sigpipe() -> io::Result<()> {
    set_action(libc::SIGPIPE, if SIGPIPE_WAS_IGNORED.load(Relaxed) { SIG_IGN } else { SIG_DFL });
    Ok(())
}
