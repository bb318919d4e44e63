//! Socket options.

use std::ffi::{c_int, c_void};
use std::time::Duration;

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET, linger, socklen_t, timeval};
use softverbs_os::Errno;
use softverbs_rsocket::{Family, Flag, Number, Options, Socket, Style};

use super::buffers::{load, store};
use super::{duration, or_status};
use crate::errno::{INVALID, Result, UNSUPPORTED};

const SOL_RDMA: c_int = 0x10000;
const RDMA_SQSIZE: c_int = 0;
const RDMA_RQSIZE: c_int = 1;
const RDMA_INLINE: c_int = 2;
const RDMA_IOMAPSIZE: c_int = 3;

enum Name {
    Flag(Flag),
    Number(Number),
    Linger,
    Timeout(fn(&mut Options) -> &mut Option<Duration>),
    /// An integer that cannot be set.
    Fact(fn(&Socket) -> c_int),
    /// What only TCP itself has: it reads as zeros, and setting it does nothing.
    Blank,
}

fn look_up(level: c_int, name: c_int) -> Result<Name> {
    Ok(match (level, name) {
        (SOL_SOCKET, libc::SO_REUSEADDR) => Name::Flag(Flag::ReuseAddress),
        (SOL_SOCKET, libc::SO_KEEPALIVE) => Name::Flag(Flag::KeepAlive),
        (SOL_SOCKET, libc::SO_OOBINLINE) => Name::Flag(Flag::OutOfBandInline),
        (SOL_SOCKET, libc::SO_BROADCAST) => Name::Flag(Flag::Broadcast),
        (SOL_SOCKET, libc::SO_SNDBUF) => Name::Number(Number::SendBuffer),
        (SOL_SOCKET, libc::SO_RCVBUF) => Name::Number(Number::ReceiveBuffer),
        (SOL_SOCKET, libc::SO_LINGER) => Name::Linger,
        (SOL_SOCKET, libc::SO_SNDTIMEO) => Name::Timeout(|options| &mut options.send_timeout),
        (SOL_SOCKET, libc::SO_RCVTIMEO) => Name::Timeout(|options| &mut options.receive_timeout),
        (SOL_SOCKET, libc::SO_ERROR) => {
            Name::Fact(|socket| socket.take_error().map_or(0, |it| it.errno().raw_os_error()))
        }
        (SOL_SOCKET, libc::SO_ACCEPTCONN) => Name::Fact(|socket| socket.is_listening().into()),
        (SOL_SOCKET, libc::SO_TYPE) => Name::Fact(|socket| match socket.style() {
            Style::Stream => libc::SOCK_STREAM,
            Style::Datagram => libc::SOCK_DGRAM,
        }),
        (SOL_SOCKET, libc::SO_DOMAIN) => Name::Fact(|socket| match socket.family() {
            Family::V4 => libc::AF_INET,
            Family::V6 => libc::AF_INET6,
        }),
        (IPPROTO_IP, libc::IP_TOS) => Name::Number(Number::TypeOfService),
        (IPPROTO_IPV6, libc::IPV6_V6ONLY) => Name::Flag(Flag::V6Only),
        (IPPROTO_TCP, libc::TCP_NODELAY) => Name::Flag(Flag::NoDelay),
        (IPPROTO_TCP, libc::TCP_MAXSEG) => Name::Number(Number::MaxSegment),
        (IPPROTO_TCP, libc::TCP_KEEPIDLE) => Name::Number(Number::KeepAliveIdle),
        (IPPROTO_TCP, libc::TCP_KEEPINTVL) => Name::Number(Number::KeepAliveInterval),
        (IPPROTO_TCP, libc::TCP_KEEPCNT) => Name::Number(Number::KeepAliveCount),
        (IPPROTO_TCP, libc::TCP_CONGESTION | libc::TCP_INFO) => Name::Blank,
        (SOL_RDMA, RDMA_SQSIZE) => Name::Number(Number::SendQueue),
        (SOL_RDMA, RDMA_RQSIZE) => Name::Number(Number::ReceiveQueue),
        (SOL_RDMA, RDMA_INLINE) => Name::Number(Number::Inline),
        (SOL_RDMA, RDMA_IOMAPSIZE) => Name::Number(Number::Mappings),
        _ => return Err(UNSUPPORTED),
    })
}

/// # Safety
/// `value` has `len` bytes.
pub unsafe extern "C" fn rsetsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *const c_void,
    len: socklen_t,
) -> c_int {
    or_status(fd, |socket| {
        // SAFETY: the caller's promise, and these are plain integers.
        let (integer, lingering, time) =
            unsafe { (load::<c_int>(value, len), load::<linger>(value, len), load(value, len)) };
        let name = look_up(level, name)?;
        if level == SOL_RDMA && socket.has_final_queues() {
            return Err(INVALID);
        }
        socket.configure(|options| {
            match name {
                Name::Flag(flag) => options.set_flag(flag, integer? != 0),
                Name::Number(number) => options.set_number(number, integer?.max(0) as u32),
                Name::Linger => {
                    let linger { l_onoff, l_linger } = lingering?;
                    options.linger =
                        (l_onoff != 0).then(|| Duration::from_secs((l_linger as u32).into()));
                }
                Name::Timeout(field) => {
                    *field(options) =
                        Some(duration(time?).ok_or(Errno::DOM)?).filter(|it| !it.is_zero());
                }
                Name::Fact(_) => return Err(Errno::NOPROTOOPT.into()),
                Name::Blank => {}
            }
            Ok(())
        })
    })
}

/// # Safety
/// `value` has `len` bytes.
pub unsafe extern "C" fn rgetsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    len: Option<&mut socklen_t>,
) -> c_int {
    or_status(fd, |socket| {
        let (len, mut options) = (len.ok_or(Errno::FAULT)?, socket.options());
        // SAFETY: the caller's promise.
        let whole = unsafe {
            match look_up(level, name)? {
                Name::Flag(flag) => store(c_int::from(options.flag(flag)), value, *len),
                Name::Number(number) => store(options.number(number), value, *len),
                Name::Linger => {
                    let l_linger = options.linger.unwrap_or_default().as_secs() as c_int;
                    store(
                        linger { l_onoff: options.linger.is_some().into(), l_linger },
                        value,
                        *len,
                    )
                }
                Name::Timeout(field) => {
                    let time = field(&mut options).unwrap_or_default();
                    let (tv_sec, tv_usec) = (time.as_secs() as _, time.subsec_micros().into());
                    store(timeval { tv_sec, tv_usec }, value, *len)
                }
                Name::Fact(fact) => store(fact(socket), value, *len),
                Name::Blank => store([0u8; 256], value, *len),
            }
        }?;
        *len = whole.min(*len);
        Ok(())
    })
}
