//! What a connection manager needs of the fabric, which on hardware the kernel would know.

use std::fmt;

use softverbs_os::fabric::Ports;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_proto::limits::MAX_ADAPTERS;

use super::context::Context;
use crate::Error;
use crate::qp::path::obstacle_between;

impl Context {
    /// The fabric's table of ports, for the manager whose QP is `agent`.
    pub fn ports(&self, agent: Qpn) -> Result<Ports, Error> {
        let node = &self.shared.node;
        node.check_ours()?;
        node.wire.iter().for_each(|wire| wire.set_manager(agent));
        Ok(node.fabric.ports(agent, node.settings.wire)?)
    }

    /// From now on, that manager gets what other hosts send to QP1. It sends as QP1 in any case.
    pub fn receive_as_qp1(&self) -> Result<(), Error> {
        self.shared.node.check_ours()?;
        self.shared.node.wire.iter().try_for_each(|wire| wire.attract_qp1())
    }

    /// Whether the process that has the QP number lives. If so, its end will be noticed.
    pub fn watch(&self, qpn: Qpn) -> bool {
        self.shared.node.is_ours() && self.shared.node.owner_of(qpn).is_some()
    }

    /// Whether the adapter has failed under this context. That is for good.
    pub fn has_failed(&self) -> bool {
        if self.shared.node.is_ours() {
            self.shared.node.follow_outages();
        }
        self.shared.opening.has_failed()
    }

    /// Has `notice` called whenever another process has ended and all that it sent has arrived, and
    /// whenever an adapter has failed. That is on the adapter's thread, so it must neither block nor
    /// call the adapter.
    pub fn on_departure(&self, notice: impl Fn() + Send + 'static) {
        if self.shared.node.is_ours() {
            self.shared.node.mourners.lock().push(Box::new(notice));
        }
    }

    /// Any adapter of the fabric, by its port's id, with the LID that it has now.
    pub fn adapter_with_id(&self, id: u16) -> Adapter {
        let own = self.adapter();
        let port = match self.shared.node.site(own) {
            Some(site) => site.subnet().end(id).identity(),
            None => Adapter::new(id as u8, own.link).port,
        };
        Adapter { port, ..own }
    }

    /// The id of the adapter that alone has this GID, or the IP address that it stands for.
    pub fn id_of(&self, gid: Gid) -> Option<u16> {
        let Some(site) = self.shared.node.site(self.adapter()) else {
            return Adapter::id_of(gid).filter(|&id| id < MAX_ADAPTERS.into());
        };
        let by_ip =
            Adapter::id_of(gid).filter(|&id| gid.ip().is_ipv4() && id < site.subnet().end_count());
        by_ip.or_else(|| site.subnet().end_with_gid(gid)?.id())
    }

    /// What keeps two adapters from talking to each other, if the subnet does.
    pub fn obstacle(&self, from: Adapter, to: u16) -> Option<String> {
        obstacle_between(self.shared.node.site(from)?, from, to)
    }

    /// Tells the user why something failed, unless they asked for quiet.
    pub fn explain(&self, message: fmt::Arguments<'_>) {
        self.shared.node.explain(message);
    }
}
