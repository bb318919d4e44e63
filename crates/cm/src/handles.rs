//! The objects that callers hold: communication identifiers, and their event channels.
//!
//! Each refers to the other: an id is made on a channel, and a channel's events can carry new ids.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use softverbs_device::{Context, Qp};
use softverbs_management::joins::Member;
use softverbs_os::{Errno, cancellation};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::{AddressVector, LinkLayer, Mtu};
use softverbs_proto::ids::{Gid, Lid, Pkey, Qpn};
use softverbs_proto::profile::Features;
use softverbs_proto::qp::{AttrMask, QpAttr, QpState, Transport};

use crate::endpoint::{Endpoint, Membership, Phase};
use crate::event_counts::{EventCounts, Key};
use crate::manager::{self, Manager};
use crate::queue::EventQueue;
use crate::{
    Address, Addresses, ConnParam, DatagramPeer, Error, EventKind, IdOption, PortSpace, Route,
    event, multicast, reason,
};

/// An event that has been read from a [`Channel`].
pub type Event = event::Event<Id>;

/// A queue of events behind a descriptor. A clone is the same channel.
#[derive(Clone)]
pub struct Channel(EventQueue);

impl Channel {
    pub fn new() -> Result<Self, Error> {
        EventQueue::new().map(Self)
    }

    /// Readable while an event waits.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.fd()
    }

    /// Blocks unless the descriptor is non-blocking. A signal ends the wait, and the thread may be
    /// cancelled in it, so the caller should hold nothing that must be dropped.
    pub fn next_event(&self) -> Result<Event, Error> {
        self.0.next_event().map(with_id)
    }

    /// Never blocks.
    pub fn try_next_event(&self) -> Option<Event> {
        self.0.try_next_event().map(with_id)
    }

    /// For a caller that has just read the descriptor itself. The event may have been withdrawn.
    pub fn collect_event(&self) -> Option<Event> {
        self.0.collect_event().map(with_id)
    }

    /// Ends the ids that are still on it, as dropping them would. Calls on them then fail.
    pub fn close(&self) {
        if self.0.is_shared() && self.0.check_ours().is_ok() {
            let _ = manager::with(|manager| {
                manager.remove_all_on(&self.0);
                Ok(())
            });
        }
    }
}

/// Makes the reader of a connection request the owner of its new id.
fn with_id(event: event::Event) -> Event {
    event.map_request(|counts| Id { counts })
}

/// A communication identifier, which is to a connection what a socket is in TCP.
///
/// Dropping it frees its port, rejects or ends its connection, and withdraws its unread events.
pub struct Id {
    counts: Arc<EventCounts>,
}

impl Id {
    pub fn new(channel: &Channel, space: PortSpace) -> Result<Self, Error> {
        Self::with_transport(channel, space, space.transport())
    }

    /// Only the IB port space leaves a choice of transport.
    pub fn with_transport(
        channel: &Channel,
        space: PortSpace,
        transport: Transport,
    ) -> Result<Self, Error> {
        channel.0.check_ours()?;
        let transport = if space == PortSpace::Ib { transport } else { space.transport() };
        let endpoint = Endpoint::new(channel.0.clone(), space, transport);
        let counts = endpoint.counts.clone();
        manager::with(|manager| {
            manager.add(endpoint);
            Ok(Self { counts })
        })
    }

    fn call<T>(
        &self,
        call: impl FnOnce(&mut Manager, Key) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.counts.check_ours()?;
        manager::with(|manager| call(manager, self.counts.key))
    }

    fn with<T>(&self, call: impl FnOnce(&mut Endpoint) -> Result<T, Error>) -> Result<T, Error> {
        self.call(|manager, key| call(manager.endpoint(key)?))
    }

    /// The token comes back with each of the id's events, and means nothing here.
    pub fn set_token(&self, token: usize) {
        self.counts.token.store(token, Ordering::Relaxed);
    }

