//! The IP multicast groups that this process's QPs are attached to. Each has a socket of its own.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use softverbs_os::Errno;
use softverbs_os::poller::Poller;
use softverbs_os::sync::Lock;
use softverbs_os::udp::{Socket, multicast};
use softverbs_proto::adapter::Uplink;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_wire::packet::UDP_PORT;

pub struct Groups {
    uplink: Uplink,
    /// What the progress thread's poller gives while any of the sockets is readable.
    token: u64,
    /// Finds those sockets. It is made with the first.
    poller: OnceLock<Poller>,
    joined: Lock<BTreeMap<Gid, Group>>,
}

struct Group {
    socket: Arc<Socket>,
    token: u64,
    members: Vec<Qpn>,
}

impl Groups {
    pub fn new(uplink: Uplink, token: u64) -> Self {
        Self { uplink, token, poller: OnceLock::new(), joined: Lock::default() }
    }

    /// Attaching twice is the same as once. `progress` is the progress thread's poller.
    pub fn attach(&self, progress: &Poller, gid: Gid, qpn: Qpn) -> Result<(), Errno> {
        let joined = &mut *self.joined.lock();
        if let Some(Group { members, .. }) = joined.get_mut(&gid) {
            members.extend((!members.contains(&qpn)).then_some(qpn));
        } else if gid.ip().is_ipv4() == self.uplink.address.ip().is_ipv4() {
            // Nothing can be sent to a group of the other IP version.
            let socket = multicast::join(SocketAddr::new(gid.ip(), UDP_PORT), self.uplink.ifindex)?;
            socket.prepare_to_receive(false);
            let token = softverbs_os::random() >> 1;
            self.poller(progress)?.watch_level(&socket, token)?;
            joined.insert(gid, Group { socket: Arc::new(socket), token, members: vec![qpn] });
        }
        Ok(())
    }

    /// The caller holds `joined`.
    fn poller(&self, progress: &Poller) -> Result<&Poller, Errno> {
        if let Some(poller) = self.poller.get() {
            return Ok(poller);
        }
        let poller = Poller::new()?;
        progress.watch_level(&poller, self.token)?;
        Ok(self.poller.get_or_init(|| poller))
    }

    /// Detaches `qpn` from `gid`, or from all groups.
    pub fn detach(&self, gid: Option<Gid>, qpn: Qpn) {
        self.joined.lock().retain(|&group, Group { members, .. }| {
            members.retain(|&member| member != qpn || gid.is_some_and(|gid| gid != group));
            !members.is_empty()
        });
    }

    pub fn members_of(&self, gid: Gid) -> Vec<Qpn> {
        self.joined.lock().get(&gid).map(|group| group.members.clone()).unwrap_or_default()
    }

    /// Passes on each group whose socket has packets.
    #[inline]
    pub(super) fn for_each_ready(&self, mut read: impl FnMut(Gid, &Socket)) {
        let Some(poller) = self.poller.get() else { return };
        poller.wait(Some(Duration::ZERO), |token| {
            let joined = self.joined.lock();
            let found = joined.iter().find(|(_, group)| group.token == token);
            let found = found.map(|(&gid, group)| (gid, group.socket.clone()));
            drop(joined);
            found.into_iter().for_each(|(gid, socket)| read(gid, &socket));
        });
    }
}
