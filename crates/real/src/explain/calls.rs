//! Set-up calls that have failed with `errno`. Each function gives `None` if no rule finds fault.

use rustix::process::{Resource, getrlimit};
use softverbs_observe::Error;
use softverbs_observe::calls::{self, Failure, Subject};
use softverbs_observe::explain::one_end;
use softverbs_observe::log::Finding;
use softverbs_os::Errno;
use softverbs_os::mapping::pages;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::{AddressVector, LinkLayer};
use softverbs_proto::ids::PdId;
use softverbs_proto::qp::{AttrMask, QpAttr, QpCap, within};
use softverbs_proto::region::{Access, Region, RegisterError};
use softverbs_proto::route;
use softverbs_proto::transition::{self, ModifyError};
use softverbs_sys::convert::qp_attr_from_c;
use softverbs_sys::*;

use crate::objects::{Context, Qp};

/// Programs try many things that may fail, so this is told only if the program then gives up.
pub fn unexplained(name: &'static str, errno: Errno, hint: &str) {
    let what = format!("{name} failed with {}", softverbs_fault::errno_name(errno.raw_os_error()));
    let why =
        format!("it breaks no rule that is known here{hint}; `dmesg` may have the driver's reason");
    calls::hold(Finding { topic: name, what, why });
}

fn failure(outcome: Result<(), Error>) -> Option<Failure> {
    outcome.err().map(Failure::from)
}

/// If the process has no room to lock `wanted` more bytes.
fn locked_memory(errno: Errno, wanted: u64) -> Option<Failure> {
    // With a limit of zero, Linux gives the latter.
    let limit = getrlimit(Resource::Memlock)
        .current
        .filter(|_| matches!(errno, Errno::NOMEM | Errno::PERM))?;
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmPin:")?.strip_suffix("kB"))?;
    let locked = kibibytes.trim().parse::<u64>().ok()? << 10;
    let error = Error::LockedMemory { wanted, locked, limit, setting: "`ulimit -l`" };
    (locked.saturating_add(wanted) > limit).then(|| error.into())
}

/// The same for a queue, of which only the provider knows how much more than 64 bytes an entry takes.
fn locked_queue(errno: Errno, entries: u32) -> Option<Failure> {
    locked_memory(errno, pages(0, 64 * u64::from(entries)).end)
}

pub fn register(
    errno: Errno,
    (address, len): (u64, u64),
    iova: u64,
    access: Access,
) -> Option<Failure> {
    let error = match Region::new(PdId(0), address, len, iova, access) {
        Err(error) => error.into(),
        Ok(_) if errno == Errno::FAULT => Error::System(errno),
        Ok(_) if len == 0 => RegisterError::Empty.into(),
        Ok(region) => {
            let pages = Some(pages(address, len)).filter(|_| region.is_pinned())?;
            return locked_memory(errno, pages.end - pages.start);
        }
    };
    Some(Failure::from(error).about(Subject::Memory { address, len }))
}

pub fn create_cq(errno: Errno, context: &Context, entries: u32, vector: u32) -> Option<Failure> {
    let limits = &context.port(1)?.adapter.profile.limits;
    let last_vector = context.original.context.num_comp_vectors.cast_unsigned().saturating_sub(1);
    let check = || {
        calls::check_cq_size(entries, limits)?;
        Ok(within("comp_vector", vector.into(), last_vector).map(drop)?)
    };
    failure(check()).or_else(|| locked_queue(errno, entries))
}

pub fn create_srq(errno: Errno, context: &Context, attr: ibv_srq_attr) -> Option<Failure> {
    let limits = &context.port(1)?.adapter.profile.limits;
    let check = || {
        within("max_wr", attr.max_wr.into(), limits.max_srq_wr)?;
        Ok(within("max_sge", attr.max_sge.into(), limits.max_srq_sge).map(drop)?)
    };
    failure(check()).or_else(|| locked_queue(errno, attr.max_wr))
}

pub fn create_qp(errno: Errno, context: &Context, asked: QpCap, has_srq: bool) -> Option<Failure> {
    let granted = context.port(1)?.adapter.profile.grant(asked, has_srq);
    failure(granted.map(drop).map_err(Error::from))
        .or_else(|| locked_queue(errno, asked.max_send_wr))
}

/// On Ethernet, Linux looks up the destination's MAC address during the call.
fn unresolved(errno: Errno, adapter: Adapter, address: &AddressVector) -> Option<Failure> {
    let to = address.grh.filter(|_| adapter.link == LinkLayer::Ethernet)?.dgid.ip();
    let trouble = match errno {
        Errno::NETUNREACH | Errno::HOSTUNREACH | Errno::NODEV => {
            "no route of its interface leads there"
        }
        Errno::TIMEDOUT => "nobody answers for that address",
        _ => return None,
    };
    let why = one_end::unroutable(adapter, address).unwrap_or_else(|| {
        format!("{trouble}; see `ip route`, and check the GID that was exchanged")
    });
    Some(Failure::described(errno, format_args!("GID {to} cannot be reached: {why}")))
}

pub fn create_ah(errno: Errno, context: &Context, address: &AddressVector) -> Option<Failure> {
    let adapter = context.port(address.port_num)?.adapter;
    failure(route::route(adapter, address).map(drop).map_err(Error::from))
        .or_else(|| unresolved(errno, adapter, address))
}

pub fn modify_qp(errno: Errno, qp: &Qp, new: &ibv_qp_attr, mask: AttrMask) -> Option<Failure> {
    let new = match qp_attr_from_c(new, mask) {
        Ok(new) => new,
        Err(words) => return Some(Failure::mistake(errno, words)),
    };
    let (transport, old) = (qp.setup.transport.filter(|_| !qp.device().is_iwarp)?, qp.attr()?);
    let port = if mask.contains(AttrMask::PORT) { new.port_num } else { old.port_num };
    let adapter = qp.context.port(port)?.adapter;
    let old = QpAttr { port_num: adapter.port_num(), ..old };
    let address = mask.contains(AttrMask::AV).then(|| unresolved(errno, adapter, &new.address));
    // Whether a QP takes a rate limit depends on its driver.
    let error =
        match transition::modify(adapter, transport, &old, &new, mask - AttrMask::RATE_LIMIT) {
            Err(error @ ModifyError::Address(_)) => error,
            _ if matches!(address, Some(Some(_))) => return address.flatten(),
            Err(error) => error,
            Ok(next) if mask.contains(AttrMask::PATH_MTU) && next.path_mtu > adapter.mtu() => {
                ModifyError::MtuTooLarge {
                    asked: next.path_mtu.bytes(),
                    active: adapter.mtu().bytes(),
                }
            }
            Ok(_) => return None,
        };
    Some(Failure::from(Error::from(error)).about(Subject::Qp(qp.qpn)))
}
