//! What is behind a socket's lock, and what all kinds of socket do with it alike.

use std::ffi::c_short;
use std::net::SocketAddr;
use std::sync::Arc;

use libc::{POLLERR, POLLIN, POLLNVAL, POLLOUT, POLLRDNORM, POLLWRNORM};
use softverbs_cm::EventKind;
use softverbs_os::cancellation;

use super::listener::{Accept, Listener};
use crate::base::Base;
use crate::datagram::Datagrams;
use crate::queues::Queues;
use crate::service::Notice;
use crate::stream::Stream;
use crate::stream::connection::Connection;
use crate::wait::{Sleeper, Sleepers};
use crate::{Error, Result};

pub enum Kind<S> {
    Stream(Stream),
    Listener(Listener<S>),
    Datagrams(Box<Datagrams>),
    Closed,
}

impl<S> Kind<S> {
    pub fn connection(&mut self) -> Result<&mut Connection> {
        match self {
            Self::Stream(stream) => stream.connection(),
            Self::Listener(_) => Err(Error::NotConnected),
            Self::Datagrams(_) => Err(Error::Unsupported),
            Self::Closed => Err(Error::Closed),
        }
    }

    fn for_each_queue(&mut self, mut visit: impl FnMut(&mut Queues)) {
        match self {
            Self::Stream(Stream::Connected(connection)) => visit(connection.queues()),
            Self::Datagrams(datagrams) => datagrams.queues().for_each(visit),
            _ => {}
        }
    }

    fn is_behind(&self) -> bool {
        match self {
            Self::Stream(Stream::Connected(connection)) => connection.is_behind(),
            Self::Datagrams(datagrams) => datagrams.is_behind(),
            _ => false,
        }
    }

    pub fn is_flushed(&self) -> bool {
        match self {
            Self::Stream(Stream::Connected(connection)) => connection.is_flushed(),
            Self::Datagrams(datagrams) => datagrams.is_flushed(),
            _ => true,
        }
    }
}

/// `S` is the type of the sockets that it holds while it listens.
pub struct State<S> {
    /// Dropped before the id, so that our QP is gone before the peer gets its disconnection.
    pub kind: Kind<S>,
    pub base: Base,
    /// Counts what may have changed the socket's readiness.
    pub changes: u64,
    sleepers: Sleepers,
}

impl<S: Accept> State<S> {
    pub fn new(base: Base, kind: Kind<S>) -> Self {
        Self { kind, base, changes: 0, sleepers: Sleepers::default() }
    }

    pub fn announce_change(&mut self) {
        self.changes += 1;
        self.sleepers.wake();
    }

    /// Runs `call` on the state as it is now. If a sleeper is given, the next change wakes it.
    pub fn visit<T>(
        &mut self,
        sleeper: Option<&Arc<Sleeper>>,
        call: impl FnOnce(&mut Self) -> T,
    ) -> T {
        // The call may make or destroy the adapter's objects, and the socket's lock is held.
        cancellation::postponed(|| self.run_between_progress(sleeper, call))
    }

    fn run_between_progress<T>(
        &mut self,
        sleeper: Option<&Arc<Sleeper>>,
        call: impl FnOnce(&mut Self) -> T,
    ) -> T {
        if sleeper.is_some() {
            self.kind.for_each_queue(Queues::watch);
        }
        self.progress();
        if let Some(sleeper) = sleeper {
            self.sleepers.add(sleeper);
        }
        let result = call(self);
        // The program may never call again, so the service thread has to finish the pending work.
        if self.kind.is_behind() {
            self.kind.for_each_queue(|queues| {
                if !queues.is_watched() {
                    queues.watch();
                }
            });
            self.progress();
        }
        result
    }

    fn progress(&mut self) {
        let changed = match &mut self.kind {
            Kind::Stream(Stream::Connected(connection)) => {
                connection.progress(&mut self.base.error)
            }
            Kind::Datagrams(datagrams) => datagrams.progress(&mut self.base),
            _ => false,
        };
        if changed {
            self.announce_change();
        }
    }

    pub fn handle_notice(&mut self, notice: Notice) {
        let has_lost_its_address =
            notice.kind == EventKind::DeviceRemoval && notice.token == self.base.token;
        match &mut self.kind {
            Kind::Stream(stream) => stream.handle_notice(&mut self.base, &notice),
            Kind::Listener(_) | Kind::Datagrams(_) if has_lost_its_address => {
                self.base.error = notice.failure();
            }
            Kind::Listener(listener) => listener.handle_notice(&self.base, notice),
            Kind::Datagrams(datagrams) => datagrams.handle_notice(&mut self.base, &notice),
            Kind::Closed => {}
        }
        self.visit(None, Self::announce_change);
    }

    pub fn handle_completions(&mut self) {
        self.kind.for_each_queue(Queues::rearm);
        // Even if the completion is gone, sleepers have to arm the CQ again.
        self.visit(None, |state| state.sleepers.wake());
    }

    /// The events of `poll`.
    pub fn readiness(&self) -> c_short {
        let events = match &self.kind {
            Kind::Stream(stream) => stream.readiness(),
            Kind::Listener(listener) if listener.is_ready() => POLLIN,
            Kind::Listener(_) => 0,
            Kind::Datagrams(datagrams) => datagrams.readiness(),
            Kind::Closed => POLLNVAL,
        };
        let also = |cause, effect| if events & cause == 0 { 0 } else { effect };
        let error = if self.base.error.is_some() { POLLERR } else { 0 };
        events | also(POLLIN, POLLRDNORM) | also(POLLOUT, POLLWRNORM) | error
    }

    pub fn peer_address(&self) -> Option<SocketAddr> {
        let address = match &self.kind {
            Kind::Stream(Stream::Connected(_)) => self.base.id.as_ref()?.peer_address()?.ip()?,
            Kind::Datagrams(datagrams) => datagrams.peer?,
            _ => return None,
        };
        Some(self.base.family.present(address))
    }
}
