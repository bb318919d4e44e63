//! libibumad. Its functions return a negative error number, and set `errno` too.

pub mod adapter;
pub mod buffer;
pub mod list;
pub mod names;
mod open_ports;
pub mod port;

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicI32, Ordering};

use softverbs_management::{Host, SiteError};
use softverbs_os::fork::{self, ProcessLocal};
use softverbs_os::settings::Settings;
use softverbs_os::{Errno, cancellation, say};
use softverbs_proto::adapter::Adapter;

use crate::errno::Result;

static HOST: ProcessLocal<Result<Host, Errno>> = ProcessLocal::new();
static DEBUG_LEVEL: AtomicI32 = AtomicI32::new(0);

/// For a call that does not wait, and so is no cancellation point.
fn or_negative(call: impl FnOnce() -> Result<c_int>) -> c_int {
    negative(cancellation::postponed(call))
}

fn negative(outcome: Result<c_int>) -> c_int {
    outcome.unwrap_or_else(|error| -error.report())
}

/// The process joins its fabric with the first call that needs it, and stays until it exits.
fn host() -> Result<&'static Host> {
    let join = || {
        // Programs report this as a missing device at best, so it is said even when quiet.
        let settings = Settings::from_env().map_err(|error| {
            say(format_args!("{error}"));
            Errno::INVAL
        })?;
        fork::at_exit(leave_at_exit);
        let tell = |error: SiteError| {
            say(format_args!("{error}"));
            error.errno()
        };
        Host::join(&settings).map_err(tell)
    };
    cancellation::postponed(|| HOST.get_or_init(join)).as_ref().map_err(|&errno| errno.into())
}

extern "C" fn leave_at_exit() {
    if let Some(Ok(host)) = HOST.get() {
        cancellation::postponed(|| {
            open_ports::unlink_all();
            host.leave();
        });
    }
}

/// The adapter with this name, or for null the one whose port is furthest up. Port 0 is any port.
/// rdma-core's calls differ in how they say that there is `none`.
///
/// # Safety
/// `name` is null or a C string.
unsafe fn choose(
    name: *const c_char,
    port: c_int,
    none: Errno,
) -> Result<(&'static Host, Adapter)> {
    let host = host()?;
    // SAFETY: the caller's promise.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_bytes());
    let named =
        host.adapters.iter().filter(|it| name.is_none_or(|name| name == it.name().as_bytes()));
    let named = named.filter(|it| port == 0 || port == it.port_num().into());
    let adapter = named.min_by_key(|&&adapter| std::cmp::Reverse(host.port(adapter).attr().state));
    Ok((host, *adapter.ok_or(none)?))
}

/// The ports of the device that has this one.
fn ports_of(host: &Host, adapter: Adapter) -> impl Iterator<Item = Adapter> + Clone {
    host.adapters.iter().copied().filter(move |it| it.device_index() == adapter.device_index())
}

/// The first port of each device.
fn devices(host: &Host) -> impl DoubleEndedIterator<Item = Adapter> + Clone {
    host.adapters.iter().copied().filter(|adapter| adapter.port_num() == 1)
}

/// What a call fails with if nothing has the name and the port. rdma-core searches only when it is
/// given no port, and otherwise fails as it goes on to use the one that it was given.
fn not_found_errno(port: c_int, in_use: Errno) -> Errno {
    if port == 0 { Errno::NODEV } else { in_use }
}

pub extern "C" fn umad_init() -> c_int {
    0
}

pub extern "C" fn umad_done() -> c_int {
    0
}

/// From level 2, each MAD's address is printed as it is sent.
pub extern "C" fn umad_debug(level: c_int) -> c_int {
    if level >= 0 {
        DEBUG_LEVEL.store(level, Ordering::Relaxed);
    }
    DEBUG_LEVEL.load(Ordering::Relaxed)
}
