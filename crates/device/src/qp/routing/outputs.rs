//! The ports on a path, for those who ask without sending.

use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::Pkey;
use softverbs_proto::route::Route;
use softverbs_subnet::Subnet;

use super::destination::Destination;
use super::path::{Path, Reach};

/// The ports that packets leave by, and those that their answers would. There are none if the packets
/// do not arrive.
pub fn outputs(
    subnet: Subnet<'_>,
    adapter: Adapter,
    to: Destination,
    pkey: Pkey,
    is_multicast: bool,
) -> [Vec<u32>; 2] {
    let find = |reach| {
        let path = Path::find(subnet, adapter, to, pkey, reach);
        (path.label.route != Route::Nowhere).then_some(path.hops)
    };
    let hops = match is_multicast {
        true => find(Reach::Member),
        false => find(Reach::BothWays).or_else(|| find(Reach::OneWay)),
    };
    hops.unwrap_or_default()
}
