//! From names to addresses, by way of the C library's resolver; and to routes, by way of ibacm.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;

use libc::{EAI_NONAME, EAI_SERVICE, SOCK_DGRAM, SOCK_STREAM, sockaddr, socklen_t};
use rustix::io::Errno;
use softverbs_cm::{Address, IbAddress, PortSpace};
use softverbs_proto::qp::Transport;

use super::address::{self, AF_IB};
use super::route_lookup::{Found, Wanted};
use crate::arguments::{Out, allocate, array};
use crate::errno::{Call, Error, INVALID, Result};
use crate::sys::cm::{RAI_DNS, RAI_SA, rdma_addrinfo, *};

/// An `rdma_addrinfo` that owns what it holds.
#[derive(Clone, Default)]
pub(super) struct Info {
    flags: u32,
    family: c_int,
    qp_type: u32,
    port_space: u32,
    /// Each is empty, or a socket address in C. One from the hints is passed on unchecked.
    source: Vec<u8>,
    destination: Vec<u8>,
    /// An array of `ibv_path_data`, or in the hints one such or one path.
    route: Vec<u8>,
    connect: Vec<u8>,
}

pub(super) struct Query {
    pub node: Option<CString>,
    pub service: Option<CString>,
    /// Without hints the resolver has defaults that zeros would not give.
    hints: Option<Info>,
}

