//! From names to addresses, by way of the C library's resolver.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;

use libc::{EAI_NONAME, EAI_SERVICE, EAI_SOCKTYPE, SOCK_DGRAM, SOCK_STREAM, sockaddr, socklen_t};
use softverbs_cm::{Address, IbAddress, PortSpace};
use softverbs_proto::qp::Transport;

use super::address::{self, AF_IB};
use crate::errno::{Call, INVALID, Result};
use crate::object::{Out, allocate};
use crate::sys::cm::*;

/// An `rdma_addrinfo` that owns what it holds.
#[derive(Clone, Default)]
pub(super) struct Info {
    pub flags: u32,
    family: c_int,
    qp_type: u32,
    port_space: u32,
    source: Option<Address>,
    destination: Option<Address>,
}

pub(super) struct Query {
    pub node: Option<CString>,
    pub service: Option<CString>,
    pub hints: Info,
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
        let c = hints.copied().unwrap_or_default();
        if c.ai_flags & RAI_DNS != 0 && c.ai_flags & RAI_SA != 0 {
            return Err(INVALID);
        }
        // SAFETY: the caller's promise.
        let text = |text: *const c_char| (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
        let given = |address, len| match len {
            0 => Ok(None),
            // SAFETY: the caller's promise.
            _ => unsafe { address::read_optional(address) },
        };
        let hints = Info {
            flags: c.ai_flags,
            family: c.ai_family,
            qp_type: c.ai_qp_type,
            port_space: c.ai_port_space,
            source: given(c.ai_src_addr, c.ai_src_len)?,
            destination: given(c.ai_dst_addr, c.ai_dst_len)?,
        };
        Ok(Self { node: text(node).map(Into::into), service: text(service).map(Into::into), hints })
    }

    /// Fails with one of `getaddrinfo`'s codes. It may wait for a name server.
    pub fn answer(&self) -> Result<Info, c_int> {
        let mut info = self.hints.clone();
        if info.flags & RAI_SA != 0 {
            // The subnet administrator keeps no records of services.
            return Err(EAI_SERVICE);
        }
        if self.node.is_none() && self.service.is_none() {
            return Ok(info);
        }
        let is_datagram = |qp_type| qp_type == Transport::Ud as u32;
        let space = match (PortSpace::from_raw(info.port_space.into()), info.qp_type) {
            (Some(space), _) => space,
            (None, qp_type) if is_datagram(qp_type) => PortSpace::Udp,
            (None, _) => PortSpace::Tcp,
        };
        if info.qp_type == 0 {
            info.qp_type = space.transport() as u32;
        }
        let datagram = is_datagram(info.qp_type);
        if space != PortSpace::Ib && datagram != is_datagram(space.transport() as u32) {
            return Err(EAI_SOCKTYPE);
        }
        let mut found = self.ask(if datagram { SOCK_DGRAM } else { SOCK_STREAM })?;
        let names_a_gid = RAI_FAMILY | RAI_NUMERICHOST;
        if info.family == AF_IB && info.flags & names_a_gid == names_a_gid {
            let ip = found.ip().ok_or(EAI_NONAME)?;
            found = Address::Ib(IbAddress::new(ip.ip().into(), space, ip.port()));
        }
        info.port_space = space as u32;
        info.family = address::encode(Some(found)).0.ss_family.into();
        if info.flags & RAI_PASSIVE != 0 {
            (info.source, info.destination) = (Some(found), None);
        } else {
            info.destination = Some(found);
        }
        Ok(info)
    }

    /// The resolver's first answer.
    fn ask(&self, socket_type: c_int) -> Result<Address, c_int> {
        let Info { flags, family, .. } = self.hints;
        let flag = |ours, theirs| if flags & ours != 0 { theirs } else { 0 };
        let pointer = |text: &Option<CString>| text.as_deref().map_or(ptr::null(), CStr::as_ptr);
        // SAFETY: zeros are valid hints, the strings outlive the call, and the list is freed once.
        unsafe {
            let hints = libc::addrinfo {
                ai_flags: flag(RAI_PASSIVE, libc::AI_PASSIVE)
                    | flag(RAI_NUMERICHOST, libc::AI_NUMERICHOST),
                ai_family: match family {
                    AF_IB => flag(RAI_FAMILY, libc::AF_INET6),
                    _ => family,
                },
                ai_socktype: socket_type,
                ..std::mem::zeroed()
            };
            let mut list = ptr::null_mut();
            match libc::getaddrinfo(pointer(&self.node), pointer(&self.service), &hints, &mut list)
            {
                0 => {}
                code => return Err(code),
            }
            let found = address::read((*list).ai_addr);
            libc::freeaddrinfo(list);
            found.map_err(|_| libc::EAI_FAMILY)
        }
    }
}

impl Info {
    /// Each part is a block of its own from `malloc`, since programs replace and free them.
    pub fn to_c(&self) -> Result<*mut rdma_addrinfo> {
        let part = |address: Option<Address>| -> Result<(*mut sockaddr, socklen_t)> {
            let (storage, len) = address::encode(address);
            let copy = address.map(|_| allocate(&[storage])).transpose()?;
            Ok((copy.unwrap_or_default().cast(), len as socklen_t))
        };
        let info = allocate(&[rdma_addrinfo {
            ai_flags: self.flags,
            ai_family: self.family,
            ai_qp_type: self.qp_type,
            ai_port_space: self.port_space,
            ..Default::default()
        }])?;
        let fill = move |c: &mut rdma_addrinfo| {
            (c.ai_src_addr, c.ai_src_len) = part(self.source)?;
            (c.ai_dst_addr, c.ai_dst_len) = part(self.destination)?;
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
        match unsafe { Query::new(node, service, hints) }?.answer() {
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
