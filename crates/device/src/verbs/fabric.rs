//! What a connection manager needs of the fabric, which on hardware the kernel would know.

use std::fmt;
use std::net::IpAddr;

use softverbs_management::joins::{Join, JoinFailure, Member};
use softverbs_observe::capture::port_down;
use softverbs_observe::{Error, strict};
use softverbs_os::fabric::{FinalMessages, Ports};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::AddressVector;
use softverbs_proto::ids::{Gid, Psn, Qpn};
use softverbs_proto::limits::MAX_ADAPTERS;
use softverbs_wire::capture::exchange;
use softverbs_wire::mad::{Mad, QP1};

use super::shared::Shared;
use crate::qp::link_path;
use crate::qp::routing::{Destination, obstacle_between};

/// The fabric, as one context sees it.
#[derive(Clone, Copy)]
pub struct FabricView<'a>(pub(super) &'a Shared);

impl FabricView<'_> {
    /// The fabric's table of ports, for the manager whose QP is `agent`.
    pub fn ports(self, agent: Qpn) -> Result<Ports, Error> {
        let (endpoint, process) = (&self.0.own_runtime()?.endpoint, self.0.process());
        endpoint.udp.iter().for_each(|udp| udp.set_manager(agent));
        Ok(process.fabric.ports(agent, process.settings.wire)?)
    }

    /// From now on, that manager gets what other hosts send to QP1. It sends as QP1 in any case.
    pub fn receive_as_qp1(self) -> Result<(), Error> {
        self.0.own_runtime()?.endpoint.udp.iter().try_for_each(|udp| udp.attract_qp1())
    }

    /// Starts the file of what a survivor is to tell other hosts, if this process is killed.
    pub fn final_messages(self, address: IpAddr) -> Result<FinalMessages, Error> {
        Ok(self.0.own_process()?.fabric.final_messages(address)?)
    }

    /// For a process that has sent them itself.
    pub fn withdraw(self, messages: &FinalMessages) {
        messages.remove(self.0.process().fabric.dir());
    }

    /// Whether the process that has the QP number lives. If so, its end will be noticed.
    pub fn watch(self, qpn: Qpn) -> bool {
        self.0.own_runtime().is_ok_and(|runtime| runtime.endpoint.owner_of(qpn).is_some())
    }

    /// Has `callback` called whenever another process has ended and all that it sent has arrived, and
    /// whenever an adapter has failed. That is on the progress thread, so it must neither block nor
    /// call the adapter.
    pub fn on_peer_exit(self, callback: impl Fn() + Send + 'static) {
        if let Ok(runtime) = self.0.own_runtime() {
            runtime.peer_exit_callbacks.lock().push(Box::new(callback));
        }
    }

    /// Any adapter of the fabric, by its port's id, with the LID that it has now.
    pub fn adapter_with_id(self, id: u16) -> Adapter {
        let own = self.0.adapter;
        let port = match self.0.process().subnet.site(own) {
            Some(site) => site.subnet().end(id).identity(),
            None => Adapter::new(id as u8, own.link).port,
        };
        Adapter { port, ..own }
    }

    /// A port of this host, with its GID table as it is now.
    pub fn present(self, adapter: Adapter) -> Adapter {
        self.0.own_process().map_or(adapter, |process| process.outages.present(adapter))
    }

    /// The id of the adapter that alone has this GID, or the IP address that it stands for.
    pub fn id_of(self, gid: Gid) -> Option<u16> {
        let Some(site) = self.0.process().subnet.site(self.0.adapter) else {
            return Adapter::id_of(gid).filter(|&id| id < MAX_ADAPTERS.into());
        };
        let by_ip =
            Adapter::id_of(gid).filter(|&id| gid.ip().is_ipv4() && id < site.subnet().end_count());
        by_ip.or_else(|| site.subnet().end_with_gid(gid)?.id())
    }

    /// Joins a multicast group through the subnet administrator, and waits for its answer. `None` on
    /// Ethernet, which has none.
    pub fn join(
        self,
        adapter: Adapter,
        member: Member,
        qkey: u32,
    ) -> Result<Option<Join>, JoinFailure> {
        self.0.process().subnet.join(adapter, member, qkey)
    }

    /// Differs once the port has gone down, has got another LID, or has been told by a manager to
    /// register again. Linux then counts the port's multicast groups as lost.
    pub fn group_resets(self, adapter: Adapter) -> u64 {
        let Ok(process) = self.0.own_process() else { return 0 };
        process.subnet.follow();
        process.outages.follow();
        process.contexts.group_resets(adapter.index)
    }

    /// Has `callback` called whenever that changes for any port. It must neither block nor call the
    /// adapter. It replaces the process's earlier one.
    pub fn on_group_reset(self, callback: impl Fn() + Send + 'static) {
        *self.0.process().contexts.on_group_reset.lock() = Some(Box::new(callback));
    }

    /// What keeps two adapters from talking to each other, if the subnet does.
    pub fn obstacle(self, from: Adapter, to: u16) -> Option<String> {
        obstacle_between(self.0.process().subnet.site(from)?, from, to)
    }

    /// Whether a capture or a port that is down may apply, so that [`Self::lets_pass`] has to be asked.
    pub fn is_watched(self) -> bool {
        self.0.own_process().is_ok_and(|process| {
            process.outages.follow();
            process.board.has_notices()
        })
    }

    /// Records a message to the manager `peer` as if `adapter` sent it by `address`, and returns
    /// whether the ports on that path are up. The message itself travels out of band.
    pub fn lets_pass(
        self,
        (adapter, address): (Adapter, &AddressVector),
        peer: Qpn,
        mad: &Mad,
        psn: Psn,
    ) -> bool {
        let (endpoint, process) = (&self.0.runtime.endpoint, self.0.process());
        let far_port = Destination::of(process, adapter, address)
            .ok()
            .and_then(|it| it.port(process, adapter));
        let passes =
            !process.outages.port_is_down(adapter.index) && !endpoint.is_unplugged(peer, far_port);
        if let Some(files) = process.captures.files(process.member_with(peer)) {
            let (path, comment) = (
                link_path(process, adapter, address, [QP1; 2]),
                if passes { "" } else { port_down(&process.settings) },
            );
            files.record(|file| file.add_noted(&path, &exchange::management(mad, psn), comment));
        }
        passes
    }

    /// Tells the user why something failed, unless they asked for quiet.
    pub fn explain(self, message: fmt::Arguments<'_>) {
        self.0.process().log.say(message);
    }

    /// Under `--strict`, reports something that works here but not on all hardware.
    pub fn report_if_strict(self, what: String, why: &str) {
        if self.0.process().settings.strict {
            strict::report(&self.0.process().log, what, why.into());
        }
    }
}
