//! From names to addresses, by way of the C library's resolver.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;

use libc::{EAI_NONAME, EAI_SERVICE, SOCK_DGRAM, SOCK_STREAM, sockaddr, socklen_t};
use rustix::io::Errno;
use softverbs_cm::{Address, IbAddress, PortSpace};
use softverbs_proto::qp::Transport;

use super::address::{self, AF_IB};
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
        let mut info = self.hints.clone().unwrap_or_default();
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
        let (storage, len) = address::encode(Some(found));
        // SAFETY: the address takes so many bytes of the storage, and has no padding.
        let bytes = unsafe { std::slice::from_raw_parts((&raw const storage).cast(), len) }.into();
        (info.family, info.flags) = (storage.ss_family.into(), info.flags & RAI_PASSIVE);
        if info.flags == RAI_PASSIVE {
            (info.source, info.destination) = (bytes, Vec::new());
        } else {
            info.destination = bytes;
        }
        Ok(info)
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
            Ok(info) => _ = result.write(info.to_c()?),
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
    Found(Info),
}
