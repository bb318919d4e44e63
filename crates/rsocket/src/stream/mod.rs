//! Stream sockets, and how they come to be connected.

pub mod connection;
mod endpoint;
mod outbox;

use std::ffi::c_short;
use std::net::SocketAddr;

use softverbs_cm::{EventKind, IdOption};

use crate::base::Base;
use crate::protocol::Hello;
use crate::service::Notice;
use crate::{Error, Number, Result};
use connection::Connection;
use endpoint::Endpoint;

#[derive(Default)]
pub enum Stream {
    #[default]
    Idle,
    Resolving,
    Requesting(Box<Endpoint>),
    Connected(Box<Connection>),
}

impl Stream {
    /// Answers the request that `base` has the id of.
    pub fn accept(base: &Base, peer: Hello) -> Result<Self> {
        let (id, endpoint) = (base.id()?, Endpoint::new(base)?);
        endpoint.queues.start(id)?;
        id.accept(&endpoint.parameters(), &endpoint.hello.encode())?;
        Ok(Self::Connected(Connection::new(endpoint, peer)))
    }

    /// Begins a connection, which notices then carry on.
    pub fn connect(&mut self, base: &mut Base, address: SocketAddr) -> Result {
        match self {
            Self::Idle => base.take_error()?,
            Self::Resolving | Self::Requesting(_) => return Err(Error::AlreadyConnecting),
            Self::Connected(_) => return Err(Error::AlreadyConnected),
        }
        let destination = base.destination(address)?;
        let tos = IdOption::Tos(base.options.number(Number::TypeOfService) as u8);
        let id = base.ensure_id()?;
        id.set_option(tos)?;
        id.resolve_address(None, destination.into())?;
        *self = Self::Resolving;
        Ok(())
    }

    /// It would block while the connection is being made.
    pub fn connection(&mut self) -> Result<&mut Connection> {
        match self {
            Self::Idle => Err(Error::NotConnected),
            Self::Resolving | Self::Requesting(_) => Err(Error::WouldBlock),
            Self::Connected(connection) => Ok(connection),
        }
    }

    pub fn readiness(&self) -> c_short {
        match self {
            Self::Idle => libc::POLLOUT | libc::POLLHUP,
            Self::Resolving | Self::Requesting(_) => 0,
            Self::Connected(connection) => connection.readiness(),
        }
    }

    pub fn handle_notice(&mut self, base: &mut Base, notice: &Notice) {
        match std::mem::take(self).after(base, notice) {
            Ok(next) => *self = next,
            Err(error) => (base.id, base.error) = (None, Some(error)),
        }
    }

    fn after(self, base: &Base, notice: &Notice) -> Result<Self> {
        match (self, notice.kind, notice.failure()) {
            (Self::Idle, ..) => Ok(Self::Idle),
            (Self::Connected(mut connection), kind, failure) => {
                if failure.is_some() {
                    connection.abort_connection();
                    // The peer's request to disconnect, if it was one, wants an answer.
                    let _ = base.id()?.disconnect();
                } else if kind == EventKind::Established {
                    connection.establish();
                }
                Ok(Self::Connected(connection))
            }
            (_, _, Some(error)) => Err(error),
            (Self::Resolving, EventKind::AddressResolved, _) => {
                base.id()?.resolve_route()?;
                Ok(Self::Resolving)
            }
            (Self::Resolving, EventKind::RouteResolved, _) => {
                let endpoint = Endpoint::new(base)?;
                base.id()?.connect(&endpoint.parameters(), &endpoint.hello.encode())?;
                Ok(Self::Requesting(endpoint))
            }
            (Self::Requesting(endpoint), EventKind::ConnectResponse, _) => {
                let peer = Hello::parse(&notice.private_data).ok_or(Error::Refused)?;
                endpoint.queues.start(base.id()?)?;
                base.id()?.establish()?;
                let mut connection = Connection::new(endpoint, peer);
                connection.establish();
                Ok(Self::Connected(connection))
            }
            (unchanged, ..) => Ok(unchanged),
        }
    }
}
