//! A fabric's subnet as processes share it, and what the kernel does for programs that manage one.
//!
//! There is no daemon. The subnet is a file in the fabric's directory, which each process maps and
//! runs the agents on; MADs for another program go through a socket in that directory.

mod error;
mod files;
mod host;
pub mod joins;
pub mod kept;
pub mod live;
mod network;
mod outages;
pub mod port;
mod post;
mod registry;
mod site;
pub mod statistics;
pub mod sysfs;

pub use error::SiteError;
pub use host::{Host, PortView, adapters};
pub use network::{SharedNetwork, measure_loads};
pub use outages::Outages;
pub use registry::Registration;
pub use site::{Epoch, Site};
pub use softverbs_subnet::mad;
