//! Open ports, their agents, and sending and receiving. A port's id is its descriptor.

use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use softverbs_management::mad::{CLASS, class, segment_len};
use softverbs_management::port::{MadPort, Message, Packet, RetryPolicy};
use softverbs_management::{Outages, Registration};
use softverbs_observe::faults::is_ruled_down;
use softverbs_os::fork::Generation;
use softverbs_os::{Errno, cancellation, readiness, say};
use softverbs_proto::ids::Lid;
pub use umad_open_port as umad_open_smi_port;

use super::buffer::{Buffer, umad_dump, umad_get_mad};
use super::open_ports::ports;
use super::{choose, negative, not_found_errno, or_negative, umad_debug};
use crate::arguments::{Out, array, store};
use crate::errno::{Error, INVALID, Result, or_errno, or_minus_one};
use crate::sys::*;

const USER_RMPP: u32 = 1;
const NOT_A_PORT: Error = Error::plain(Errno::BADF);

/// The process that first opened a port, which may be an ancestor of this one.
static FIRST_OPENER: OnceLock<Generation> = OnceLock::new();

fn find(id: c_int) -> Result<Arc<MadPort>> {
    let port = ports().lock().iter().find(|port| port.descriptor() == id).cloned();
    if port.is_none() && FIRST_OPENER.get().is_some_and(|it| !it.is_current()) {
        static SAID: AtomicBool = AtomicBool::new(false);
        if !SAID.swap(true, Ordering::Relaxed) {
            say(format_args!("a management port does not survive fork; open it in the child"));
        }
    }
    port.ok_or(NOT_A_PORT)
}

/// # Safety
/// `name` is null or a C string.
pub unsafe extern "C" fn umad_open_port(name: *const c_char, port: c_int) -> c_int {
    or_negative(|| {
        // SAFETY: the caller's promise.
        let (host, adapter) = unsafe { choose(name, port, not_found_errno(port, Errno::INVAL)) }?;
        let Some(site) = host.site.clone() else {
            say(format_args!("an Ethernet port has no subnet to manage; use --link infiniband"));
            return Err(INVALID);
        };
        softverbs_management::joins::Joins::tidy_up(&site);
        let outages = Outages::new(&site, &host.adapters, is_ruled_down)?;
        let port = Arc::new(MadPort::open(site, adapter.port.id, outages)?);
        ports().lock().push(port.clone());
        FIRST_OPENER.get_or_init(Generation::current);
        Ok(port.descriptor())
    })
}

pub extern "C" fn umad_close_port(id: c_int) -> c_int {
    or_negative(|| {
        let port = ports().lock().extract_if(.., |port| port.descriptor() == id).next();
        port.inspect(|port| port.close());
        Ok(0)
    })
}

pub extern "C" fn umad_get_fd(id: c_int) -> c_int {
    id
}

fn method_bits(mask: Option<&[u64; 2]>) -> u128 {
    mask.map_or(0, |&[low, high]| u128::from(high) << 64 | u128::from(low))
}

/// The older calls report every refusal as `EPERM`.
fn register(id: c_int, what: Registration, rmpp_version: u8) -> Result<c_int> {
    let agent =
        find(id).ok().and_then(|port| port.register(what.checked(rmpp_version, false).ok()?).ok());
    Ok(agent.ok_or(Errno::PERM)? as c_int)
}

pub extern "C" fn umad_register(
    id: c_int,
    class: c_int,
    version: c_int,
    rmpp_version: u8,
    methods: Option<&[u64; 2]>,
) -> c_int {
    /// The OUI of OpenIB's own tools, which those use without naming it.
    const OPENIB: u32 = 0x00_1405;
    let (class, version, methods) = (class as u8, version as u8, method_bits(methods));
    let what = Registration { class, version, oui: OPENIB, methods, whole_transfers: false };
    or_negative(|| register(id, what, rmpp_version))
}

pub extern "C" fn umad_register_oui(
    id: c_int,
    class: c_int,
    rmpp_version: u8,
    oui: Option<&[u8; 3]>,
    methods: Option<&[u64; 2]>,
) -> c_int {
    or_negative(|| {
        let class = u8::try_from(class).ok().filter(|&class| class::has_oui(class));
        let (class, &[a, b, c]) = class.zip(oui).ok_or(INVALID)?;
        let (oui, methods) = (u32::from_be_bytes([0, a, b, c]), method_bits(methods));
        let what = Registration { class, version: 1, oui, methods, whole_transfers: false };
        register(id, what, rmpp_version)
    })
}

/// Returns a positive error number.
pub extern "C" fn umad_register2(
    id: c_int,
    attr: Option<&mut umad_reg_attr>,
    agent: Out<u32>,
) -> c_int {
    or_errno(|| {
        let (attr, agent) = attr.zip(agent).ok_or(INVALID)?;
        if class::has_oui(attr.mgmt_class) && !(1..1 << 24).contains(&attr.oui) {
            return Err(INVALID);
        }
        let what = Registration {
            class: attr.mgmt_class,
            version: attr.mgmt_class_version,
            oui: attr.oui,
            methods: method_bits(Some(&attr.method_mask)),
            whole_transfers: false,
        };
        let outcome = cancellation::postponed(|| {
            let port = find(id).or(Err(Errno::BADF))?;
            if attr.flags & !USER_RMPP != 0 {
                return Err(Errno::INVAL);
            }
            port.register(what.checked(attr.rmpp_version, attr.flags == USER_RMPP)?)
        });
        if let Err(Errno::INVAL | Errno::ADDRINUSE) = outcome {
            // rdma-core takes this for an old kernel's answer, and reports that no flag works.
            attr.flags = 0;
            return Err(INVALID);
        }
        store(Some(agent), outcome?)
    })
}

