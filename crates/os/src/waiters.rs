//! Finds out whether a thread of this process is blocked on a descriptor, from `/proc`.

use std::fs::{self, File};
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;

use libc::c_long;

/// How a thread waits for a descriptor to become readable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Waiter {
    None,
    /// Something else may end its wait.
    AmongOthers,
    Alone,
}

/// Longer lists are not looked through.
const MOST_DESCRIPTORS: u64 = 4096;

/// The thread that depends most on `fd`. `None` if the kernel does not tell.
pub fn waiter_on(fd: RawFd) -> Option<Waiter> {
    let tasks = fs::read_dir("/proc/self/task").ok()?.flatten();
    let calls = tasks.filter_map(|task| fs::read_to_string(task.path().join("syscall")).ok());
    let waiter = |call: String| match waited_for(&call).filter(|fds| fds.contains(&fd)) {
        None => Waiter::None,
        Some(fds) if fds.len() == 1 => Waiter::Alone,
        Some(_) => Waiter::AmongOthers,
    };
    calls.map(waiter).max()
}

/// The descriptors that a system call waits for. `call` is its number, and its arguments in
/// hexadecimal.
fn waited_for(call: &str) -> Option<Vec<RawFd>> {
    let mut words = call.split(' ');
    let number: c_long = words.next()?.parse().ok()?;
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let (first, second) = (argument()?, argument()?);
    #[cfg(target_arch = "x86_64")]
    let number = match number {
        libc::SYS_poll => libc::SYS_ppoll,
        libc::SYS_select => libc::SYS_pselect6,
        libc::SYS_epoll_wait => libc::SYS_epoll_pwait,
        other => other,
    };
    match number {
        libc::SYS_read => Some(vec![first as RawFd]),
        libc::SYS_ppoll => {
            let entries = read_memory(
                first,
                second.min(MOST_DESCRIPTORS) * size_of::<libc::pollfd>() as u64,
            )?;
            let entries = entries.as_chunks::<{ size_of::<libc::pollfd>() }>().0;
            Some(
                entries
                    .iter()
                    .map(|&[a, b, c, d, ..]| RawFd::from_ne_bytes([a, b, c, d]))
                    .collect(),
            )
        }
        libc::SYS_pselect6 => {
            let count = first.min(MOST_DESCRIPTORS);
            let set = read_memory(second, count.div_ceil(8))?;
            Some(
                (0..count as RawFd)
                    .filter(|fd| set[*fd as usize / 8] >> (fd % 8) & 1 != 0)
                    .collect(),
            )
        }
        libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => {
            let members = fs::read_to_string(format!("/proc/self/fdinfo/{first}")).ok()?;
            let member =
                |line: &str| line.strip_prefix("tfd:")?.split_whitespace().next()?.parse().ok();
            Some(members.lines().filter_map(member).collect())
        }
        _ => None,
    }
}

/// The thread may have gone on meanwhile, and freed these bytes. So the kernel reads them.
fn read_memory(address: u64, len: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; len as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
}
