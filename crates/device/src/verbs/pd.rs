//! Protection domains.

use std::sync::Arc;

use softverbs_proto::ids::PdId;

use super::context::{Context, Shared};
use crate::Error;
use crate::node::Node;

/// A clone is a user of the domain, like a region or a QP.
#[derive(Clone)]
pub struct Pd(Arc<Inner>);

struct Inner {
    context: Arc<Shared>,
    id: PdId,
}

impl Pd {
    pub fn new(context: &Context) -> Result<Self, Error> {
        let context = context.shared.clone();
        context.node.check_ours()?;
        let id = PdId(context.node.numbers.pds.take(Ok)?);
        Ok(Self(Arc::new(Inner { context, id })))
    }

    pub fn id(&self) -> PdId {
        self.0.id
    }

    pub fn check_unused(&self) -> Result<(), Error> {
        super::check_unused(&self.0, "protection domain")
    }

    pub(crate) fn context(&self) -> &Arc<Shared> {
        &self.0.context
    }

    /// The node, unless it is the parent's.
    #[inline]
    pub(crate) fn node(&self) -> Result<&Arc<Node>, Error> {
        self.0.context.node.check_ours().map(|()| &self.0.context.node)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if self.context.node.is_ours() {
            self.context.node.numbers.pds.give_back(self.id.0);
        }
    }
}
