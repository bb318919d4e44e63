//! The connections that wait for `raccept`.

use std::collections::VecDeque;
use std::sync::Arc;

use softverbs_cm::Id;

use super::Socket;
use crate::base::Base;
use crate::protocol::Hello;
use crate::service::Notice;

/// As Linux's `somaxconn`. It also limits the requests that wait beyond the backlog.
const MAX_BACKLOG: usize = 4096;

#[derive(Default)]
pub struct Listener {
    backlog: usize,
    /// As with TCP, these peers are connected already, and may send.
    accepted: VecDeque<Arc<Socket>>,
    unanswered: VecDeque<(Id, Hello)>,
}

impl Listener {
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
            self.accepted.extend(Socket::answer(base.offspring(id), hello));
        }
    }

    pub fn is_ready(&self) -> bool {
        !self.accepted.is_empty()
    }

    pub fn pop(&mut self, base: &Base) -> Option<Arc<Socket>> {
        let socket = self.accepted.pop_front()?;
        self.answer(base);
        Some(socket)
    }
}