    pub fn set_option(&self, option: IdOption) -> Result<(), Error> {
        self.with(|endpoint| endpoint.set_option(option))
    }

    /// Port zero picks one from 32768 up. A wildcard leaves the adapter open.
    pub fn bind(&self, address: Address) -> Result<(), Error> {
        self.call(|manager, key| manager::bind(manager, key, address))
    }

    /// While `backlog` requests are unread, further ones are dropped and their senders try again.
    /// Zero stands for the most, which is 1024.
    pub fn listen(&self, backlog: u32) -> Result<(), Error> {
        self.call(|manager, key| manager::listen(manager, key, backlog))
    }

    /// Binds first, if need be. `AddressResolved` or `AddressError` is queued before it returns.
    pub fn resolve_address(
        &self,
        source: Option<Address>,
        destination: Address,
    ) -> Result<(), Error> {
        self.call(|manager, key| manager::resolve_address(manager, key, source, destination))
    }

    /// `RouteResolved` is queued before it returns.
    pub fn resolve_route(&self) -> Result<(), Error> {
        self.set_route(Mtu::MAX, 0)
    }

    /// Like [`Self::resolve_route`], with the caller's choice of MTU and service level.
    pub fn set_route(&self, mtu: Mtu, sl: u8) -> Result<(), Error> {
        self.with(|endpoint| {
            let Addresses { route: Some(route), is_routed: is_routed @ false, .. } =
                &mut endpoint.addresses
            else {
                return Err(Error::WrongState);
            };
            (route.path.sl, route.path.traffic_class) = (sl, endpoint.options.tos);
            let timeout = endpoint.options.ack_timeout.filter(|&it| it > 0 && route.is_ethernet());
            route.path.ack_timeout = timeout.unwrap_or(route.path.ack_timeout);
            route.mtu = mtu.min(route.mtu);
            *is_routed = true;
            endpoint.raise(event::Event::new(EventKind::RouteResolved));
            Ok(())
        })
    }

    /// Takes up to 56 bytes of private data, or 180 for datagram service; 36 more with `AF_IB`.
    pub fn connect(&self, param: &ConnParam, private_data: &[u8]) -> Result<(), Error> {
        self.call(|manager, key| manager::connect(manager, key, param, private_data))
    }

    /// Completes the connection after `ConnectResponse`. No event follows on this side.
    pub fn establish(&self) -> Result<(), Error> {
        self.call(manager::establish)
    }

    /// Takes up to 196 bytes of private data, or 136 for datagram service. The id of a request has
    /// no event before this has succeeded. It fails if the peer has given up.
    pub fn accept(&self, param: &ConnParam, private_data: &[u8]) -> Result<(), Error> {
        self.call(|manager, key| manager::accept(manager, key, param, private_data))
    }

    /// Takes up to 148 bytes of private data, or 136 for datagram service.
    pub fn reject(&self, private_data: &[u8]) -> Result<(), Error> {
        self.reject_for(reason::CONSUMER, private_data)
    }

    pub fn reject_for(&self, reason: u16, private_data: &[u8]) -> Result<(), Error> {
        self.call(|manager, key| manager::reject(manager, key, reason, private_data))
    }

    /// Data has arrived on the accepted QP, so `Established` need not wait for the peer's word.
    pub fn notify_established(&self) -> Result<(), Error> {
        self.call(manager::notify_established)
    }

    /// Starts a disconnection, or answers the peer's. Before `Established` it does nothing. The QP
    /// is the caller's to stop.
    pub fn disconnect(&self) -> Result<(), Error> {
        self.call(manager::disconnect)
    }

