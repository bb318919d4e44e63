//! A UD queue pair's part in multicast groups.

use softverbs_os::Errno;
use softverbs_proto::ids::{Gid, Lid};
use softverbs_proto::limits::MAX_MULTICAST_ATTACHMENTS;
use softverbs_proto::qp::Transport;

use super::qp::Qp;
use crate::error::{Error, Object};
use crate::node::Node;

impl Qp {
    /// From now on, the QP also receives the datagrams that are sent to the group.
    pub fn attach_multicast(&self, gid: Gid, lid: Lid) -> Result<(), Error> {
        let (node, adapter) = (self.check_group(gid, lid)?, self.pd.context().adapter);
        node.groups()?.attach(gid, self.number(), adapter.port.id).map_err(|errno| match errno {
            Errno::NOMEM => {
                Error::Exhausted("multicast attachments on a fabric", MAX_MULTICAST_ATTACHMENTS)
            }
            errno => errno.into(),
        })
    }

    pub fn detach_multicast(&self, gid: Gid, lid: Lid) -> Result<(), Error> {
        let node = self.check_group(gid, lid)?;
        let detached = node.groups()?.detach(Some(gid), self.number());
        node.catch_up();
        if detached { Ok(()) } else { Err(Error::Invalid("the QP is not attached to that group")) }
    }

    fn check_group(&self, gid: Gid, lid: Lid) -> Result<&Node, Error> {
        self.pd.context().check_unwired("multicast under --wire")?;
        if self.transport() != Transport::Ud {
            return Err(Error::Invalid("only UD QPs take part in multicast"));
        }
        if !self.pd.context().adapter.is_group(gid, lid) {
            return Err(Error::Invalid("the GID or the LID is not a multicast address"));
        }
        Ok(self.pd.node()?)
    }

    /// A QP is in use while it is attached to a multicast group.
    pub fn check_unused(&self) -> Result<(), Error> {
        let groups = self.pd.node().ok().and_then(|node| node.multicast.opened());
        if groups.is_some_and(|groups| groups.is_attached(self.number())) {
            Err(Error::InUse(Object::Qp))
        } else {
            Ok(())
        }
    }
}
