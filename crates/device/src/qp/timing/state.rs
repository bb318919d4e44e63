//! What a timed QP keeps: its accounts with the network, and the responses that are on their way back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use softverbs_os::mapping::{as_atomic, to_vec};
use softverbs_proto::ids::Psn;
use softverbs_proto::responder::Refusal;
use softverbs_timing::{Network, Pacer, Responses};

use super::paths::TimedPaths;
use crate::carrier::shm::{Peer, Response};
use crate::process::Process;
use crate::process::timers::Timer;
use crate::process::timing::Alarm;
use crate::qp::setup::Setup;

/// A [`Response`] whose slot has been freed.
pub enum HeldResponse {
    Ack(Psn),
    Data(Vec<u8>),
    Refused(Refusal, u8, Psn),
}

impl HeldResponse {
    pub fn as_response(&mut self) -> Response<'_> {
        match self {
            Self::Ack(end) => Response::Ack(*end),
            Self::Data(data) => Response::Data(as_atomic(data)),
            Self::Refused(refusal, timer, end) => Response::Refused(*refusal, *timer, *end),
        }
    }
}

/// The part of the send queue whose bytes the pacers know of.
#[derive(Clone, Copy)]
pub struct Queued {
    /// The number of the request that is sent next, and the offset in that.
    pub next: (u32, u32),
    /// The number of the first request that they do not know of.
    pub end: u32,
}

pub struct Timed {
    pub paths: TimedPaths,
    /// For what the QP sends, and for what it fetches.
    pub pacers: [Pacer; 2],
    pub queued: Option<Queued>,
    /// The numbers of the reads and atomics that count against `max_rd_atomic`.
    pub fetches: VecDeque<u32>,
    pub responses: Responses<HeldResponse>,
    /// When the latest fragment arrives.
    pub arrival: u64,
    /// When that one left, if the QP had more to send.
    pub streaming_since: Option<u64>,
    /// Since when its share has been so small that a packet outlasts all its retries.
    pub starved_since: Option<u64>,
    /// How much sooner than an acknowledgement a short message can come by the same way.
    pub ack_time: u64,
    is_waiting: bool,
    alarm: Alarm,
    /// The peer that knows that the QP holds responses.
    listed_at: Option<Arc<Peer>>,
}

impl Timed {
    pub fn new(process: &Process, paths: TimedPaths) -> Self {
        Self {
            paths,
            pacers: [(); 2].map(|()| Pacer::new(process.member.raw(), process.timing.new_flow())),
            queued: None,
            fetches: VecDeque::new(),
            responses: Responses::default(),
            arrival: 0,
            streaming_since: None,
            starved_since: None,
            ack_time: 0,
            is_waiting: false,
            alarm: Alarm::default(),
            listed_at: None,
        }
    }

    /// Whether its next fragment waits for its links.
    pub fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    pub fn set_waiting(&mut self, process: &Process, is_waiting: bool) {
        match (std::mem::replace(&mut self.is_waiting, is_waiting), is_waiting) {
            (false, true) => _ = process.timing.waiting.fetch_add(1, Ordering::Relaxed),
            (true, false) => _ = process.timing.waiting.fetch_sub(1, Ordering::Relaxed),
            _ => {}
        }
    }

    pub fn wake_at(&mut self, process: &Process, qp: &Setup, due: u64) {
        self.alarm.set(&process.progress, Timer::Qp(qp.index), due);
    }

    pub fn note_timer(&mut self, now: u64) {
        self.alarm.clear(now);
    }

    /// Takes what the QP has yet to send out of the network.
    pub fn withdraw(&mut self, process: &Process, qp: &Setup) {
        if self.pacers.iter().any(Pacer::is_in_network) {
            let withdraw = |network: &mut Network| self.pacers.map(|it| it.withdraw(network));
            // If that fails, the flows end with their lease.
            let _ = process.timing.update(qp.adapter, withdraw);
        }
        self.pacers.iter_mut().for_each(Pacer::clear);
        (self.queued, self.streaming_since, self.starved_since) = (None, None, None);
        self.set_waiting(process, false);
    }

    /// The QP has given up on all that it has in flight.
    pub fn begin_attempt(&mut self, process: &Process, qp: &Setup) {
        self.withdraw(process, qp);
        self.fetches.clear();
        self.responses = Responses::default();
        self.watch_responses(process, qp, None);
    }

    /// Keeps a response that has been read from a link. Returns it if it may be acted on at once.
    pub fn hold<'a>(&mut self, response: Response<'a>, now: u64) -> Option<Response<'a>> {
        let (responses, delay) = (&mut self.responses, self.paths.legs[1].delay);
        match response {
            Response::Data(_) if delay == 0 && responses.pass(now) => return Some(response),
            // The data is as the responder had it, however late that was.
            Response::Data(data) => responses.answer(HeldResponse::Data(to_vec(data)), now + delay),
            Response::Refused(refusal, timer, end) => {
                responses.answer(HeldResponse::Refused(refusal, timer, end), 0)
            }
            Response::Ack(end) => {
                while let Some(psn) = responses.first_unanswered() {
                    responses.answer(HeldResponse::Ack(psn), 0);
                    if psn == end {
                        break;
                    }
                }
            }
        }
        None
    }

    /// Sets the timer for the next response, and tells `peer` whether any is held.
    pub fn watch_responses(&mut self, process: &Process, qp: &Setup, peer: Option<&Arc<Peer>>) {
        if let Some(due) = self.responses.next_time() {
            self.wake_at(process, qp, due);
        }
        match (self.responses.holds_responses(), &self.listed_at) {
            (true, None) => self.listed_at = peer.cloned().inspect(|it| it.held.insert(qp.index)),
            (false, Some(_)) => _ = self.listed_at.take().inspect(|it| it.held.remove(qp.index)),
            _ => {}
        }
    }
}
