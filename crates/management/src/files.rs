//! The files of a subnet in its fabric's directory.

use softverbs_os::Errno;
use softverbs_os::dirs::DirError;
use softverbs_os::fabric::{Draft, Fabric, JoinError, LAYOUT_VERSION};
use softverbs_proto::address::Architecture;
use softverbs_subnet::Plan;

use crate::SiteError;

pub(crate) const KEPT: &str = "kept";
pub(crate) const DEFINITION: &str = "kept/definition";
pub(crate) const STATE_PREFIX: &str = "subnet.";

pub(crate) fn state_name() -> String {
    format!("{KEPT}/{STATE_PREFIX}{LAYOUT_VERSION}")
}

/// A fabric that nobody created has a switch of each architecture that its programs use.
pub(crate) fn one_switch_name(architecture: Architecture) -> &'static str {
    match architecture {
        Architecture::InfiniBand => "subnet",
        Architecture::OmniPath => "subnet-opa",
    }
}

/// The table of the programs that serve a subnet's requests.
pub(crate) fn registry_name(architecture: Architecture) -> &'static str {
    match architecture {
        Architecture::InfiniBand => "agents",
        Architecture::OmniPath => "agents-opa",
    }
}

pub(crate) fn draft<'a>(fabric: &'a Fabric, plan: &Plan) -> Result<Draft<'a>, SiteError> {
    let (draft, mapping) = fabric.draft(8 * plan.words()).map_err(|errno| failed(fabric, errno))?;
    plan.write(mapping.slice(0, plan.words()).ok_or_else(|| failed(fabric, Errno::INVAL))?);
    Ok(draft)
}

pub(crate) fn failed(fabric: &Fabric, errno: Errno) -> SiteError {
    JoinError::Dir(DirError::io(fabric.dir().path(), errno)).into()
}
