//! XRC domains.

use std::os::fd::RawFd;
use std::sync::Arc;

use softverbs_observe::scoped_by;
use softverbs_observe::{Error, Object};
use softverbs_os::fabric::{Inode, Want};
use softverbs_proto::profile::Features;

use super::context::Context;
use super::cq::Cq;
use super::pd::Pd;
use crate::xrc::XrcDomain;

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
        context.require(Features::XRC)?;
        let (pd, cq) = (Pd::privileged(context)?, Cq::privileged(context, 1, None)?);
        let (inode, want) = (file.map(Inode::of).transpose()?, file.map_or(Want::New, |_| want));
        let domain = XrcDomain::open(&pd.runtime()?.endpoint, context.adapter(), inode, want)?;
        Ok(Self(Arc::new(Inner { domain, pd, cq })))
    }

    pub fn check_unused(&self) -> Result<(), Error> {
        super::shared::check_unused(&self.0, Object::Xrcd)
    }

    pub(super) fn domain(&self) -> &XrcDomain {
        &self.0.domain
    }

    pub(super) fn cq(&self) -> &Cq {
        &self.0.cq
    }

    pub(super) fn pd(&self) -> &Pd {
        &self.0.pd
    }
}

scoped_by!(Xrcd, 0.pd);
