//! A second process in the launcher's process group, which sees what the launcher cannot.
//!
//! Nothing in a signal says whether it went to one process or to its whole group. But nobody sends
//! signals to the witness, so one that reaches it went to the group, and has reached the command
//! too. Linux signals a group's newest member first, so the witness has it before the launcher asks.
//!
//! The witness also stops the command when `SIGSTOP`, which cannot be caught, stops the launcher.

use std::ffi::{c_char, c_int};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socketpair,
};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, kill_process, waitid, waitpid,
};

use super::signals::{die_with, sender_of, take_pending};

/// How often the witness looks whether the launcher is stopped, and the other way round.
const INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// A question is a signal and its sender. This in place of the signal comes with the command's id.
const INTRODUCTION: c_int = 0;

pub struct Witness {
    pid: Pid,
    socket: OwnedFd,
}

impl Witness {
    /// The caller has blocked all signals.
    pub fn start() -> io::Result<Self> {
        let (socket, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let (launcher, status) = (getpid(), File::open("/proc/self/stat").ok());
        // SAFETY: this process has one thread, so its copy may run any code.
        let pid = unsafe { libc::fork() };
        if pid < 0 {
            return Err(io::Error::last_os_error());
        }
        match Pid::from_raw(pid) {
            Some(pid) => Ok(Self { pid, socket }),
            None => {
                drop(socket);
                if die_with(launcher).is_ok() {
                    rename();
                    serve(theirs.as_fd(), status.as_ref());
                }
                // SAFETY: it ends the process, and leaves the launcher's files and buffers alone.
                unsafe { libc::_exit(0) }
            }
        }
    }

    /// What the command's process runs before `exec`. The witness forgets the signals that came
    /// before that process existed.
    pub fn introduction(&self) -> impl Fn() + Send + Sync + use<> {
        let (socket, pid) = (self.socket.as_raw_fd(), self.pid);
        move || {
            // SAFETY: the process has inherited the descriptor, and keeps it until `exec`.
            let socket = unsafe { BorrowedFd::borrow_raw(socket) };
            ask(socket, pid, [INTRODUCTION, getpid().as_raw_pid()]);
        }
    }

    /// Whether `signal` from `sender` has reached the witness. It is true once for each.
    pub fn has_had(&self, signal: c_int, sender: libc::pid_t) -> bool {
        ask(self.socket.as_fd(), self.pid, [signal, sender])
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = kill_process(self.pid, Signal::KILL);
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
    }
}

fn has_message(socket: BorrowedFd<'_>) -> bool {
    poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&INTERVAL)) == Ok(1)
}

/// False if the witness has been killed.
fn ask(socket: BorrowedFd<'_>, witness: Pid, question: [c_int; 2]) -> bool {
    let question = question.map(c_int::to_ne_bytes);
    if send(socket, question.as_flattened(), SendFlags::NOSIGNAL).is_err() {
        return false;
    }
    while !has_message(socket) {
        // It may have been stopped with the group, and only the launcher continued.
        let is_stopped = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
        if matches!(waitid(WaitId::Pid(witness), is_stopped), Ok(Some(_))) {
            let _ = kill_process(witness, Signal::CONT);
        }
    }
    let mut answer = [0];
    recv(socket, &mut answer, RecvFlags::empty()).is_ok() && answer == [1]
}

/// So that `pkill softverbs` and its kin, which mean the launcher, do not look like a signal to the
/// whole group.
fn rename() {
    unsafe extern "C" {
        static program_invocation_name: *mut c_char;
    }
    let name = c"signal-witness";
    let _ = rustix::thread::set_name(name);
    let room: usize = std::env::args_os().map(|argument| argument.len() + 1).sum();
    // SAFETY: the arguments lie one after the other from there on, and nothing reads them again.
    unsafe {
        program_invocation_name.write_bytes(0, room);
        program_invocation_name.copy_from(name.as_ptr(), name.count_bytes().min(room - 1));
    }
}

/// `launcher` is its file `stat`.
fn serve(socket: BorrowedFd<'_>, launcher: Option<&File>) {
    let (mut command, mut was_stopped) = (None, false);
    loop {
        if !has_message(socket) {
            let is_stopped = || launcher.is_some_and(is_stopped);
            let is_news = !std::mem::replace(&mut was_stopped, is_stopped()) && was_stopped;
            if let Some(command) = command.filter(|_| is_news) {
                let _ = kill_process(command, Signal::STOP);
                // The launcher may have gone on meanwhile, and passed its SIGCONT on too early.
                if !is_stopped() {
                    let _ = kill_process(command, Signal::CONT);
                }
            }
            continue;
        }
        let mut question = [[0; size_of::<c_int>()]; 2];
        if !matches!(recv(socket, question.as_flattened_mut(), RecvFlags::empty()), Ok((1.., _))) {
            return;
        }
        was_stopped = false;
        let answer = match question.map(c_int::from_ne_bytes) {
            [INTRODUCTION, pid] => {
                command = Pid::from_raw(pid);
                (1..=libc::SIGRTMAX()).for_each(|signal| while take_pending(signal).is_some() {});
                true
            }
            [signal, sender] => take_pending(signal).is_some_and(|info| sender_of(&info) == sender),
        };
        let _ = send(socket, &[answer.into()], SendFlags::NOSIGNAL);
    }
}

/// By a signal, and not by a debugger.
fn is_stopped(stat: &File) -> bool {
    let mut start = [0; 64];
    let len = stat.read_at(&mut start, 0).unwrap_or(0);
    // The state follows the name, which is in parentheses and may hold anything.
    let name_end = start[..len].iter().rposition(|&byte| byte == b')');
    name_end.and_then(|at| start.get(at + 2)) == Some(&b'T')
}
