//! The paths at which programs look for adapters, and the directory that stands in for them.
//!
//! Every file call of every program comes through here, perhaps in a signal handler or before
//! `malloc` works. So nothing allocates or locks, and only a path that may be ours costs a system call.

use std::ffi::{CStr, c_char};
use std::io::Write;
use std::os::fd::{AsRawFd, RawFd};

use libc::{sockaddr, socklen_t};
use rustix::fs::{Access, Mode, OFlags};
use rustix::net::SocketAddrUnix;
use rustix::net::addr::SocketAddrArg;
use softverbs_proto::hardware_counters::is_hardware_counter;

use crate::Errno;

/// Names the directory that has our [`ROOTS`] below it.
pub const VARIABLE: &str = as_text(C_VARIABLE);
const C_VARIABLE: &CStr = c"SOFTVERBS_MACHINE";
/// Names the directory that stands in for `/run`, for the files of this host's ibacm.
pub const IBACM_VARIABLE: &str = as_text(C_IBACM_VARIABLE);
const C_IBACM_VARIABLE: &CStr = c"SOFTVERBS_IBACM";

const fn as_text(name: &CStr) -> &str {
    let Ok(name) = name.to_str() else { unreachable!() };
    name
}

pub const ADAPTER_CLASS: &str = "/sys/class/infiniband";
pub const VERBS_CLASS: &str = "/sys/class/infiniband_verbs";
/// Where the links in the two classes lead.
pub const BUS: &str = "/sys/devices/softverbs";
pub const NODES: &str = "/dev/infiniband";

const ROOTS: [&str; 4] = [ADAPTER_CLASS, VERBS_CLASS, BUS, NODES];
/// These stand in only on a machine that lacks them.
pub const IBACM_ADDRESSES: &str = "/etc/rdma/ibacm_addr.cfg";
pub const IBACM_OPTIONS: &str = "/etc/rdma/ibacm_opts.cfg";
const IBACM_LOCK: &[u8] = b"/ibacm.pid";
const IBACM_FILES: [&[u8]; 5] =
    [IBACM_LOCK, b"/ibacm.sock", b"/ibacm-unix.sock", b"/ibacm.port", b"/ibacm-tcp.port"];
const PATH_MAX: usize = libc::PATH_MAX as usize;

/// A path that is to be looked up below another directory.
#[derive(Clone, Copy)]
pub struct Redirect<'a> {
    machine: &'a [u8],
    path: &'a CStr,
    /// How many of the path's first bytes that directory takes the place of.
    replaced: usize,
}

impl<'a> Redirect<'a> {
    /// As the program gave it.
    pub fn path(self) -> &'a CStr {
        self.path
    }

    /// `None` for a path that is to be left alone.
    ///
    /// # Safety
    /// `path` is null or a C string. Neither it nor the environment changes while the result lives.
    #[inline]
    pub unsafe fn of(path: *const c_char) -> Option<Self> {
        // SAFETY: the caller's promise, and a C string has a first byte.
        let path =
            unsafe { (!path.is_null() && *path as u8 == b'/').then(|| CStr::from_ptr(path)) };
        let (path, bytes) = path.map(|path| (path, path.to_bytes()))?;
        let is_missing = || rustix::fs::access(path, Access::EXISTS) == Err(Errno::NOENT);
        let is_configuration = [IBACM_ADDRESSES, IBACM_OPTIONS].map(str::as_bytes).contains(&bytes);
        // SAFETY: the caller's promise.
        unsafe {
            match is_ours(bytes) || is_configuration && is_missing() {
                true => Some(Self { machine: directory(C_VARIABLE)?, path, replaced: 0 }),
                false => Self::of_ibacm(path.as_ptr()),
            }
        }
    }

    /// The same, but only for the files that ibacm makes while it runs. Each host has its own.
    ///
    /// # Safety
    /// As for [`Self::of`].
    #[inline]
    pub unsafe fn of_ibacm(path: *const c_char) -> Option<Self> {
        // SAFETY: the caller's promise.
        let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?;
        let bytes = path.to_bytes();
        let name = bytes.strip_prefix(b"/var").unwrap_or(bytes).strip_prefix(b"/run")?;
        let replaced = IBACM_FILES.contains(&name).then(|| bytes.len() - name.len())?;
        // SAFETY: the caller's promise.
        Some(Self { machine: unsafe { directory(C_IBACM_VARIABLE) }?, path, replaced })
    }

    fn rest(self) -> &'a [u8] {
        &self.path.to_bytes()[self.replaced..]
    }

    /// Calls `call` with what the open file `fd` stands in for, if it is one of ours. A program
    /// reaches those by a relative path too, once it has entered or opened their directory.
    ///
    /// # Safety
    /// The environment does not change meanwhile.
    #[cold]
    #[inline(never)]
    pub unsafe fn of_open_file<T>(fd: RawFd, call: impl FnOnce(Redirect<'_>) -> T) -> Option<T> {
        let (mut link, mut target) = ([0; 32], [0; PATH_MAX]);
        write!(&mut link[..], "/proc/self/fd/{fd}").ok()?;
        let link = CStr::from_bytes_until_nul(&link).ok()?;
        rustix::fs::readlinkat_raw(rustix::fs::CWD, link, &mut target[..]).ok()?;
        // SAFETY: the caller's promise.
        let machine = unsafe { directory(C_VARIABLE) }?;
        let path = CStr::from_bytes_until_nul(target.strip_prefix(machine)?).ok()?;
        is_ours(path.to_bytes()).then(|| call(Redirect { machine, path, replaced: 0 }))
    }

    /// Calls `call` with the path that stands in.
    // Out of line, so that calls for other paths do not need this much stack.
    #[cold]
    #[inline(never)]
    pub fn follow<T>(self, call: impl FnOnce(&CStr) -> T) -> Result<T, Errno> {
        if self.rest() == IBACM_LOCK {
            // ibacm takes its lock before it joins the fabric, whose directory may not be there yet.
            let _ = rustix::fs::mkdir(self.machine, Mode::RWXU);
        }
        let mut buffer = [0; PATH_MAX];
        let bytes = self.machine.iter().chain(self.rest());
        buffer.iter_mut().zip(bytes).for_each(|(to, &byte)| *to = byte);
        CStr::from_bytes_until_nul(&buffer).map(call).or(Err(Errno::NAMETOOLONG))
    }

    /// Calls `call` with the address of the socket that stands in, however long that one's path is.
    #[cold]
    #[inline(never)]
    pub fn follow_to_socket<T>(
        self,
        call: impl FnOnce(*const sockaddr, socklen_t) -> T,
    ) -> Result<T, Errno> {
        let dir = rustix::fs::open(self.machine, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let (mut path, name) = ([0; 64], str::from_utf8(self.rest()).or(Err(Errno::INVAL))?);
        write!(&mut path[..], "/proc/self/fd/{}{name}", dir.as_raw_fd()).or(Err(Errno::INVAL))?;
        let address =
            SocketAddrUnix::new(CStr::from_bytes_until_nul(&path).or(Err(Errno::INVAL))?)?;
        let address = address.as_any();
        Ok(crate::cancellation::postponed(|| call(address.as_ptr().cast(), address.addr_len())))
    }

    /// Turns what the stand-in resolved to into the path that a real adapter would have there.
    ///
    /// # Safety
    /// `resolved` is null or a C string that may be changed.
    pub unsafe fn restore(self, resolved: *mut c_char) {
        if resolved.is_null() {
            return;
        }
        // SAFETY: the caller's promise.
        let whole = unsafe { CStr::from_ptr(resolved) }.to_bytes_with_nul();
        let rest = whole.strip_prefix(self.machine).filter(|rest| rest.starts_with(b"/"));
        if let Some(length) = rest.map(<[u8]>::len).filter(|_| self.replaced <= self.machine.len())
        {
            // SAFETY: the ranges lie in the string, and the first bytes of the path are not in it.
            unsafe {
                resolved.add(self.replaced).copy_from(resolved.add(self.machine.len()), length);
                resolved.copy_from(self.path.as_ptr(), self.replaced);
            }
        }
    }
}

/// Whether the program has a simulated adapter's files.
pub fn is_on() -> bool {
    // SAFETY: the result is not kept.
    unsafe { directory(C_VARIABLE) }.is_some()
}

/// The directory that this variable names.
///
/// # Safety
/// The environment does not change while the result lives.
#[inline]
unsafe fn directory<'a>(variable: &CStr) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    let value = unsafe { crate::settings::environ::get(variable) }?;
    Some(value.to_bytes()).filter(|machine| machine.starts_with(b"/"))
}

