//! A UD queue pair's part in multicast groups.

use softverbs_observe::{Error, Object};
use softverbs_os::Errno;
use softverbs_os::fabric::Groups;
use softverbs_proto::ids::{Gid, Lid};
use softverbs_proto::limits::MAX_MULTICAST_ATTACHMENTS;
use softverbs_proto::profile::Features;
use softverbs_proto::qp::Transport;

use super::open_qp::OpenQp;
use crate::runtime;

pub fn attach(qp: &OpenQp, gid: Gid, lid: Lid) -> Result<(), Error> {
    groups(qp, gid, lid)?.attach(gid, qp.identity.qpn, qp.identity.adapter).map_err(|errno| {
        match errno {
            Errno::NOMEM => {
                Error::Exhausted("multicast attachments on a fabric", MAX_MULTICAST_ATTACHMENTS)
            }
            errno => errno.into(),
        }
    })
}

pub fn detach(qp: &OpenQp, gid: Gid, lid: Lid) -> Result<(), Error> {
    let was_attached = groups(qp, gid, lid)?.detach(Some(gid), qp.identity.qpn);
    runtime::catch_up(qp.pd.runtime()?);
    if was_attached { Ok(()) } else { Err(Error::Invalid("the QP is not attached to that group")) }
}

pub fn check_detached(qp: &OpenQp) -> Result<(), Error> {
    let groups = qp.pd.process().ok().and_then(|process| process.multicast.opened());
    let is_attached = groups.is_some_and(|groups| groups.is_attached(qp.identity.qpn));
    if is_attached { Err(Error::InUse(Object::Qp)) } else { Ok(()) }
}

/// The fabric's groups, if the QP can be in the one with this address.
fn groups(qp: &OpenQp, gid: Gid, lid: Lid) -> Result<&Groups, Error> {
    qp.pd.context().require(Features::MULTICAST)?;
    qp.pd.context().check_unwired("multicast under --wire")?;
    if qp.identity.transport != Transport::Ud {
        return Err(Error::Invalid("only UD QPs take part in multicast"));
    } else if !qp.pd.context().adapter.is_group(gid, lid) {
        return Err(Error::Invalid("the GID or the LID is not a multicast address"));
    }
    Ok(qp.pd.process()?.multicast.groups()?)
}
