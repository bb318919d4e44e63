//! A UD queue pair's part in multicast groups.

use std::collections::BTreeSet;

use softverbs_observe::{Error, Object};
use softverbs_os::Errno;
use softverbs_os::fabric::Groups;
use softverbs_proto::ids::{Gid, Lid, Qpn};
use softverbs_proto::limits::MAX_MULTICAST_ATTACHMENTS;
use softverbs_proto::profile::{Driver, Features, Limits};
use softverbs_proto::qp::Transport;
use softverbs_shm::qp::Identity;

use super::open_qp::OpenQp;
use crate::carrier::udp::Port;
use crate::runtime;

pub fn attach(qp: &OpenQp, gid: Gid, lid: Lid) -> Result<(), Error> {
    let (groups, Identity { qpn, adapter, .. }) =
        (groups(qp, gid, lid)?, qp.with(|_, qp| qp.context.setup.identity)?);
    if qp.pd.profile().driver != Driver::Soft {
        check_room(&qp.pd.profile().limits, groups, (gid, qpn, adapter))?;
    }
    groups.attach(gid, qpn, adapter).map_err(|errno| match errno {
        Errno::NOMEM => {
            Error::Exhausted("multicast attachments on a fabric", MAX_MULTICAST_ATTACHMENTS)
        }
        errno => errno.into(),
    })?;
    let endpoint = &qp.pd.runtime()?.endpoint;
    let join = |udp: &Port| udp.groups.attach(&endpoint.process.progress.poller, gid, qpn);
    let joined = endpoint.udp.as_deref().map_or(Ok(()), join);
    Ok(joined.inspect_err(|_| _ = groups.detach(Some(gid), qpn))?)
}

/// Checks that the adapter can have this attachment beside those that all its processes have.
fn check_room(limits: &Limits, groups: &Groups, new: (Gid, Qpn, u16)) -> Result<(), Error> {
    let others = groups.attachments().into_iter().filter(|&it| it.2 == new.2 && it != new);
    let (members, rest): (Vec<_>, Vec<_>) = others.map(|it| it.0).partition(|&gid| gid == new.0);
    let other_groups: BTreeSet<_> = rest.into_iter().collect();
    if members.len() >= limits.max_mcast_qp_attach as usize {
        Err(Error::Exhausted("QPs in one multicast group", limits.max_mcast_qp_attach))
    } else if other_groups.len() >= limits.max_mcast_grp as usize {
        Err(Error::Exhausted("multicast groups", limits.max_mcast_grp))
    } else {
        Ok(())
    }
}

pub fn detach(qp: &OpenQp, gid: Gid, lid: Lid) -> Result<(), Error> {
    let was_attached = groups(qp, gid, lid)?.detach(Some(gid), qp.identity.qpn);
    let runtime = qp.pd.runtime()?;
    runtime::catch_up(runtime);
    runtime.endpoint.udp.iter().for_each(|udp| udp.groups.detach(Some(gid), qp.identity.qpn));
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
    if qp.identity.transport != Transport::Ud {
        return Err(Error::Invalid("only UD QPs take part in multicast"));
    } else if !qp.with(|_, qp| qp.context.setup.adapter)?.is_group(gid, lid) {
        return Err(Error::Invalid("the GID or the LID is not a multicast address"));
    }
    Ok(qp.pd.process()?.multicast.groups()?)
}
