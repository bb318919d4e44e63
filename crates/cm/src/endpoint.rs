//! What the manager keeps for one id.

use std::sync::Arc;

use softverbs_device::FabricView;
use softverbs_device::status::Listing;
use softverbs_management::joins::Join;
use softverbs_os::Errno;
use softverbs_os::fabric::Place;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::{Gid, Lid, Psn, Qpn};
use softverbs_proto::qp::{AttrMask, QpAttr, QpState, Transport};
use softverbs_proto::region::Access;
use softverbs_wire::cm::CommId;

use crate::agent::datagram_attr;
use crate::claim::Claim;
use crate::event::Event;
use crate::event::most_reads;
use crate::event_counts::EventCounts;
use crate::queue::EventQueue;
use crate::route::gid_for;
use crate::{Address, ConnParam, Error, EventKind, PortSpace, Route};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdOption {
    /// The traffic class of the route that is resolved next.
    Tos(u8),
    /// Ids that all set this may share a port, until one of them listens.
    ReuseAddress(bool),
    /// A wildcard takes requests of its own family only. That is the default for IPv4.
    AfOnly(bool),
    /// The QP's `timeout`, in place of the route's. On Ethernet it goes into the route too.
    AckTimeout(u8),
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub tos: u8,
    pub reuse_address: bool,
    pub af_only: Option<bool>,
    pub ack_timeout: Option<u8>,
}

/// What is known so far of an id's two ends.
#[derive(Clone, Copy, Debug, Default)]
pub struct Addresses {
    pub local: Option<Address>,
    pub peer: Option<Address>,
    pub adapter: Option<Adapter>,
    /// Known once the address is resolved, but final only with `is_routed`.
    pub route: Option<Route>,
    pub is_routed: bool,
}

impl Addresses {
    /// The GID that this side sends from.
    pub fn local_gid(&self) -> Option<Gid> {
        let bound = || Some(gid_for(self.adapter?, self.local?.host()));
        self.route.map(|route| route.path.local_gid).or_else(bound)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Idle,
    Bound,
    Listening {
        backlog: usize,
    },
    Resolved,
    /// Its request waits for a listener.
    Waiting,
    /// A request was made or received. The state machine knows the rest.
    HasConnection(CommId),
}

#[derive(Clone, Copy)]
pub struct Binding {
    pub index: u32,
    pub place: Place,
    pub claim: Claim,
}

/// What the two sides have agreed on, from this side's view.
#[derive(Clone, Copy)]
pub struct Negotiated {
    pub param: ConnParam,
    pub remote_psn: Psn,
}

/// One join of a multicast group.
pub struct Membership {
    pub address: Address,
    pub gid: Gid,
    pub lid: Lid,
    /// Present if the subnet administrator has granted it.
    pub _join: Option<Join>,
    /// The port's [`FabricView::group_resets`] before the join. `None` once the group is reported lost.
    pub resets: Option<u64>,
    /// What the program gave with the join.
    pub argument: u64,
    pub counts: Arc<EventCounts>,
}

pub struct Endpoint {
    pub counts: Arc<EventCounts>,
    pub channel: EventQueue,
    pub space: PortSpace,
    pub transport: Transport,
    pub options: Options,
    pub phase: Phase,
    pub addresses: Addresses,
    pub binding: Option<Binding>,
    pub listing: Option<Listing>,
    /// The first that this side expects to receive.
    pub psn: Psn,
    pub retry_count: u8,
    /// The QP that the program has named to its peer.
    pub qpn: Option<Qpn>,
    pub negotiated: Option<Negotiated>,
    /// Its own request offered responder resources.
    pub serves_reads: bool,
    /// It was made by a request, and gets no event until that is accepted. So the thread that took
    /// the request has the id to itself.
    pub awaits_accept: bool,
    /// When the program last disconnected between accepting and our taking the RTU.
    pub early_disconnect: Option<u64>,
    pub is_disconnected: bool,
    /// By the peer, which on the passive side means that it has given up its request.
    pub is_rejected: bool,
    /// Its adapter has failed. It gets no more events, and can only be disconnected or dropped.
    pub is_removed: bool,
    pub groups: Vec<Membership>,
}

impl Endpoint {
    pub fn new(channel: EventQueue, space: PortSpace, transport: Transport) -> Self {
        Self {
            counts: EventCounts::new(),
            channel,
            space,
            transport,
            options: Options::default(),
            phase: Phase::Idle,
            addresses: Addresses::default(),
            binding: None,
            listing: None,
            psn: Psn::new(softverbs_os::random() as u32),
            retry_count: 0,
            qpn: None,
            negotiated: None,
            serves_reads: false,
            awaits_accept: false,
            early_disconnect: None,
            is_disconnected: false,
            is_rejected: false,
            is_removed: false,
            groups: Vec::new(),
        }
    }

    pub fn raise(&self, event: Event) {
        if !self.is_removed && !self.awaits_accept {
            self.channel.raise(&self.counts, event);
        }
    }

    pub fn handle_device_removal(&mut self) {
        self.raise(Event::new(EventKind::DeviceRemoval));
        self.is_removed = true;
    }

