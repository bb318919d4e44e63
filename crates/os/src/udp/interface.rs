//! The network interface that has an address.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, netdevice, socket_with};
use softverbs_proto::adapter::Uplink;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotUsable {
    #[error(
        "no interface of this host has the address {0}; give --wire one that `ip address` shows"
    )]
    NotLocal(IpAddr),
    #[error("interface {0} has an MTU of {1}, too small for RoCEv2 packets; raise it to 1500")]
    SmallMtu(String, u32),
    #[error("cannot look up the interface of {0}: {1}")]
    System(IpAddr, Errno),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub uplink: Uplink,
}

impl Interface {
    pub fn of(ip: IpAddr) -> Result<Self, NotUsable> {
        let system = |errno| NotUsable::System(ip, errno);
        let name = name_of(ip).map_err(system)?.ok_or(NotUsable::NotLocal(ip))?;
        let (index, mtu) = index_and_mtu(&name).map_err(system)?;
        match Uplink::new(ip, index, mtu) {
            Some(uplink) => Ok(Self { name, uplink }),
            None => Err(NotUsable::SmallMtu(name.escape_debug().to_string(), mtu)),
        }
    }

    /// The uplink's address with `port`, and with the scope that a link-local one needs.
    pub fn socket_address(uplink: &Uplink, port: u16) -> SocketAddr {
        let mut address = SocketAddr::new(uplink.address.ip(), port);
        if let SocketAddr::V6(address) = &mut address
            && address.ip().is_unicast_link_local()
        {
            address.set_scope_id(uplink.ifindex);
        }
        address
    }
}

/// An entry of `ip address`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// The interface's name, or an alias such as `eth0:1`.
    pub label: String,
    /// `None` for the interface itself, which is listed even if it has no address.
    pub address: Option<IpAddr>,
}

impl Assignment {
    pub fn interface(&self) -> &str {
        self.label.split_once(':').map_or(&self.label, |(name, _)| name)
    }

    /// In the kernel's order, which puts an interface's primary address before its others.
    pub fn all() -> Result<Vec<Self>, Errno> {
        let mut list = std::ptr::null_mut();
        // SAFETY: it writes one pointer.
        if unsafe { libc::getifaddrs(&mut list) } != 0 {
            return Err(crate::last_errno());
        }
        // SAFETY: until it is freed, the list's entries, names and addresses are valid or null, and an
        // address is of the type that its family says.
        unsafe {
            let read = |entry: &libc::ifaddrs| Self {
                label: CStr::from_ptr(entry.ifa_name).to_string_lossy().into(),
                address: match entry.ifa_addr.as_ref().map(|address| address.sa_family.into()) {
                    Some(libc::AF_INET) => {
                        let address = (*entry.ifa_addr.cast::<libc::sockaddr_in>()).sin_addr;
                        Some(Ipv4Addr::from(address.s_addr.to_ne_bytes()).into())
                    }
                    Some(libc::AF_INET6) => {
                        let address = (*entry.ifa_addr.cast::<libc::sockaddr_in6>()).sin6_addr;
                        Some(Ipv6Addr::from(address.s6_addr).into())
                    }
                    _ => None,
                },
            };
            let entries = std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref());
            let all = entries.map(read).collect();
            libc::freeifaddrs(list);
            Ok(all)
        }
    }
}

fn name_of(ip: IpAddr) -> Result<Option<String>, Errno> {
    // Loopback has all of 127.0.0.0/8.
    let has_it =
        |theirs| theirs == ip || [theirs, ip].iter().all(|it| it.is_ipv4() && it.is_loopback());
    let found = Assignment::all()?.into_iter().find(|it| it.address.is_some_and(has_it));
    Ok(found.map(|it| it.interface().into()))
}

fn index_and_mtu(name: &str) -> Result<(u32, u32), Errno> {
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    let index = netdevice::name_to_index(&socket, name)?;
    // SAFETY: zeros are a valid request, and end the name. The call fills in the field that is read.
    unsafe {
        let mut request: libc::ifreq = MaybeUninit::zeroed().assume_init();
        let room = &mut request.ifr_name[..libc::IFNAMSIZ - 1];
        room.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte as _);
        match libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &raw mut request) {
            0 => Ok((index, request.ifr_ifru.ifru_mtu as u32)),
            _ => Err(crate::last_errno()),
        }
    }
}
