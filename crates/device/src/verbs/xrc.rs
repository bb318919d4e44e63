//! XRC domains, with their target QPs and SRQs.

use std::os::fd::RawFd;
use std::sync::Arc;

use softverbs_os::fabric::{Inode, Want};
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::{QpCap, Transport};

use super::context::Context;
use super::cq::Cq;
use super::pd::Pd;
use super::qp::{Qp, QpInit};
use super::srq::Srq;
use crate::error::{Error, Object};
use crate::node::xrc::XrcDomain;
use crate::seam::faults::aims_at;

/// A clone is a user of the domain, like an SRQ or a handle on a target QP.
#[derive(Clone)]
pub struct Xrcd(Arc<Inner>);

struct Inner {
    domain: XrcDomain,
    /// A target QP has neither, but a handle on one is a QP like any other.
    pd: Pd,
    cq: Cq,
}

impl Xrcd {
    /// Processes that give the same file get the same domain. Without a file it is a new one.
    pub fn open(context: &Context, file: Option<RawFd>, want: Want) -> Result<Self, Error> {
        context.shared.check_unwired("XRC under --wire")?;
        let (pd, cq) = (Pd::new(context)?, Cq::new(context, 1, None, 0)?);
        let (inode, want) = (file.map(Inode::of).transpose()?, file.map_or(Want::New, |_| want));
        let domain = XrcDomain::open(pd.node()?, context.adapter(), inode, want)?;
        Ok(Self(Arc::new(Inner { domain, pd, cq })))
    }

    pub fn check_unused(&self) -> Result<(), Error> {
        super::check_unused(&self.0, Object::Xrcd)
    }

    /// A handle on a new target QP, or on the one with this number. The QP lasts until the last
    /// handle in any process is gone.
    pub fn target(&self, number: Option<Qpn>) -> Result<Qp, Error> {
        let Inner { domain, pd, cq } = &*self.0;
        Qp::new_in(pd, &stand_in(cq, None), Some(self))?.into_handle(|handle| match number {
            Some(number) => domain.open_target(number, handle.qpn),
            None => domain.create_target(handle),
        })
    }

    /// Lets the domain's target QPs fill a new SRQ, whose completions go to `cq`.
    pub fn adopt(&self, mut srq: Srq, cq: &Cq) -> Result<Srq, Error> {
        let mut entrance = Qp::new_in(&srq.inner.pd, &stand_in(cq, Some(&srq)), Some(self))?;
        entrance.open_to(&self.0.domain)?;
        srq.entrance = Some(Arc::new(entrance));
        Ok(srq)
    }

    pub(super) fn pd(&self) -> &Pd {
        &self.0.pd
    }
}

fn stand_in<'a>(cq: &'a Cq, srq: Option<&'a Srq>) -> QpInit<'a> {
    let (transport, cap) = (Transport::XrcRecv, QpCap::default());
    QpInit { transport, send_cq: cq, recv_cq: cq, srq, cap, signal_all: false }
}

aims_at!(Xrcd, 0.pd);