impl Query {
    /// # Safety
    /// The strings, and the addresses in `hints`, are null or valid.
    pub unsafe fn new(
        node: *const c_char,
        service: *const c_char,
        hints: Option<&rdma_addrinfo>,
    ) -> Result<Self> {
        if node.is_null() && service.is_null() && hints.is_none() {
            return Err(INVALID);
        }
        // SAFETY: the caller's promise.
        let text = |text: *const c_char| (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
        // SAFETY: the caller's promise.
        let given = |address: *mut sockaddr, len| unsafe { array::<u8>(address.cast(), len) };
        let read = |c: &rdma_addrinfo| -> Result<Info> {
            Ok(Info {
                flags: c.ai_flags,
                family: c.ai_family,
                qp_type: c.ai_qp_type,
                port_space: c.ai_port_space,
                source: given(c.ai_src_addr, c.ai_src_len)?.into(),
                destination: given(c.ai_dst_addr, c.ai_dst_len)?.into(),
                route: given(c.ai_route.cast(), c.ai_route_len as socklen_t)?.into(),
                connect: Vec::new(),
            })
        };
        let hints = hints.map(read).transpose()?;
        Ok(Self { node: text(node).map(Into::into), service: text(service).map(Into::into), hints })
    }

    pub fn has_flag(&self, flag: u32) -> bool {
        self.hints.as_ref().is_some_and(|hints| hints.flags & flag != 0)
    }

    /// Fails with one of `getaddrinfo`'s codes. It may wait for a name server.
    pub fn answer(&self) -> Result<Info, c_int> {
        let mut info = Info { route: Vec::new(), ..self.hints.clone().unwrap_or_default() };
        if self.has_flag(RAI_SA) {
            // The subnet administrator keeps no records of services.
            return Err(EAI_SERVICE);
        }
        if self.node.is_none() && self.service.is_none() {
            return Ok(info);
        }
        let (mut found, space) = self.ask()?;
        if info.qp_type == 0 {
            info.qp_type = space.transport() as u32;
        }
        if info.port_space == 0 {
            info.port_space = space as u32;
        }
        if info.family == AF_IB && self.has_flag(RAI_FAMILY) && self.has_flag(RAI_NUMERICHOST) {
            let space = PortSpace::from_raw(info.port_space.into()).unwrap_or(space);
            let ip = found.ip().ok_or(EAI_NONAME)?;
            found = Address::Ib(IbAddress::new(ip.ip().into(), space, ip.port()));
        }
        let (family, bytes) = (address::encode(Some(found)).0.ss_family, to_bytes(Some(found)));
        (info.family, info.flags) = (family.into(), info.flags & RAI_PASSIVE);
        if info.flags == RAI_PASSIVE {
            (info.source, info.destination) = (bytes, Vec::new());
        } else {
            info.destination = bytes;
        }
        Ok(info)
    }

    /// Adds the route, if ibacm has one. As with librdmacm, the same by GIDs then comes first.
    fn with_route(&self, mut info: Info) -> Vec<Info> {
        /// librdmacm keeps it out of its public header.
        const RAI_ROUTEONLY: u32 = 1 << 24;
        let wanted = Wanted {
            source: from_bytes(&info.source),
            destination: from_bytes(&info.destination),
            space: PortSpace::from_raw(info.port_space.into()).unwrap_or(PortSpace::Ib),
            path: self.hints.as_ref().and_then(|hints| hints.route.last_chunk().copied()),
            is_urgent: self.has_flag(RAI_NUMERICHOST | RAI_NOROUTE),
        };
        let found = (info.flags & RAI_PASSIVE == 0).then(|| wanted.find()).flatten();
        let Some(Found { source, route, ends, connect }) = found else { return vec![info] };
        (info.source, info.route) = (to_bytes(source), route);
        let [source, destination] = ends.map(|end| to_bytes(Some(end)));
        let by_gids = Info { family: AF_IB, source, destination, connect, ..info.clone() };
        if self.has_flag(RAI_ROUTEONLY) { vec![info] } else { vec![by_gids, info] }
    }

    /// The resolver's first answer, which is the only one that librdmacm gives, and its protocol.
    fn ask(&self) -> Result<(Address, PortSpace), c_int> {
        let hints = self.hints.as_ref().map(Info::for_resolver);
        let hints = hints.as_ref().map_or(ptr::null(), ptr::from_ref);
        let pointer = |text: &Option<CString>| text.as_deref().map_or(ptr::null(), CStr::as_ptr);
        let mut list = ptr::null_mut();
        // SAFETY: the hints and the strings outlive the call, and the list is freed once.
        unsafe {
            match libc::getaddrinfo(pointer(&self.node), pointer(&self.service), hints, &mut list) {
                0 => {}
                code => return Err(code),
            }
            let (found, socket_type) = (address::read((*list).ai_addr), (*list).ai_socktype);
            libc::freeaddrinfo(list);
            let space = if socket_type == SOCK_DGRAM { PortSpace::Udp } else { PortSpace::Tcp };
            Ok((found.or(Err(libc::EAI_FAMILY))?, space))
        }
    }
}

fn to_bytes(address: Option<Address>) -> Vec<u8> {
    let (storage, len) = address::encode(address);
    // SAFETY: the address takes so many bytes of the storage, and has no padding.
    unsafe { std::slice::from_raw_parts((&raw const storage).cast(), len) }.into()
}

/// `None` unless they are an address of a family that is known.
fn from_bytes(bytes: &[u8]) -> Option<Address> {
    let mut storage = [0u8; size_of::<libc::sockaddr_storage>()];
    storage.get_mut(..bytes.len())?.copy_from_slice(bytes);
    // SAFETY: the storage is as long as any address.
    unsafe { address::read(storage.as_ptr().cast()) }.ok()
}

/// A list in C.
fn to_list(infos: &[Info]) -> Result<*mut rdma_addrinfo> {
    infos.iter().try_rfold(ptr::null_mut(), |rest, info| {
        // SAFETY: both were just made, and nobody else has them.
        unsafe {
            let first = info.to_c().inspect_err(|_| rdma_freeaddrinfo(rest))?;
            (*first).ai_next = rest;
            Ok(first)
        }
    })
}

impl Info {
    fn for_resolver(&self) -> libc::addrinfo {
        let flag = |ours, theirs| if self.flags & ours != 0 { theirs } else { 0 };
        libc::addrinfo {
            ai_flags: flag(RAI_PASSIVE, libc::AI_PASSIVE)
                | flag(RAI_NUMERICHOST, libc::AI_NUMERICHOST),
            ai_family: match self.family {
                AF_IB => flag(RAI_FAMILY, libc::AF_INET6),
                family => family,
            },
            ai_socktype: match Transport::from_raw(self.qp_type) {
                Some(Transport::Ud) => SOCK_DGRAM,
                Some(_) => SOCK_STREAM,
                None => 0,
            },
            ai_protocol: match PortSpace::from_raw(self.port_space.into()) {
                Some(PortSpace::Tcp) => libc::IPPROTO_TCP,
                Some(PortSpace::Udp | PortSpace::Ipoib) => libc::IPPROTO_UDP,
                Some(PortSpace::Ib) | None => 0,
            },
            // SAFETY: zeros are valid for the lengths and pointers that remain.
            ..unsafe { std::mem::zeroed() }
        }
    }

