//! A requester and a responder on a virtual clock, with a seeded carrier of either kind between them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU8;
use std::time::{Duration, Instant};

use softverbs_engine::packets::{self, Connection, Discard, Sequencer, SequencerHost};
use softverbs_engine::requester::{Carrier, Requester, RequesterHost};
use softverbs_proto::address::Mtu;
use softverbs_proto::ids::{Gid, Psn, Qpn};
use softverbs_proto::qp::{QpAttr, QpState, Transport};
use softverbs_proto::responder::{Answer, Refusal};
use softverbs_proto::retry::RetryReason;
use softverbs_proto::work::Status;
use softverbs_wire::framing::{self, service_of};
use softverbs_wire::packet::{Envelope, Headers, Packet};

use crate::initiator::{Initiator, Message, Outgoing};
use crate::target::{Target, shared};

/// Fragments are smaller than the device's, so that short messages have several.
pub const LOSSY: Carrier = Carrier::Lossy { read_len: 4096, largest_window: 64 };
pub const LOSSLESS: Carrier = Carrier::Lossless { fragment_len: 4096 };
/// How many fragments the lossless carrier holds.
const SLOTS: usize = 5;
const LATENCY: Duration = Duration::from_micros(10);

/// Chances in a hundred, for each packet. A lossless carrier reports its losses, repeats nothing, and
/// delays a fragment with all those behind it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub loss: u64,
    pub duplication: u64,
    pub reordering: u64,
    pub seed: u64,
}

impl Weather {
    fn roll(&mut self) -> u64 {
        self.seed = self.seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.seed >> 33) % 100
    }

    fn delay(&mut self) -> Duration {
        Duration::from_micros(if self.roll() < self.reordering { self.roll() } else { 0 })
    }
}

pub struct Rig {
    pub weather: Weather,
    pub initiator: Initiator,
    pub target: Target,
    /// The status of each message that has ended, in order.
    pub completions: Vec<Status>,
    /// Every packet that either side sent.
    pub log: Vec<Headers>,
    carrier: Carrier,
    requester: Requester,
    sequencer: Sequencer,
    /// It takes the place of the sequencer on DC and SRD.
    connection: Option<Connection>,
    /// The lossy carrier's packets: by time of arrival, then by order of sending.
    network: BTreeMap<(Instant, usize), Vec<u8>>,
    /// The lossless carrier's fragments, each with its time of arrival.
    link: VecDeque<(Instant, Outgoing)>,
    start: Instant,
}

pub fn attr(path_mtu: Mtu, psn: u32) -> QpAttr {
    QpAttr {
        state: QpState::Rts,
        path_mtu,
        sq_psn: Psn::new(psn),
        dest_qpn: Qpn::new(7),
        max_rd_atomic: 4,
        min_rnr_timer: 12,
        timeout: 14,
        retry_cnt: 7,
        rnr_retry: 7,
        ..QpAttr::default()
    }
}

impl Rig {
    pub fn new(transport: Transport, attr: QpAttr, weather: Weather) -> Self {
        Self::on(LOSSY, transport, attr, weather)
    }