    /// Like [`Self::disconnect`], for a caller that then waits for an event. Says whether it should:
    /// it must not if the adapter has failed. A wait that cannot end is explained.
    pub fn disconnect_to_wait(&self) -> Result<bool, Error> {
        self.call(|manager, key| {
            manager::disconnect(manager, key)?;
            match manager::expects_event(manager, key) {
                Ok(true) => {}
                Ok(false) => manager::report_endless_disconnect(),
                Err(_) => return Ok(self.counts.unread.load(Ordering::Relaxed) > 0),
            }
            Ok(true)
        })
    }

    /// Moves the id and its unread events, and waits until those that were read are acknowledged.
    pub fn migrate(&self, channel: &Channel) -> Result<(), Error> {
        channel.0.check_ours()?;
        self.call(|manager, key| manager.migrate(key, &channel.0))
            .map(|()| self.counts.wait_for_acks())
    }

    /// Queues an event of the caller's own making.
    pub fn raise(&self, kind: EventKind, status: i32, argument: u64) -> Result<(), Error> {
        self.with(|endpoint| {
            endpoint.raise(event::Event { status, argument, ..event::Event::new(kind) });
            Ok(())
        })
    }

    /// Queues `MulticastJoin` with the group's addresses, or `MulticastError` if the subnet
    /// administrator does not grant it. Attaching a QP is the caller's part.
    pub fn join(&self, group: Address, send_only: bool, argument: u64) -> Result<(), Error> {
        let (adapter, space) = self.with(|endpoint| {
            let Addresses { adapter, is_routed, .. } = endpoint.addresses;
            let (Phase::Bound | Phase::Resolved, Transport::Ud, Some(adapter), false) =
                (endpoint.phase, endpoint.transport, adapter, is_routed)
            else {
                return Err(Error::WrongState);
            };
            if !adapter.profile.has(Features::MULTICAST) {
                return Err(softverbs_device::Error::Lacks(Features::MULTICAST).into());
            }
            multicast::check_version(adapter, group)?;
            Ok((adapter, endpoint.space))
        })?;
        let context = self.context()?;
        let pkey = Pkey(context.query_pkey(adapter.port_num().into(), 0)?);
        let gid = multicast::group(adapter.link, space, group, pkey)
            .ok_or(Error::Invalid("the address names no multicast group"))?;
        let resets = context.fabric().group_resets(adapter);
        // Without the manager's lock, since the administrator may be slow.
        let member = Member { group: gid, only_sends: send_only };
        let outcome =
            cancellation::postponed(|| context.fabric().join(adapter, member, space.qkey()));
        if let Err(failure) = &outcome {
            context.fabric().explain(format_args!("cannot join the group {}: {failure}", gid.ip()));
        }
        let (failure, join) =
            outcome.map_or_else(|failure| (Some(failure), None), |join| (None, join));
        let granted = join.as_ref().map(|join| join.group);
        let (gid, lid) = granted.map_or((gid, Lid(0)), |group| (group.gid, group.lid));
        self.with(|endpoint| {
            let local = endpoint.addresses.local.filter(|it| it.family() == group.family());
            let mut route = Route::new(adapter, local.unwrap_or(group).host(), gid, adapter);
            let path = &mut route.path;
            (path.remote_gid, path.remote_lid, path.subnet_local) = (gid, lid, false);
            granted.inspect(|group| (path.sl, path.rate) = (group.sl, group.rate));
            // Linux leaves the option out of a group's address on Ethernet.
            path.traffic_class =
                if adapter.link == LinkLayer::Ethernet { 0 } else { endpoint.options.tos };
            let (address, qkey) = (route.vector(adapter), endpoint.space.qkey());
            let datagram = Some(DatagramPeer { address, qpn: Qpn::MULTICAST, qkey });
            let counts = EventCounts::new();
            let membership = Some(counts.clone());
            let resets = granted.map(|_| resets);
            endpoint.groups.push(Membership {
                address: group,
                gid,
                lid,
                _join: join,
                resets,
                argument,
                counts,
            });
            let event = match failure {
                None => event::Event::new(EventKind::MulticastJoin),
                Some(failure) => event::Event::failure(EventKind::MulticastError, failure.errno()),
            };
            endpoint.raise(event::Event { datagram, send_only, argument, membership, ..event });
            // The thread did not know of the group while it was being joined.
            endpoint.report_lost_groups(context.fabric());
            Ok(())
        })
    }

