//! Socket addresses of the three families, and path records.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};

use libc::{AF_INET, AF_INET6, sockaddr, sockaddr_in, sockaddr_in6, sockaddr_storage, socklen_t};
use softverbs_cm::{Address, IbAddress, Route};
use softverbs_proto::ids::Gid;

use crate::errno::{Error, INVALID, Result, invalid};
use crate::sys::cm::sockaddr_ib;
use crate::sys::{ibv_gid, ibv_sa_path_rec};

pub const AF_IB: i32 = 27;

const NO_FAMILY: Error = invalid(
    "an address is not of AF_INET, AF_INET6 or AF_IB; to give no source address, pass null",
);

/// # Safety
/// `address` is null, or as long as its family says.
pub unsafe fn read(address: *const sockaddr) -> Result<Address> {
    if address.is_null() {
        return Err(INVALID);
    }
    // SAFETY: the caller's promise. Programs often align an address only as a `sockaddr`.
    Ok(unsafe {
        match address.cast::<u16>().read_unaligned().into() {
            AF_INET => {
                let c = address.cast::<sockaddr_in>().read_unaligned();
                let ip = Ipv4Addr::from_bits(u32::from_be(c.sin_addr.s_addr));
                Address::Ip((ip, u16::from_be(c.sin_port)).into())
            }
            AF_INET6 => {
                let c = address.cast::<sockaddr_in6>().read_unaligned();
                let (ip, port) = (c.sin6_addr.s6_addr.into(), u16::from_be(c.sin6_port));
                Address::Ip(SocketAddrV6::new(ip, port, c.sin6_flowinfo, c.sin6_scope_id).into())
            }
            AF_IB => {
                let c = address.cast::<sockaddr_ib>().read_unaligned();
                Address::Ib(IbAddress {
                    gid: Gid(c.sib_addr.raw),
                    pkey: u16::from_be(c.sib_pkey),
                    service_id: u64::from_be(c.sib_sid),
                    service_mask: u64::from_be(c.sib_sid_mask),
                })
            }
            _ => return Err(NO_FAMILY),
        }
    })
}

/// `None` if `len` is zero. Any other must be the size that the family has.
///
/// # Safety
/// As for [`read`].
pub unsafe fn read_sized(address: *const sockaddr, len: socklen_t) -> Result<Option<Address>> {
    // SAFETY: the caller's promise.
    let address = (len != 0).then(|| unsafe { read(address) }).transpose()?;
    if encode(address).1 != len as usize {
        return Err(invalid("ai_src_len or ai_dst_len is not the size of its address's family"));
    }
    Ok(address)
}

/// The address in C, and how many bytes of the storage it takes.
pub fn encode(address: Option<Address>) -> (sockaddr_storage, usize) {
    fn put<T>(value: Option<T>) -> (sockaddr_storage, usize) {
        const { assert!(size_of::<T>() <= size_of::<sockaddr_storage>()) };
        // SAFETY: zeros are a valid storage, which is large enough and aligned for any address.
        unsafe {
            let mut storage: sockaddr_storage = std::mem::zeroed();
            value.into_iter().for_each(|value| (&raw mut storage).cast::<T>().write(value));
            (storage, size_of::<T>())
        }
    }
    match address {
        None => put::<()>(None),
        Some(Address::Ip(SocketAddr::V4(v4))) => put(Some(sockaddr_in {
            sin_family: AF_INET as u16,
            sin_port: v4.port().to_be(),
            sin_addr: libc::in_addr { s_addr: v4.ip().to_bits().to_be() },
            sin_zero: [0; 8],
        })),
        Some(Address::Ip(SocketAddr::V6(v6))) => put(Some(sockaddr_in6 {
            sin6_family: AF_INET6 as u16,
            sin6_port: v6.port().to_be(),
            sin6_flowinfo: v6.flowinfo(),
            sin6_addr: libc::in6_addr { s6_addr: v6.ip().octets() },
            sin6_scope_id: v6.scope_id(),
        })),
        Some(Address::Ib(ib)) => put(Some(sockaddr_ib {
            sib_family: AF_IB as u16,
            sib_pkey: ib.pkey.to_be(),
            sib_addr: ibv_gid { raw: ib.gid.0 },
            sib_sid: ib.service_id.to_be(),
            sib_sid_mask: ib.service_mask.to_be(),
            ..Default::default()
        })),
    }
}

pub fn path_record(route: &Route) -> ibv_sa_path_rec {
    const EXACTLY: u8 = 2;
    let (path, lid) = (&route.path, |lid: u16| if route.is_ethernet() { 0 } else { lid.to_be() });
    ibv_sa_path_rec {
        dgid: ibv_gid { raw: path.remote_gid.0 },
        sgid: ibv_gid { raw: path.local_gid.0 },
        dlid: lid(path.remote_lid.0),
        slid: lid(path.local_lid.0),
        flow_label: path.flow_label.to_be(),
        hop_limit: path.hop_limit,
        traffic_class: path.traffic_class,
        reversible: 1,
        numb_path: 1,
        pkey: route.pkey.0.to_be(),
        sl: path.sl,
        mtu_selector: EXACTLY,
        mtu: route.mtu as u8,
        rate_selector: EXACTLY,
        rate: path.rate,
        packet_life_time_selector: EXACTLY,
        // The timeout allows for the way there and back.
        packet_life_time: path.ack_timeout.saturating_sub(1),
        ..Default::default()
    }
}
