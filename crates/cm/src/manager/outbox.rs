//! Requests that wait for a listener.

use std::time::{Duration, Instant};

use softverbs_wire::cm::{Req, SidrReq};

use crate::claim::Target;
use crate::event_counts::Key;

const LISTENER_WAIT: Duration = Duration::from_millis(5);
/// For a service that took our last request: its server may be between two listeners.
const LONG_LISTENER_WAIT: Duration = Duration::from_millis(500);
/// How often a waiting request looks in the table of ports.
const INTERVAL: Duration = Duration::from_millis(1);

pub enum RequestMessage {
    Connect { req: Req, ece_options: u32 },
    Resolve(SidrReq),
}

pub(super) struct Outgoing {
    pub key: Key,
    pub service_id: u64,
    pub target: Target,
    pub message: RequestMessage,
    pub deadline: Instant,
    /// Nobody listened when it was made.
    pub came_early: bool,
}

#[derive(Default)]
pub struct Outbox {
    pub waiting: Vec<Outgoing>,
    pub last_served: Option<u64>,
}

impl Outbox {
    /// How long a request for the service waits for a listener.
    pub fn listener_wait(&self, service_id: u64) -> Duration {
        if self.last_served == Some(service_id) { LONG_LISTENER_WAIT } else { LISTENER_WAIT }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        (!self.waiting.is_empty()).then(|| Instant::now() + INTERVAL)
    }
}