/// Whether a path is relative, and has the name of one of a port's files that change. Only those
/// are worth the system call of [`Redirect::of_open_file`].
///
/// # Safety
/// `path` is null or a C string.
#[inline]
pub unsafe fn may_be_port_file(path: *const c_char) -> bool {
    const STARTS: [&str; 10] = [
        "state",
        "phys_",
        "rate",
        "cap_",
        "lid",
        "sm_",
        "port_",
        "link_",
        "unicast_",
        "multicast_",
    ];
    // SAFETY: the caller's promise, and a C string has a first byte.
    let path = unsafe { (!path.is_null() && *path as u8 != b'/').then(|| CStr::from_ptr(path)) };
    path.and_then(|path| path.to_bytes().rsplit(|&byte| byte == b'/').next()).is_some_and(|name| {
        // The entries of the GID and P_Key tables are numbers.
        matches!(name, [b'0'..=b'9'] | [b'0'..=b'9', b'0'..=b'9'])
            || STARTS.iter().any(|start| name.starts_with(start.as_bytes()))
            || is_hardware_counter(name)
    })
}

/// Whether an absolute path is one of [`ROOTS`], or starts with one.
fn is_ours(path: &[u8]) -> bool {
    // Nearly every path ends here.
    if !matches!(components(path).next(), Some(b"sys" | b"dev")) {
        return false;
    }
    ROOTS.iter().any(|root| {
        let mut path = components(path);
        components(root.as_bytes()).all(|component| path.next() == Some(component))
    })
}

fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|component| !matches!(component, [] | [b'.']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_components_match() {
        for ours in
            ["/dev/infiniband", "/sys/class/infiniband_verbs/", "//sys/./class//infiniband/x"]
        {
            assert!(is_ours(ours.as_bytes()), "{ours}");
        }
        for other in
            ["/", "/sys/class", "/sys/class/infiniband_mad", "/dev/infiniban", "/a/dev/infiniband"]
        {
            assert!(!is_ours(other.as_bytes()), "{other}");
        }
    }

    #[test]
    fn a_path_that_does_not_fit_is_refused_and_not_cut() {
        let path = c"/dev/infiniband";
        let length =
            |machine: &[u8]| Redirect { machine, path, replaced: 0 }.follow(CStr::count_bytes);
        let room = PATH_MAX - 1 - path.count_bytes();
        assert_eq!(length(&vec![b'/'; room]), Ok(PATH_MAX - 1));
        assert_eq!(length(&vec![b'/'; room + 1]), Err(Errno::NAMETOOLONG));
    }
}
