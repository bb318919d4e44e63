//! What `rdma_getaddrinfo` learns from ibacm, if that runs on this host of the fabric.

use std::net::{IpAddr, SocketAddr};

use softverbs_cm::{Address, IbAddress, PortSpace};
use softverbs_device::Device;
use softverbs_os::cancellation;
use softverbs_os::ibacm::Ibacm;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::Gid;
use softverbs_wire::acm::{self, PathRecord, Request, Response};
use softverbs_wire::cm::IpHeader;

/// A path to a destination.
pub(super) struct Found {
    /// The one that was given, or else the one that the path starts from.
    pub source: Option<Address>,
    /// An array of `ibv_path_data`.
    pub route: Vec<u8>,
    /// The same two ends by their GIDs.
    pub ends: [Address; 2],
    /// What must lead the private data of a request by those, for a listener on an IP address.
    pub connect: Vec<u8>,
}

pub(super) struct Wanted {
    pub source: Option<Address>,
    pub destination: Option<Address>,
    pub space: PortSpace,
    pub path: Option<PathRecord>,
    pub is_urgent: bool,
}

fn ip(address: Option<Address>) -> Option<IpAddr> {
    Some(address?.ip()?.ip())
}

impl Wanted {
    fn request(&self) -> Request {
        let mut path = self.path;
        let ends = [(self.source, acm::SOURCE_GID), (self.destination, acm::DESTINATION_GID)];
        for (address, place) in ends {
            if let Some(Address::Ib(address)) = address {
                path.get_or_insert([0; _])[place].copy_from_slice(&address.gid.0);
            }
        }
        let (source, destination) = (ip(self.source), ip(self.destination));
        Request { source, destination, path, is_urgent: self.is_urgent }
    }

    pub fn find(&self) -> Option<Found> {
        let Response { source, paths } = cancellation::postponed(|| ask(self.request()))?;
        let source = self.source.or(source.map(|ip| SocketAddr::new(ip, 0).into()));
        let (_, first) = paths.first()?;
        let end = |place: std::ops::Range<usize>, address: Option<Address>| {
            let (gid, port) =
                (Gid(first[place].try_into().ok()?), address.map_or(0, |it| it.port()));
            let pkey = u16::from_be_bytes(first[acm::PKEY].try_into().ok()?);
            Some(Address::Ib(IbAddress { pkey, ..IbAddress::new(gid, self.space, port) }))
        };
        let ends = [end(acm::SOURCE_GID, source)?, end(acm::DESTINATION_GID, self.destination)?];
        let header = |(source, destination)| {
            IpHeader { source: SocketAddr::new(source, 0), destination }.encode().to_vec()
        };
        let connect = ip(source).zip(ip(self.destination)).map(header).unwrap_or_default();
        let data =
            |(flags, path): &(u32, PathRecord)| [&flags.to_ne_bytes()[..], &[0; 4], path].concat();
        Some(Found { source, route: paths.iter().flat_map(data).collect(), ends, connect })
    }
}

fn ask(request: Request) -> Option<Response> {
    let mut ibacm = Ibacm::connect()?;
    let mut ask =
        |request: Request| Response::parse(&ibacm.ask(&request.encode(), acm::message_len).ok()?);
    // ibacm would choose the source by the machine's routes, which have 127.0.0.1 for every adapter's
    // address. IP over InfiniBand would have the address of this host's own.
    let is_adapter = |ip: IpAddr| ip.is_ipv4() && Adapter::id_of(ip.into()).is_some();
    if request.source.is_none()
        && request.destination.is_some_and(is_adapter)
        && let Some(own) = Device::list().ok().and_then(|it| Some(it.first()?.adapter().ip()))
    {
        let source = Some(own.into());
        return ask(Request { source, ..request }).map(|found| Response { source, ..found });
    }
    ask(request)
}