    pub fn on(carrier: Carrier, transport: Transport, attr: QpAttr, weather: Weather) -> Self {
        let (start, mut requester) = (Instant::now(), Requester::new(transport));
        requester.set_path(carrier, attr.path_mtu);
        requester.start_at(attr.sq_psn);
        Self {
            weather,
            initiator: Initiator::new(transport, attr, start),
            target: Target::new(transport, attr, u32::MAX),
            completions: Vec::new(),
            log: Vec::new(),
            carrier,
            requester,
            sequencer: Sequencer::new(service_of(transport)),
            connection: None,
            network: BTreeMap::new(),
            link: VecDeque::new(),
            start,
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.initiator.now - self.start
    }

    pub fn post(&mut self, message: Message) {
        self.initiator.messages.push(message);
        self.requester.handle_post();
        // As the device does for a reliable QP. What this does not send is left to `run`.
        let initiator = &mut self.initiator;
        let place = initiator.messages.len() - initiator.completions.len() - 1;
        let work = initiator.work(place).unwrap();
        if self.requester.is_caught_up(initiator.attr(), place)
            && self.requester.sends_whole(work)
            && let fragment = self.requester.whole_fragment(work)
            && initiator.transport.is_reliable()
            && self.link.len() + initiator.outgoing.len() < SLOTS
            && initiator.send(&fragment).is_ok()
        {
            self.requester.note_whole_in_flight(work);
        }
    }

    /// Runs until nothing more can happen, or a message fails.
    pub fn run(&mut self) {
        self.run_for(Duration::from_secs(3600));
        assert!(self.elapsed() < Duration::from_secs(3000), "it never came to rest");
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.initiator.now + duration;
        while self.send() {
            let is_idle = self.completions.len() == self.initiator.messages.len();
            let times = [
                self.network.first_key_value().map(|(&(at, _), _)| at),
                self.link.front().map(|&(at, _)| at),
                self.initiator.timers.first().copied().filter(|_| !is_idle),
            ];
            let Some(next) = times.into_iter().flatten().min() else { return };
            self.initiator.now = next.clamp(self.initiator.now, end);
            if next > end {
                return;
            }
            self.deliver_packets();
            self.deliver_fragments();
            if self.initiator.timers.remove(&next) {
                self.requester.handle_timeout(&mut self.initiator);
            }
        }
    }

    /// False once a message has failed.
    fn send(&mut self) -> bool {
        if self.carrier == LOSSLESS {
            self.initiator.room = SLOTS - self.link.len() - self.initiator.outgoing.len();
            self.requester.resume();
        }
        self.requester.transmit(&mut self.initiator);
        self.completions.clone_from(&self.initiator.completions);
        if let Some(status) = self.requester.failure() {
            self.completions.push(status);
            return false;
        }
        for outgoing in std::mem::take(&mut self.initiator.outgoing) {
            match self.carrier {
                Carrier::Lossy { .. } => self.frame(&outgoing),
                Carrier::Lossless { .. } => {
                    let arrival = self.initiator.now + LATENCY + self.weather.delay();
                    self.link.push_back((arrival, outgoing));
                }
            }
        }
        while self.sequencer.has_responses() {
            self.sequencer.respond(&self.initiator.attr, &mut self.target);
        }
        while let Some(connection) = self.connection.as_mut().filter(|it| it.has_responses()) {
            connection.respond(&mut self.target);
        }
        for (headers, payload) in std::mem::take(&mut self.target.sent) {
            self.launch(headers, &payload);
        }
        true
    }

    fn frame(&mut self, Outgoing { request, payload, asks_for_ack, .. }: &Outgoing) {
        let word = |at| payload.as_chunks().0.get(at).copied().map_or(0, u64::from_ne_bytes);
        let mut headers = framing::headers(request, [word(0), word(1)]);
        headers.bth.ack_request = *asks_for_ack;
        headers.initiator.oldest = self.initiator.attr.sq_psn;
        self.launch(headers, if headers.operation.has_payload() { payload } else { &[] });
    }

    pub fn launch(&mut self, headers: Headers, payload: &[u8]) {
        let nowhere = Gid::default();
        let envelope = Envelope { source: nowhere, destination: nowhere, source_port: 0 };
        let (mut datagram, weather) = (Vec::new(), &mut self.weather);
        Packet { headers, payload }.encode(&envelope, 0, &mut datagram);
        self.log.push(headers);
        for copy in 0..1 + usize::from(weather.roll() < weather.duplication) {
            let delay = weather.delay();
            if weather.roll() >= weather.loss {
                let arrival = self.initiator.now + LATENCY + delay;
                self.network.insert((arrival, 2 * self.log.len() + copy), datagram.clone());
            }
        }
    }

    fn deliver_packets(&mut self) {
        let now = self.initiator.now;
        while let Some(entry) = self.network.first_entry().filter(|it| it.key().0 <= now) {
            let datagram = entry.remove();
            let Packet { headers, payload } = Packet::parse(&datagram).unwrap();
            let payload = &shared(payload);
            let _ = if headers.operation.is_response() {
                packets::handle_response(
                    &mut self.requester,
                    &mut self.initiator,
                    &headers,
                    payload,
                )
            } else {
                self.deliver_request(&headers, payload)
            };
        }
    }

    pub fn deliver_request(
        &mut self,
        headers: &Headers,
        payload: &[AtomicU8],
    ) -> Result<(), Discard> {
        let (attr, now, target) = (self.target.attr, self.initiator.now, &mut self.target);
        if !headers.service.is_connectionless() {
            return self.sequencer.handle_request(&attr, headers, payload, target);
        } else if self.connection.as_ref().is_none_or(|it| it.is_ended_by(headers)) {
            self.connection = Connection::open(headers, attr.min_rnr_timer, now);
        }
        self.connection
            .as_mut()
            .ok_or(Discard::Refused)?
            .handle_request(now, headers, payload, target)
    }

    fn deliver_fragments(&mut self) {
        let (requester, host) = (&mut self.requester, &mut self.initiator);
        while let Some((_, outgoing)) = self.link.pop_front_if(|(at, _)| *at <= host.now) {
            let Outgoing { request, payload, attempt, .. } = outgoing;
            if request.transport.is_reliable() && attempt != host.attempt {
                continue;
            }
            let payload = shared(&payload);
            let outcome = match self.weather.roll() < self.weather.loss {
                true => Err(Refusal::NoSuchQp),
                false => self.target.execute(&request, &payload),
            };
            match outcome.map_err(|refusal| refusal.answer(self.target.attr.min_rnr_timer)) {
                _ if !request.transport.is_reliable() || requester.failure().is_some() => {}
                Ok(()) if request.opcode.needs_response() => requester.handle_data(host, &payload),
                Ok(()) => assert!(requester.handle_ack(host, request.next_psn())),
                Err(Answer::Retry(RetryReason::Timeout)) => requester.handle_loss(host),
                Err(Answer::Retry(RetryReason::RnrNak { timer })) => {
                    requester.handle_rnr_nak(host, timer);
                }
                Err(Answer::Nak(status)) => requester.fail(status),
            }
        }
    }
}
