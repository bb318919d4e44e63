//! A requester and a responder on a virtual clock, with a seeded network between them.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use softverbs_proto::address::Mtu;
use softverbs_proto::ids::{Gid, Psn, Qpn};
use softverbs_proto::qp::{QpAttr, QpState, Transport};
use softverbs_proto::responder::Request;
use softverbs_proto::work::{Opcode, Placement, Status};
use softverbs_wire::packet::{Envelope, Headers, Packet};
use softverbs_wire::transport::{
    Outcome, Piece, Requester, RequesterHost, Responder, datagram_request, service_of,
};

use crate::target::{BASE, KEY, Target};

/// Smaller than the device's, so that short messages have several.
const PIECE: u32 = 4096;
const LATENCY: Duration = Duration::from_micros(10);

#[derive(Clone, Debug)]
pub struct Message {
    pub opcode: Opcode,
    /// What it sends, or room for what it fetches.
    pub data: Vec<u8>,
    /// Counted from the region's start.
    pub at: u64,
    pub key: u32,
    pub imm: u32,
    pub operands: [u64; 2],
}

impl Message {
    pub fn new(opcode: Opcode, len: usize) -> Self {
        let data = (0..len).map(|at| ((at + len) % 251) as u8).collect();
        Self { opcode, data, at: 0, key: KEY, imm: 0, operands: [1, 0] }
    }
}

/// Chances in a hundred, for each packet.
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
}

#[derive(Default)]
pub struct Initiator {
    pub messages: Vec<Message>,
    sent: Vec<(Headers, Vec<u8>)>,
}

impl RequesterHost for Initiator {
    fn send(&mut self, headers: &Headers, tag: u32, offset: u32, len: u32) -> Result<(), Status> {
        let data = &self.messages[tag as usize].data[offset as usize..][..len as usize];
        self.sent.push((*headers, data.to_vec()));
        Ok(())
    }

    fn place(&mut self, tag: u32, offset: u32, data: &mut [u8]) -> Result<(), Status> {
        self.messages[tag as usize].data[offset as usize..][..data.len()].copy_from_slice(data);
        Ok(())
    }
}

pub struct Rig {
    pub attr: QpAttr,
    pub weather: Weather,
    pub initiator: Initiator,
    pub target: Target,
    /// The status of each message that has ended, in order.
    pub completions: Vec<Status>,
    /// Every packet that either side sent.
    pub log: Vec<Headers>,
    requester: Requester,
    responder: Responder,
    waiting: VecDeque<Piece>,
    /// For each piece that has no outcome, whether it ends its message.
    open: VecDeque<bool>,
    next_psn: Psn,
    /// By time of arrival, then by order of sending.
    network: BTreeMap<(Instant, usize), Vec<u8>>,
    start: Instant,
    now: Instant,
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
        let start = Instant::now();
        Self {
            attr,
            weather,
            initiator: Initiator::default(),
            target: Target::new(transport, attr, u32::MAX),
            completions: Vec::new(),
            log: Vec::new(),
            requester: Requester::new(64),
            responder: Responder::new(service_of(transport), attr.sq_psn),
            waiting: VecDeque::new(),
            open: VecDeque::new(),
            next_psn: attr.sq_psn,
            network: BTreeMap::new(),
            start,
            now: start,
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.now - self.start
    }

    pub fn post(&mut self, message: Message) {
        let (tag, total) = (self.initiator.messages.len() as u32, message.data.len() as u32);
        for offset in (0..total.max(1)).step_by(PIECE as usize) {
            let request = Request {
                transport: self.target.transport,
                opcode: message.opcode,
                has_grh: false,
                mtu: self.attr.path_mtu,
                psn: self.next_psn,
                offset,
                len: (total - offset).min(PIECE),
                total,
                key: message.key,
                va: BASE + message.at,
                imm: message.imm,
                placement: Placement::GLOBAL,
                ..datagram_request(&Headers::default(), 0)
            };
            self.next_psn = request.next_psn();
            self.waiting.push_back(Piece { request, tag, operands: message.operands });
            self.open.push_back(request.is_last());
        }
        self.initiator.messages.push(message);
    }

    /// Runs until nothing more can happen, or a message fails.
    pub fn run(&mut self) {
        self.run_for(Duration::from_secs(3600));
        assert!(self.elapsed() < Duration::from_secs(3000), "it never came to rest");
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.send() {
            let arrival = self.network.first_key_value().map(|(&(at, _), _)| at);
            let Some(next) = arrival.into_iter().chain(self.requester.deadline()).min() else {
                return;
            };
            self.now = next.min(end);
            if next > end {
                return;
            }
            self.deliver();
            self.requester.handle_timeout(self.now, &self.attr);
        }
    }

    /// False once a message has failed.
    fn send(&mut self) -> bool {
        loop {
            while let Some(piece) = self.waiting.pop_front_if(|_| self.requester.has_room()) {
                self.requester.push(piece);
            }
            self.requester.transmit(self.now, &self.attr, &mut self.initiator);
            match self.requester.poll_outcome() {
                None => break,
                Some(Outcome::Done) if self.open.pop_front() == Some(false) => {}
                Some(Outcome::Done) => self.completions.push(Status::Success),
                Some(Outcome::Failed(status)) => {
                    self.completions.push(status);
                    return false;
                }
            }
        }
        while self.responder.owes() {
            self.responder.respond(&self.attr, &mut self.target);
        }
        let sent = [&mut self.initiator.sent, &mut self.target.sent].map(std::mem::take);
        sent.into_iter().flatten().for_each(|(headers, payload)| self.launch(headers, &payload));
        true
    }

    pub fn launch(&mut self, headers: Headers, payload: &[u8]) {
        let nowhere = Gid::default();
        let envelope = Envelope { source: nowhere, destination: nowhere, source_port: 0 };
        let (mut datagram, weather) = (Vec::new(), &mut self.weather);
        Packet { headers, payload }.encode(&envelope, 0, &mut datagram);
        self.log.push(headers);
        for copy in 0..1 + usize::from(weather.roll() < weather.duplication) {
            let late = if weather.roll() < weather.reordering { weather.roll() } else { 0 };
            if weather.roll() >= weather.loss {
                let arrival = self.now + LATENCY + Duration::from_micros(late);
                self.network.insert((arrival, 2 * self.log.len() + copy), datagram.clone());
            }
        }
    }

    fn deliver(&mut self) {
        while let Some(entry) = self.network.first_entry().filter(|it| it.key().0 <= self.now) {
            let datagram = entry.remove();
            let Packet { headers, payload } = Packet::parse(&datagram).unwrap();
            let (attr, payload) = (&self.attr, &mut payload.to_vec());
            let _ = if headers.operation.is_response() {
                let host = &mut self.initiator;
                self.requester.handle_response(self.now, attr, &headers, payload, host)
            } else {
                let attr = self.target.attr;
                self.responder.handle_request(&attr, &headers, payload, &mut self.target)
            };
        }
    }
}
