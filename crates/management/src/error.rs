//! Why a subnet cannot be made or used.

use softverbs_os::Errno;
use softverbs_os::fabric::JoinError;
use softverbs_os::settings::FabricName;
use softverbs_proto::address::Architecture;
use softverbs_subnet::{NameError, TooLarge};

#[derive(Debug, thiserror::Error)]
pub enum SiteError {
    #[error(transparent)]
    Join(#[from] JoinError),
    #[error("the topology is too large: {0}")]
    TooLarge(#[from] TooLarge),
    #[error("on fabric {0}, {1}")]
    Name(FabricName, NameError),
    #[error(
        "fabric {0} was not created from a topology; see `softverbs fabric list`, or make it with \
         `softverbs fabric create {0} --topology FILE`"
    )]
    NotCreated(FabricName),
    #[error("fabric {0} exists; choose another name, or first `softverbs fabric destroy {0}`")]
    Exists(FabricName),
    #[error("programs are running on fabric {0}; end them, or choose another name")]
    InUse(FabricName),
    #[error("fabric {0} is damaged; destroy it and create it again")]
    Unreadable(FabricName),
    #[error(
        "fabric {0} was last used by another version of softverbs; \
         restart it with this version's `softverbs run --fabric {0} -- true`"
    )]
    Dormant(FabricName),
    #[error(
        "fabric {0} is an InfiniBand subnet; use another for --link ethernet or --wire, or for an \
         adapter without InfiniBand"
    )]
    NotEthernet(FabricName),
    #[error(
        "fabric {fabric} is an {} subnet, and the adapter {adapter} cannot join one; give \
         `fabric create` and `run` the same --adapter",
        architecture.name()
    )]
    OtherArchitecture { fabric: FabricName, architecture: Architecture, adapter: &'static str },
    #[error("--devices {wanted} is more than the {cabled} that the topology gives this host")]
    TooFewPorts { wanted: u8, cabled: usize },
}

impl SiteError {
    pub fn errno(&self) -> Errno {
        match self {
            Self::Join(error) => error.errno(),
            Self::Unreadable(_) | Self::Dormant(_) => Errno::PROTO,
            _ => Errno::NODEV,
        }
    }
}
