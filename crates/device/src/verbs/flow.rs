//! Flow steering rules, which bring frames to a raw packet QP.

use std::sync::Arc;

use softverbs_observe::{Error, scoped_by};
use softverbs_os::Errno;
use softverbs_proto::ethernet::flow::Rule;
use softverbs_proto::ethernet::offer::Offer;
use softverbs_proto::ethernet::steering::{self, MAX_FLOWS, Owner};
use softverbs_proto::qp::Transport;

use super::qp::Qp;
use super::shared::Shared;
use crate::runtime;

/// The rule is in force until this is dropped, or the process ends.
pub struct Flow {
    context: Arc<Shared>,
    record: steering::Flow,
}

impl Flow {
    /// What the QP's adapter can steer by. Fails if that has no flows.
    pub fn offer(qp: &Qp) -> Result<Offer, Error> {
        qp.context().ethernet_port().map(|(_, offer)| offer)
    }

    pub fn new(qp: &Qp, port: u8, rule: Rule) -> Result<Self, Error> {
        let context = qp.context().clone();
        let process = context.own_process()?;
        match qp.transport() {
            Transport::RawPacket => {}
            Transport::Ud => return Err(Error::Unsupported("flows on a UD QP")),
            _ => return Err(Error::Invalid("a flow needs a QP of type IBV_QPT_RAW_PACKET")),
        }
        let port = context.port(port.into())?;
        Offer::of(port).ok_or(Error::Invalid("a flow needs an Ethernet port"))?;
        let record = steering::Flow {
            rule: rule.effective(),
            port: port.port.id,
            owner: Owner { member: process.member.raw(), context: context.open.serial },
            serial: process.flows.new_serial(),
            qpn: qp.number(),
            rss: qp.rss().cloned(),
        };
        process.flows.add(&record).map_err(|errno| match errno {
            Errno::NOMEM => Error::Exhausted("flows on a fabric", MAX_FLOWS),
            errno => errno.into(),
        })?;
        Ok(Self { context, record })
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        if let Ok(runtime) = self.context.own_runtime() {
            runtime.process().flows.remove(&self.record);
            // What the rule has steered arrives now, and not after the call.
            runtime::catch_up(runtime);
        }
    }
}

scoped_by!(Flow, context);