    /// Each part is a block of its own from `malloc`, since programs replace and free them.
    pub fn to_c(&self) -> Result<*mut rdma_addrinfo> {
        let part = |address: &[u8]| -> Result<(*mut sockaddr, socklen_t)> {
            let copy = (!address.is_empty()).then(|| allocate(address)).transpose()?;
            Ok((copy.unwrap_or_default().cast(), address.len() as socklen_t))
        };
        let info = allocate(&[rdma_addrinfo {
            ai_flags: self.flags,
            ai_family: self.family,
            ai_qp_type: self.qp_type,
            ai_port_space: self.port_space,
            ..Default::default()
        }])?;
        let fill = move |c: &mut rdma_addrinfo| {
            (c.ai_src_addr, c.ai_src_len) = part(&self.source)?;
            (c.ai_dst_addr, c.ai_dst_len) = part(&self.destination)?;
            (c.ai_route, c.ai_route_len) =
                part(&self.route).map(|(at, len)| (at.cast(), len as _))?;
            (c.ai_connect, c.ai_connect_len) =
                part(&self.connect).map(|(at, len)| (at.cast(), len as _))?;
            Ok(info)
        };
        // SAFETY: it was just made, and nobody else has it.
        unsafe { fill(&mut *info).inspect_err(|_| rdma_freeaddrinfo(info)) }
    }
}

/// Returns zero, -1 with `errno`, or one of `getaddrinfo`'s codes.
///
/// # Safety
/// The strings, and the addresses in `hints`, are null or valid.
pub unsafe extern "C" fn rdma_getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: Option<&rdma_addrinfo>,
    result: Out<*mut rdma_addrinfo>,
) -> c_int {
    Call("rdma_getaddrinfo").or_minus_one(|| {
        let result = result.ok_or(INVALID)?;
        // SAFETY: the caller's promise.
        let query = unsafe { Query::new(node, service, hints) }?;
        if query.has_flag(RAI_SA) && (query.node.is_some() || query.has_flag(RAI_DNS)) {
            return Err(Error::mistake(Errno::OPNOTSUPP, "RAI_SA takes no node, and no RAI_DNS"));
        }
        match query.answer() {
            Ok(info) => _ = result.write(to_list(&query.with_route(info))?),
            Err(code) => return Ok(code),
        }
        Ok(0)
    })
}

/// # Safety
/// `list` is null, or it and its parts came from `malloc` and are not used again.
pub unsafe extern "C" fn rdma_freeaddrinfo(mut list: *mut rdma_addrinfo) {
    // SAFETY: the caller's promise.
    unsafe {
        while let Some(&c) = list.as_ref() {
            let addresses = [c.ai_src_addr, c.ai_dst_addr].map(<*mut _>::cast);
            let names = [c.ai_src_canonname, c.ai_dst_canonname].map(<*mut _>::cast);
            for part in [addresses, names, [c.ai_route, c.ai_connect]].as_flattened() {
                libc::free(*part);
            }
            libc::free(list.cast());
            list = c.ai_next;
        }
    }
}

/// The state of an id's `rdma_resolve_addrinfo`.
#[derive(Default)]
pub(super) enum Lookup {
    #[default]
    Idle,
    Running,
    Found(Box<Info>),
}
