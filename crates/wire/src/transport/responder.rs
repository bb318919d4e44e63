//! Takes a connected QP's packets in order, and answers them (IBA 9.7.4, 9.7.5 and 9.8.2).

use std::collections::VecDeque;

use softverbs_proto::ids::Psn;
use softverbs_proto::limits::{MAX_MESSAGE, MAX_RD_ATOMIC};
use softverbs_proto::qp::QpAttr;
use softverbs_proto::responder::{Refusal, Request};
use softverbs_proto::work::Opcode;

use super::framing::{self, bth, is_fetch};
use super::{Discard, HALF_PSN_SPACE};
use crate::packet::{Aeth, Headers, Nak, Operation, Position, Service, Syndrome};

/// Packets of read responses sent in one call, so that a long read holds nothing else up.
const BURST: u32 = 128;

/// What carries out a responder's requests, and sends its packets. The sequence is the responder's
/// concern: the host takes each request's PSN as the expected one.
pub trait ResponderHost {
    /// An atomic's payload is its two operands, and the result replaces the first.
    fn execute(&mut self, request: &Request, payload: &mut [u8]) -> Result<(), Refusal>;
    /// Executes part of a read, and sends the bytes after `headers` unless it is refused.
    fn read(&mut self, request: &Request, headers: &Headers) -> Result<(), Refusal>;
    /// Whether a read would be admitted. Asking changes nothing.
    fn allows(&mut self, request: &Request) -> bool;
    /// Does to the QP what [`Refusal::damage`] says, for a packet that made no proper request.
    fn refuse(&mut self, request: &Request, refusal: Refusal);
    /// Sends a packet that has no payload.
    fn send(&mut self, headers: &Headers);
}

/// What a fetch is still owed.
#[derive(Clone, Copy, Debug)]
struct Response {
    /// For a read, the offset and the PSN are those of the next packet.
    request: Request,
    original: u64,
    msn: u32,
}

/// After [`Self::handle_request`], call [`Self::respond`] for as long as it [`Self::owes`]. The later
/// that is, the more packets one acknowledgement covers.
#[derive(Debug)]
pub struct Responder {
    service: Service,
    expected: Psn,
    msn: u32,
    /// The last packet taken, if its message has more.
    unfinished: Option<Request>,
    /// The expected packet has been asked for, and nothing else is answered until it comes.
    has_complained: bool,
    is_broken: bool,
    responses: VecDeque<Response>,
    /// Goes after the responses.
    reply: Option<(Syndrome, Psn)>,
    /// What the latest atomics found, for their duplicates.
    atomics: VecDeque<(Psn, u64)>,
}

impl Responder {
    pub fn new(service: Service, expected: Psn) -> Self {
        Self {
            service,
            expected,
            msn: 0,
            unfinished: None,
            has_complained: false,
            is_broken: false,
            responses: VecDeque::new(),
            reply: None,
            atomics: VecDeque::new(),
        }
    }

    pub fn expected_psn(&self) -> Psn {
        self.expected
    }

    pub fn owes(&self) -> bool {
        self.reply.is_some() || !self.responses.is_empty()
    }

    /// The packet is a request of this responder's service.
    pub fn handle_request(
        &mut self,
        attr: &QpAttr,
        headers: &Headers,
        payload: &mut [u8],
        host: &mut impl ResponderHost,
    ) -> Result<(), Discard> {
        let mut request =
            framing::request(headers, payload.len() as u32, attr.dest_qpn, attr.path_mtu);
        let position = headers.operation.position();
        if self.is_broken {
            return Err(Discard::Refused);
        } else if self.service == Service::Uc {
            if position.starts() {
                (self.expected, self.unfinished) = (request.psn, None);
            } else if request.psn != self.expected || self.unfinished.is_none() {
                self.unfinished = None;
                return Err(Discard::OutOfSequence);
            }
        } else if request.psn != self.expected {
            return Err(self.handle_stray(&request, host));
        }
        let outcome = match self.continue_message(&mut request, position) {
            Ok(()) if is_fetch(request.opcode) => {
                self.fetch(attr, &request, headers, payload, host)
            }
            Ok(()) => host.execute(&request, payload),
            Err(refusal) => {
                host.refuse(&request, refusal);
                Err(refusal)
            }
        };
        if let Err(refusal) = outcome {
            self.complain(refusal, request.psn, attr);
            return Err(Discard::Refused);
        }
        self.expected = request.psn.after(span(&request));
        self.has_complained = false;
        self.unfinished = Some(request).filter(|_| !position.ends());
        self.msn = self.msn.wrapping_add(position.ends().into());
        if is_fetch(request.opcode) {
            self.reply = None;
            // At once, so that it reads what was there before the next request.
            self.respond(attr, host);
        } else if self.service != Service::Uc && (headers.bth.ack_request || self.reply.is_some()) {
            self.reply = Some((Syndrome::Ack, request.psn));
        }
        Ok(())
    }

    /// Checks a packet against its message so far, and fills in what only the first one says.
    fn continue_message(&self, request: &mut Request, position: Position) -> Result<(), Refusal> {
        match self.unfinished {
            None if position.starts() => {}
            Some(last)
                if !position.starts() && last.opcode.is_send() == request.opcode.is_send() =>
            {
                (request.key, request.va, request.total) = (last.key, last.va, last.total);
                (request.offset, request.srqn) = (last.offset + last.len, last.srqn);
            }
            _ => return Err(Refusal::Forbidden),
        }
        let (mtu, end) = (request.mtu.bytes(), request.offset + request.len);
        if request.len > mtu || !position.ends() && request.len != mtu {
            return Err(Refusal::WrongMtu);
        }
        if request.opcode.is_send() {
            // Nothing tells its length beforehand, except that a further packet has a byte at least.
            request.total = end + u32::from(!position.ends());
        }
        let adds_up = match position {
            _ if request.opcode == Opcode::Read => true,
            Position::First | Position::Middle => end < request.total,
            Position::Last => end == request.total && request.len > 0,
            Position::Only => end == request.total,
        };
        let has_room = !is_fetch(request.opcode) || self.responses.len() < MAX_RD_ATOMIC.into();
        match (adds_up && request.total <= MAX_MESSAGE, has_room) {
            (false, _) => Err(Refusal::WrongLength),
            (_, false) => Err(Refusal::TooManyReads),
            _ => Ok(()),
        }
    }