    /// Linux joins no group again by itself. It tells the program, which has to.
    pub fn report_lost_groups(&mut self, fabric: FabricView<'_>) {
        let Some(adapter) = self.addresses.adapter.filter(|_| !self.groups.is_empty()) else {
            return;
        };
        let resets = fabric.group_resets(adapter);
        let error = |group: &mut Membership| {
            group.resets.take_if(|at_join| *at_join != resets)?;
            let (argument, membership) = (group.argument, Some(group.counts.clone()));
            Some(Event {
                argument,
                membership,
                ..Event::failure(EventKind::MulticastError, Errno::NETRESET)
            })
        };
        let errors: Vec<_> = self.groups.iter_mut().filter_map(error).collect();
        errors.into_iter().for_each(|event| self.raise(event));
    }

    pub fn resolve(&mut self, local: Address, peer: Address, adapter: Adapter, route: Route) {
        let addresses = &mut self.addresses;
        (addresses.local, addresses.peer) = (Some(local), Some(peer));
        (addresses.adapter, addresses.route) = (Some(adapter), Some(route));
        self.phase = Phase::Resolved;
        self.raise(Event::new(EventKind::AddressResolved));
    }

    /// Whether it has made a request that is not answered yet.
    pub fn awaits_reply(&self) -> bool {
        self.negotiated.is_none() && self.has_request()
    }

    pub fn connection(&self) -> Result<CommId, Error> {
        match self.phase {
            // The peer was faster. No program can prevent that, so it is not told as a mistake.
            Phase::HasConnection(_) if self.is_rejected => Err(Errno::INVAL.into()),
            Phase::HasConnection(id) => Ok(id),
            _ => Err(Error::WrongState),
        }
    }

    pub fn set_option(&mut self, option: IdOption) -> Result<(), Error> {
        let (options, phase) = (&mut self.options, self.phase);
        match option {
            IdOption::Tos(tos) => options.tos = tos,
            IdOption::ReuseAddress(reuse)
                if phase == Phase::Idle || reuse && !matches!(phase, Phase::Listening { .. }) =>
            {
                options.reuse_address = reuse;
            }
            IdOption::AfOnly(only) if matches!(phase, Phase::Idle | Phase::Bound) => {
                options.af_only = Some(only);
            }
            IdOption::AckTimeout(timeout)
                if matches!(self.transport, Transport::Rc | Transport::XrcSend) =>
            {
                options.ack_timeout = Some(timeout);
            }
            _ => return Err(Error::WrongState),
        }
        Ok(())
    }

    /// Whether a request has been made or received.
    pub fn has_request(&self) -> bool {
        matches!(self.phase, Phase::Waiting | Phase::HasConnection(_))
    }

    /// What the peer may do.
    fn access(&self) -> Access {
        match self.negotiated.map_or(self.serves_reads, |it| it.param.responder_resources > 0) {
            _ if !self.has_request() => Access::empty(),
            true => Access::REMOTE,
            false => Access::REMOTE_WRITE,
        }
    }

    pub fn qp_attr(
        &self,
        fabric: FabricView<'_>,
        state: QpState,
    ) -> Result<(QpAttr, AttrMask), Error> {
        use AttrMask as M;
        const NO_SUCH_STEP: Error = Error::Invalid("only Init, RTR and RTS have attributes");
        let adapter = fabric.present(self.addresses.adapter.ok_or(Error::WrongState)?);
        if self.transport == Transport::Ud {
            return datagram_attr(state, adapter, self.space.qkey()).ok_or(NO_SUCH_STEP);
        }
        let mut attr = QpAttr { state, ..QpAttr::default() };
        if state == QpState::Init {
            (attr.port_num, attr.access) = (adapter.port_num(), self.access());
        }
        let initial = M::STATE | M::PKEY_INDEX | M::PORT | M::ACCESS_FLAGS;
        let Some((Negotiated { param, remote_psn }, route)) =
            self.negotiated.zip(self.addresses.route)
        else {
            return (state == QpState::Init).then_some((attr, initial)).ok_or(Error::WrongState);
        };
        let if_reliable = |mask| if self.transport.is_reliable() { mask } else { M::empty() };
        let mask = match state {
            QpState::Init => initial,
            QpState::Rtr => {
                (attr.address, attr.path_mtu) = (route.vector(adapter), route.mtu);
                (attr.dest_qpn, attr.rq_psn) = (param.qpn, self.psn);
                attr.max_dest_rd_atomic = param.responder_resources.min(most_reads(adapter)[0]);
                let responder = if_reliable(M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER);
                M::STATE | M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN | responder
            }
            QpState::Rts => {
                attr.sq_psn = remote_psn;
                attr.timeout = self.options.ack_timeout.unwrap_or(route.path.ack_timeout);
                (attr.retry_cnt, attr.rnr_retry) = (self.retry_count, param.rnr_retry_count);
                attr.max_rd_atomic = param.initiator_depth.min(most_reads(adapter)[1]);
                let retries = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY;
                M::STATE | M::SQ_PSN | if_reliable(retries | M::MAX_QP_RD_ATOMIC)
            }
            _ => return Err(NO_SUCH_STEP),
        };
        Ok((attr, mask))
    }
}
