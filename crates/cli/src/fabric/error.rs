//! Why `softverbs fabric` fails.

use std::io;
use std::path::PathBuf;

use softverbs_management::SiteError;
use softverbs_os::settings::FabricName;
use softverbs_topology::Problem;

#[derive(Debug, thiserror::Error)]
pub enum FabricError {
    #[error(transparent)]
    Site(#[from] SiteError),
    #[error(transparent)]
    Topology(#[from] Problem),
    #[error("{node} has no port {port}; its ports are 1 to {count}")]
    NoSuchPort { node: String, port: u8, count: u8 },
    #[error("{0} has no cable; iblinkinfo shows the ports that have")]
    NoCable(String),
    #[error("fabric {0} is stored in format {1}, which needs a later version of softverbs")]
    TooNew(FabricName, u32),
    #[error("a topology is an InfiniBand subnet, and the adapter {0} has no InfiniBand port")]
    NotInfiniBand(&'static str),
    #[error("{0:?} is a router, and Omni-Path has none; remove it from the topology")]
    OmniPathRouter(String),
    #[error(
        "on Omni-Path, ports of {0:?} and {1:?} would both have the GUID {2:#018x}; give one of them \
         another"
    )]
    OmniPathGuid(String, String, u64),
    #[error("cannot write {0:?}: {1}")]
    Unwritable(PathBuf, io::Error),
}