    fn fetch(
        &mut self,
        attr: &QpAttr,
        request: &Request,
        headers: &Headers,
        payload: &[u8],
        host: &mut impl ResponderHost,
    ) -> Result<(), Refusal> {
        self.respond(attr, host);
        let [first, swap] = match request.opcode {
            Opcode::CompareSwap => [headers.atomic.compare, headers.atomic.swap_or_add],
            Opcode::FetchAdd => [headers.atomic.swap_or_add, 0],
            _ => [payload.first_chunk().copied().map_or(0, u64::from_ne_bytes), 0],
        };
        let mut words = [first, swap].map(u64::to_ne_bytes);
        if request.opcode.is_one_word() {
            host.execute(request, words.as_flattened_mut())?;
        } else if request.opcode != Opcode::Read || !host.allows(request) {
            host.execute(request, &mut [])?;
        }
        let original = u64::from_ne_bytes(words[0]);
        if request.opcode.is_atomic() {
            if self.atomics.len() == MAX_RD_ATOMIC.into() {
                self.atomics.pop_front();
            }
            self.atomics.push_back((request.psn, original));
        }
        let msn = self.msn.wrapping_add(1);
        self.responses.push_back(Response { request: *request, original, msn });
        Ok(())
    }

    /// Answers a packet that is not the expected one.
    fn handle_stray(&mut self, request: &Request, host: &mut impl ResponderHost) -> Discard {
        let behind = self.expected.since(request.psn);
        if behind > HALF_PSN_SPACE {
            if !std::mem::replace(&mut self.has_complained, true) {
                self.reply = Some((Syndrome::Nak(Nak::Sequence), self.expected));
            }
            return Discard::OutOfSequence;
        }
        if !is_fetch(request.opcode) {
            self.reply.get_or_insert((Syndrome::Ack, self.expected.before()));
            return Discard::Duplicate;
        }
        let original = match request.opcode {
            // A late copy may name a region that has gone since, which is nobody's mistake.
            Opcode::Read => (span(request) <= behind && host.allows(request)).then_some(0),
            Opcode::Flush | Opcode::AtomicWrite => Some(0),
            _ => self.atomics.iter().rfind(|(psn, _)| *psn == request.psn).map(|&(_, word)| word),
        };
        if let Some(original) = original {
            // The requester has gone back, and will ask again for all that comes later.
            let expected = self.expected;
            self.responses.retain(|owed| expected.since(end(&owed.request)) >= behind);
            if self.responses.len() < MAX_RD_ATOMIC.into() {
                self.responses.push_back(Response { request: *request, original, msn: self.msn });
            }
        }
        Discard::Duplicate
    }

    fn complain(&mut self, refusal: Refusal, psn: Psn, attr: &QpAttr) {
        if self.service == Service::Uc {
            self.unfinished = None;
            return;
        }
        let Some(syndrome) = Syndrome::of(refusal.answer(attr.min_rnr_timer)) else { return };
        (self.reply, self.has_complained) = (Some((syndrome, psn)), true);
        self.is_broken = matches!(syndrome, Syndrome::Nak(_));
    }

    /// Sends what it owes, or a burst of it.
    pub fn respond(&mut self, attr: &QpAttr, host: &mut impl ResponderHost) {
        let service = self.service;
        let headers = |operation, syndrome, psn, msn| Headers {
            service,
            operation,
            bth: bth(attr.dest_qpn, psn),
            aeth: Aeth::new(syndrome, msn),
            ..Headers::default()
        };
        for _ in 0..BURST {
            let Some(Response { request, original, msn }) = self.responses.front_mut() else {
                if let Some((syndrome, psn)) = self.reply.take() {
                    host.send(&headers(Operation::Acknowledge, syndrome, psn, self.msn));
                }
                return;
            };
            let (psn, original) = (request.psn, *original);
            let headers = |operation| headers(operation, Syndrome::Ack, psn, *msn);
            if request.opcode.is_atomic() {
                host.send(&Headers { original, ..headers(Operation::AtomicAcknowledge) });
            } else if request.opcode != Opcode::Read {
                host.send(&headers(Operation::ReadResponseOnly));
            } else {
                request.len = (request.total - request.offset).min(request.mtu.bytes());
                let position = Position::new(request.offset == 0, request.is_last());
                if let Err(refusal) =
                    host.read(request, &headers(Operation::read_response(position)))
                {
                    self.responses.clear();
                    self.complain(refusal, psn, attr);
                    continue;
                } else if !position.ends() {
                    (request.offset, request.psn) = (request.offset + request.len, psn.after(1));
                    continue;
                }
            }
            self.responses.pop_front();
        }
    }
}

/// The PSNs that a request takes, from where it stands.
fn span(request: &Request) -> u32 {
    match request.opcode {
        Opcode::Read => request.mtu.packets(request.total - request.offset),
        _ => 1,
    }
}

fn end(request: &Request) -> Psn {
    request.psn.after(span(request))
}
