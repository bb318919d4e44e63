//! What a connection manager needs of the fabric, which on hardware the kernel would know.

use std::fmt;

use softverbs_os::fabric::Ports;
use softverbs_proto::ids::Qpn;

use super::context::Context;
use crate::Error;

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

    /// Has `notice` called whenever another process has ended and all that it sent has arrived.
    /// That is on the adapter's thread, so it must neither block nor call the adapter.
    pub fn on_departure(&self, notice: impl Fn() + Send + 'static) {
        if self.shared.node.is_ours() {
            self.shared.node.mourners.lock().push(Box::new(notice));
        }
    }

    /// Tells the user why something failed, unless they asked for quiet.
    pub fn explain(&self, message: fmt::Arguments<'_>) {
        self.shared.node.explain(message);
    }
}
