//! What every kind of socket has: options, a pending error, and a place in a port space.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use softverbs_cm::{Id, IdOption, PortSpace};

use crate::service::{Service, Token};
use crate::{Error, Flag, Options, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    fn wildcard(self) -> SocketAddr {
        match self {
            Self::V4 => (Ipv4Addr::UNSPECIFIED, 0).into(),
            Self::V6 => (Ipv6Addr::UNSPECIFIED, 0).into(),
        }
    }

    /// An address as a program with a socket of this family sees it.
    pub(crate) fn present(self, address: SocketAddr) -> SocketAddr {
        match (self, address) {
            (Self::V6, SocketAddr::V4(v4)) => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
            _ => address,
        }
    }

    /// The reverse of [`Self::present`].
    fn interpret(self, address: SocketAddr) -> Result<SocketAddr> {
        match (self, address) {
            (Self::V4, SocketAddr::V4(_)) | (Self::V6, SocketAddr::V6(_)) => {
                Ok((address.ip().to_canonical(), address.port()).into())
            }
            _ => Err(Error::WrongFamily),
        }
    }
}

pub struct Base {
    pub service: &'static Service,
    pub token: Token,
    pub family: Family,
    pub space: PortSpace,
    pub options: Options,
    /// Reported once, by the next call that can or by `SO_ERROR`.
    pub error: Option<Error>,
    pub id: Option<Id>,
    /// Outlasts an id that a failed connection used up.
    bound: Option<SocketAddr>,
}

impl Base {
    pub fn new(service: &'static Service, family: Family, space: PortSpace) -> Self {
        let (token, options) = (Token::unique(), Options::default());
        Self { service, token, family, space, options, error: None, id: None, bound: None }
    }

    /// For the socket that a request to this listener becomes.
    pub fn for_accepted(&self, id: Id) -> Self {
        let token = Token::unique();
        id.set_token(token.0);
        Self { token, error: None, id: Some(id), bound: None, ..*self }
    }

    pub fn id(&self) -> Result<&Id> {
        self.id.as_ref().ok_or(Error::NotConnected)
    }

    pub fn take_error(&mut self) -> Result {
        self.error.take().map_or(Ok(()), Err)
    }

    pub fn bind(&mut self, address: SocketAddr) -> Result {
        if self.id.is_some() || self.bound.is_some() {
            return Err(Error::Invalid("the socket is bound already"));
        }
        self.open(Some(self.family.interpret(address)?))
    }

    /// Gives the socket an id, unless it has one. Resolving an address will bind that if need be.
    pub fn ensure_id(&mut self) -> Result<&Id> {
        if self.id.is_none() {
            self.open(self.bound)?;
        }
        self.id()
    }

    pub fn ensure_bound(&mut self) -> Result<&Id> {
        if self.id.is_none() {
            self.open(self.bound.or(Some(self.family.wildcard())))?;
        }
        self.id()
    }

    fn open(&mut self, address: Option<SocketAddr>) -> Result {
        let id = self.service.new_id(self.space, self.token)?;
        if self.options.flag(Flag::ReuseAddress) {
            id.set_option(IdOption::ReuseAddress(true))?;
        }
        if self.family == Family::V6 {
            id.set_option(IdOption::AfOnly(self.options.flag(Flag::V6Only)))?;
        }
        if let Some(address) = address {
            id.bind(address.into())?;
        }
        self.id = Some(id);
        self.bound = address.map(|_| self.local_address());
        Ok(())
    }

    pub fn local_address(&self) -> SocketAddr {
        let of_id = self.id.as_ref().and_then(|id| id.local_address()?.ip());
        of_id.or(self.bound).unwrap_or(self.family.wildcard())
    }

    /// Where traffic goes that the program sends to `address`.
    pub fn destination(&self, address: SocketAddr) -> Result<SocketAddr> {
        let mut address = self.family.interpret(address)?;
        match address.ip() {
            IpAddr::V4(_) if self.options.flag(Flag::V6Only) => return Err(Error::Unreachable),
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        Ok(address)
    }
}