    /// Undoes the latest join of this very address, and waits until its event, if that was read, is
    /// acknowledged. Returns the group's addresses, for detaching the QP.
    pub fn leave(&self, group: Address) -> Result<(Gid, Lid), Error> {
        let Membership { gid, lid, counts, .. } = self.with(|endpoint| {
            let at = endpoint.groups.iter().rposition(|joined| joined.address == group);
            let left = endpoint.groups.remove(at.ok_or(Errno::ADDRNOTAVAIL)?);
            let is_its_join = |event: &event::Event| {
                event.membership.as_ref().is_some_and(|it| it.key == left.counts.key)
            };
            endpoint.channel.withdraw(endpoint.counts.key, is_its_join);
            Ok(left)
        })?;
        counts.wait_for_acks();
        Ok((gid, lid))
    }

    pub fn addresses(&self) -> Addresses {
        self.call(|manager, key| Ok(manager.endpoint_even_if_removed(key)?.addresses))
            .unwrap_or_default()
    }

    pub fn local_address(&self) -> Option<Address> {
        self.addresses().local
    }

    pub fn peer_address(&self) -> Option<Address> {
        self.addresses().peer
    }

    /// `None` until the id is bound to more than a wildcard, resolved, or made by a request.
    pub fn adapter(&self) -> Option<Adapter> {
        self.addresses().adapter
    }

    /// The context that all ids on the adapter share.
    pub fn context(&self) -> Result<Arc<Context>, Error> {
        self.call(|manager, key| {
            let adapter = manager.endpoint(key)?.addresses.adapter.ok_or(Error::WrongState)?;
            manager::open_context(manager, adapter)
        })
    }

    /// The way to the peer's port.
    pub fn peer_vector(&self) -> Option<AddressVector> {
        let Addresses { route, adapter, .. } = self.addresses();
        Some(route?.vector(self.context().ok()?.fabric().present(adapter?)))
    }

    /// What takes a QP to `Init`, `Rtr` or `Rts`. A connected one gets past `Init`, and its access
    /// rights, once the peer's request or response is here.
    pub fn transition(&self, state: QpState) -> Result<(QpAttr, AttrMask), Error> {
        self.call(|manager, key| manager::transition(manager, key, state))
    }

    /// What Linux tells a program that asks for [`Self::transition`]. For datagrams, and before a
    /// request, that is always the step to `Init` with the state that was asked for.
    pub fn init_qp_attr(&self, state: QpState) -> Result<(QpAttr, AttrMask), Error> {
        self.call(|manager, key| {
            let endpoint = manager.endpoint(key)?;
            let is_known = endpoint.has_request() && endpoint.transport != Transport::Ud;
            let (attr, mask) =
                manager::transition(manager, key, if is_known { state } else { QpState::Init })?;
            Ok((QpAttr { state, ..attr }, mask))
        })
    }

    /// Applies [`Self::transition`]. `Rtr` first repeats `Init`, for the access rights.
    pub fn move_qp(&self, qp: &Qp, state: QpState) -> Result<(), Error> {
        if state == QpState::Rtr {
            self.move_qp(qp, QpState::Init)?;
        }
        let (attr, mask) = self.transition(state)?;
        Ok(qp.modify(&attr, mask).map(drop)?)
    }

    /// Does what dropping does, and then waits until every event that was read is acknowledged.
    pub fn retire(&self) {
        if self.close().is_ok() {
            self.counts.wait_for_acks();
        }
    }

    fn close(&self) -> Result<(), Error> {
        self.call(|manager, key| {
            manager.remove(key);
            Ok(())
        })
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        let _ = self.close();
    }
}
