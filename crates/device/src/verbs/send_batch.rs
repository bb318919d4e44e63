//! Posting send requests.

use softverbs_observe::Error;

use super::open_qp::{OpenQp, destroyed};
use crate::carrier::Endpoint;
use crate::qp::{QpGuard, SendRequest, posting, sending};

/// Requests that go out together, when this is dropped. It holds the QP's lock.
pub struct SendBatch<'a> {
    endpoint: &'a Endpoint,
    qp: QpGuard<'a>,
    /// How many requests have been added.
    len: usize,
}

impl<'a> SendBatch<'a> {
    #[inline(always)]
    pub(super) fn new(qp: &'a OpenQp) -> Result<Self, Error> {
        Ok(Self { endpoint: &qp.pd.runtime()?.endpoint, qp: qp.slot.lock(), len: 0 })
    }

    /// A refusal leaves the earlier requests in the batch.
    #[inline(always)]
    pub fn push(&mut self, request: &SendRequest<'_>) -> Result<(), Error> {
        let qp = self.qp.as_mut().ok_or_else(destroyed)?;
        let transport = qp.context.transport();
        posting::post(self.endpoint, qp, transport, request, self.len > 0).map(|()| self.len += 1)
    }

    /// Takes back every request of the batch.
    pub fn abort(mut self) {
        if let Some(qp) = self.qp.as_mut() {
            posting::withdraw(&self.endpoint.process, &mut qp.context, self.len);
        }
    }
}

impl Drop for SendBatch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(qp) = self.qp.as_mut() {
            sending::transmit(self.endpoint, qp, false);
        }
    }
}
