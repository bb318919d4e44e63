//! The connections that wait for `raccept`.

use std::collections::VecDeque;
use std::sync::Arc;

use softverbs_cm::Id;

use crate::Result;
use crate::base::Base;
use crate::protocol::Hello;
use crate::service::Notice;

/// As Linux's `somaxconn`. It also limits the requests that wait beyond the backlog.
const MAX_BACKLOG: usize = 4096;

/// The type of socket that a listener makes.
pub trait Accept {
    /// Accepts a connection request, and gives the socket for it.
    fn answer(base: Base, peer: Hello) -> Result<Arc<Self>>;
}

pub struct Listener<S> {
    backlog: usize,
    /// As with TCP, these peers are connected already, and may send.
    accepted: VecDeque<Arc<S>>,
    unanswered: VecDeque<(Id, Hello)>,
}

impl<S: Accept> Listener<S> {
    pub fn new() -> Self {
        Self { backlog: 0, accepted: VecDeque::new(), unanswered: VecDeque::new() }
    }

    pub fn set_backlog(&mut self, base: &Base, backlog: usize) {
        self.backlog = backlog.min(MAX_BACKLOG);
        self.answer(base);
    }

    pub fn handle_notice(&mut self, base: &Base, notice: Notice) {
        let Some(id) = notice.request else { return };
        match Hello::parse(&notice.private_data) {
            Some(hello) if self.unanswered.len() < MAX_BACKLOG => {
                self.unanswered.push_back((id, hello));
                self.answer(base);
            }
            _ => _ = id.reject(&[]),
        }
    }

    fn answer(&mut self, base: &Base) {
        while self.accepted.len() <= self.backlog
            && let Some((id, hello)) = self.unanswered.pop_front()
        {
            // It fails if the peer has given up, or else the peer is refused.
            self.accepted.extend(S::answer(base.for_accepted(id), hello));
        }
    }

    pub fn is_ready(&self) -> bool {
        !self.accepted.is_empty()
    }

    pub fn pop(&mut self, base: &Base) -> Option<Arc<S>> {
        let socket = self.accepted.pop_front()?;
        self.answer(base);
        Some(socket)
    }
}