pub extern "C" fn umad_unregister(id: c_int, agent: c_int) -> c_int {
    cancellation::postponed(|| {
        or_minus_one(|| Ok(find(id)?.unregister(agent as u32).map(|()| 0)?))
    })
}

/// Any failure returns `-EIO`, and has its reason in `errno`.
///
/// # Safety
/// `buffer` is null, or has `length` bytes after its header.
pub unsafe extern "C" fn umad_send(
    id: c_int,
    agent: c_int,
    buffer: *mut Buffer,
    length: c_int,
    timeout_ms: c_int,
    retries: c_int,
) -> c_int {
    let outcome = or_negative(|| {
        // SAFETY: the caller's promise.
        let (port, head) = (find(id)?, unsafe { buffer.as_mut() }.ok_or(INVALID)?);
        // A negative timeout is as good as endless.
        let (agent_id, timeout_ms, retries) =
            (agent as u32, timeout_ms as u32, retries.max(0) as u32);
        head.header = ib_user_mad { agent_id, timeout_ms, retries, ..head.header };
        if umad_debug(-1) > 1 {
            umad_dump(Some(head));
        }
        let ib_mad_addr { qpn, lid, sl, path_bits, pkey_index, .. } = head.header.addr;
        // SAFETY: the caller's promise.
        let mad = unsafe { array(umad_get_mad(buffer), length) }?.into();
        let packet = Packet {
            lid: Lid(u16::from_be(lid)),
            path_bits,
            sl,
            pkey: port.end().pkey(pkey_index),
            mad,
        };
        let timeout = Duration::from_millis(timeout_ms.into());
        // SAFETY: the header is 64 bytes of integers, with no padding.
        let header = unsafe { buffer.cast::<[u8; size_of::<Buffer>()]>().read() };
        let retry_policy = (timeout_ms != 0).then_some(RetryPolicy { timeout, retries, header });
        port.send(agent_id, packet, u32::from_be(qpn), retry_policy)?;
        Ok(0)
    });
    if outcome < 0 { -libc::EIO } else { 0 }
}

fn header_of(message: &Message, port: &MadPort) -> ib_user_mad {
    if let Some(RetryPolicy { header, .. }) = message.timed_out {
        // SAFETY: any bytes are a header, and these were one.
        let sent = unsafe { header.as_ptr().cast::<ib_user_mad>().read_unaligned() };
        return ib_user_mad { status: libc::ETIMEDOUT as u32, ..sent };
    }
    let Packet { lid, path_bits, sl, pkey, ref mad } = message.packet;
    let qpn = u32::from(!class::is_subnet_management(mad[CLASS]));
    let pkey_index = port.pkey_index(pkey);
    ib_user_mad {
        agent_id: message.agent,
        length: (size_of::<Buffer>() + mad.len()) as u32,
        addr: ib_mad_addr {
            qpn: qpn.to_be(),
            lid: lid.0.to_be(),
            sl,
            path_bits,
            pkey_index,
            ..Default::default()
        },
        ..Default::default()
    }
}

/// The agent of the message that was waiting. One that does not fit stays, and its start is copied.
///
/// # Safety
/// `buffer` has room for `length` bytes after its header.
unsafe fn take(id: c_int, buffer: *mut Buffer, length: &mut c_int) -> Result<Option<c_int>> {
    let (port, room) = (find(id)?, usize::try_from(*length).or(Err(INVALID))?);
    let copy = |message: &Message| {
        let mad = &message.packet.mad;
        let first_segment = mad.len().min(segment_len(mad));
        if room < first_segment {
            return (false, Err(INVALID));
        }
        let fits = mad.len() <= room;
        // SAFETY: the caller's promise, and no more is copied than there is room for.
        unsafe {
            buffer.write(Buffer { header: header_of(message, &port) });
            umad_get_mad(buffer)
                .copy_from(mad.as_ptr(), if fits { mad.len() } else { first_segment });
        }
        *length = mad.len() as c_int;
        (fits, if fits { Ok(message.agent as c_int) } else { Err(Errno::NOSPC.into()) })
    };
    port.receive(copy).transpose()
}

/// A cancellation point, so nothing here may need dropping.
///
/// # Safety
/// `buffer` is null, or has room for `length` bytes after its header.
pub unsafe extern "C" fn umad_recv(
    id: c_int,
    buffer: *mut Buffer,
    length: Option<&mut c_int>,
    timeout_ms: c_int,
) -> c_int {
    let receive = || {
        let (length, start) =
            (length.filter(|_| !buffer.is_null()).ok_or(INVALID)?, Instant::now());
        loop {
            // SAFETY: the caller's promise.
            if let Some(agent) = cancellation::postponed(|| unsafe { take(id, buffer, length) })? {
                return Ok(agent);
            }
            // Another thread may take the message that wakes us.
            match timeout_ms {
                // This looks again only so that a thread that spins here can be cancelled.
                0 => wait(id, 0).or(Err(Errno::WOULDBLOCK))?,
                ..0 => wait(id, -1)?,
                _ => wait(
                    id,
                    (timeout_ms as u128).saturating_sub(start.elapsed().as_millis()) as c_int,
                )?,
            }
        }
    };
    negative(receive())
}

fn wait(id: c_int, timeout_ms: c_int) -> Result {
    match readiness::wait(id, timeout_ms) {
        Ok(true) => Ok(()),
        Ok(false) => Err(Errno::TIMEDOUT.into()),
        Err(_) => Err(Errno::IO.into()),
    }
}

/// A cancellation point too.
pub extern "C" fn umad_poll(id: c_int, timeout_ms: c_int) -> c_int {
    negative(wait(id, timeout_ms).map(|()| 0))
}
