//! Runs a command for a limited time, and leaves none of its descendants behind.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, setsid, wait,
};

use super::family::Process;
use super::signals::{Interruptions, change_mask, every_signal, set_action};

pub enum Ending {
    /// If the run was interrupted, this is as if the command had died of that signal.
    Exited(ExitStatus),
    TimedOut,
}

/// The run is also interrupted when this process's standard input closes, or by a signal that asks it
/// to end. Orphans come to this process, so even a daemon is found.
pub fn run_with_descendants(command: &mut Command, timeout: Duration) -> io::Result<Ending> {
    set_child_subreaper(Some(getpid()))?;
    // A signal to our parent's group, `SIGKILL` too, must leave this process alive to clear up. The
    // command also cannot be stopped for using a terminal that it is not in the foreground of.
    let _ = setsid();
    let mask = change_mask(libc::SIG_BLOCK, &every_signal());
    set_action(libc::SIGCHLD, libc::SIG_DFL);
    let unblock = move || {
        change_mask(libc::SIG_SETMASK, &mask);
        Ok(())
    };
    // SAFETY: the closure makes one async-signal-safe call.
    let child = unsafe { command.process_group(0).pre_exec(unblock) }.spawn()?;
    let ending = watch(Pid::from_child(&child), Instant::now() + timeout);
    // Killing a process hands its children over to us, so this goes on until none is left.
    loop {
        children().for_each(|child| _ = kill_process(child, Signal::KILL));
        if wait(WaitOptions::empty()).is_err() {
            return ending;
        }
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
    }
}

fn watch(child: Pid, deadline: Instant) -> io::Result<Ending> {
    let signals = Interruptions::watch()?;
    let (stdin, interrupted) =
        (io::stdin(), |signal| Ok(Ending::Exited(ExitStatus::from_raw(signal))));
    loop {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == child {
                return Ok(Ending::Exited(ExitStatus::from_raw(status.as_raw())));
            }
        }
        let Some(left) = deadline.checked_duration_since(Instant::now()) else {
            return Ok(Ending::TimedOut);
        };
        let sources = &mut [stdin.as_fd(), signals.as_fd()]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let _ = poll(sources, Timespec::try_from(left).ok().as_ref());
        if !sources[0].revents().is_empty() {
            return interrupted(libc::SIGHUP);
        }
        if let Some(signal) = signals.take() {
            return interrupted(signal);
        }
    }
}

/// A child's id stays its own until we wait for it, so it is safe to signal.
fn children() -> impl Iterator<Item = Pid> {
    Process::all().filter(|it| it.parent == getpid().as_raw_pid()).map(|it| it.pid)
}
