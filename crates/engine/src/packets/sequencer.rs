//! Puts a connected QP's packets in order for its responder, and sends the responses (IBA 9.7.4,
//! 9.7.5 and 9.8.2).

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU8, Ordering};

use softverbs_proto::ids::Psn;
use softverbs_proto::limits::{MAX_MESSAGE, MAX_RD_ATOMIC};
use softverbs_proto::qp::QpAttr;
use softverbs_proto::responder::{Refusal, Request};
use softverbs_proto::work::Opcode;
use softverbs_wire::framing::{self, bth};
use softverbs_wire::packet::{Aeth, Headers, Nak, Operation, Position, Service, Syndrome};

use super::Discard;

/// A PSN less than this far behind the expected one is a duplicate; any other is ahead (9.7.1).
const HALF_PSN_SPACE: u32 = 1 << 23;
/// Packets of read responses sent in one call, so that a long read holds nothing else up.
const BURST: u32 = 128;

/// Runs the [responder](crate::responder) for a sequencer, and sends its packets.
pub trait SequencerHost {
    /// The PSN that the responder expects next.
    fn expected_psn(&self) -> Psn;
    /// Has the responder execute the request, or refuse it.
    fn execute(&mut self, request: &Request, payload: &[AtomicU8]) -> Result<(), Refusal>;
    /// Has the responder read part of an accepted read, and sends the bytes after `headers`.
    fn read(&mut self, request: &Request, headers: &Headers) -> Result<(), Refusal>;
    /// Whether a read would still be admitted. Asking changes nothing.
    fn allows(&mut self, request: &Request) -> bool;
    /// Does to the QP what [`Refusal::damage`] says, for a packet that made no proper request.
    fn refuse(&mut self, request: &Request, refusal: Refusal);
    /// Sends a packet that has no payload.
    fn send(&mut self, headers: &Headers);
}

/// A response that has yet to be sent, or the rest of one.
#[derive(Clone, Copy, Debug)]
struct Response {
    /// For a read, the offset and the PSN are those of the next packet.
    request: Request,
    original: u64,
    msn: u32,
}

/// After [`Self::handle_request`], call [`Self::respond`] while it [`Self::has_responses`]. The later
/// that is, the more packets one acknowledgement covers.
#[derive(Debug)]
pub struct Sequencer {
    service: Service,
    /// On DC and SRD, the number that responses repeat.
    connection: u32,
    /// How many messages it has completed. The sequencers of one XRC target pass it round.
    pub msn: u32,
    /// The last packet taken, if its message has more.
    unfinished: Option<Request>,
    /// This packet has been asked for, and nothing later is answered while it is the expected one.
    asked_for: Option<Psn>,
    /// The NAK that has ended the connection.
    last_nak: Option<(Syndrome, Psn)>,
    responses: VecDeque<Response>,
    /// Goes after the responses.
    reply: Option<(Syndrome, Psn)>,
    /// What the latest atomics found, for their duplicates.
    atomics: VecDeque<(Psn, u64)>,
}

impl Sequencer {
    pub fn new(service: Service) -> Self {
        Self::of_connection(service, 0)
    }

    pub(super) fn of_connection(service: Service, connection: u32) -> Self {
        Self {
            service,
            connection,
            msn: 0,
            unfinished: None,
            asked_for: None,
            last_nak: None,
            responses: VecDeque::new(),
            reply: None,
            atomics: VecDeque::new(),
        }
    }

    pub fn has_responses(&self) -> bool {
        self.reply.is_some() || !self.responses.is_empty()
    }

    /// The packet is a request of this sequencer's service.
    pub fn handle_request(
        &mut self,
        attr: &QpAttr,
        headers: &Headers,
        payload: &[AtomicU8],
        host: &mut impl SequencerHost,
    ) -> Result<(), Discard> {
        let mut request =
            framing::request(headers, payload.len() as u32, attr.dest_qpn, attr.path_mtu);
        let position = headers.operation.position();
        if let Some(nak) = self.last_nak {
            return Err(self.handle_after_nak(nak, &request, host));
        } else if self.service == Service::Uc {
            if position.starts() {
                self.unfinished = None;
            } else if request.psn != host.expected_psn() || self.unfinished.is_none() {
                self.unfinished = None;
                return Err(Discard::OutOfSequence);
            }
        } else if request.psn != host.expected_psn() {
            return Err(self.handle_unexpected(&request, host));
        }
        let outcome = match self.continue_message(&mut request, position) {
            Ok(()) if request.opcode.needs_response() => {
                self.fetch(attr, &request, headers, payload, host)
            }
            Ok(()) => host.execute(&request, payload),
            Err(refusal) => {
                host.refuse(&request, refusal);
                Err(refusal)
            }
        };
        if let Err(refusal) = outcome {
            self.queue_nak(refusal, &request, attr);
            return Err(Discard::Refused);
        }
        self.asked_for = None;
        self.unfinished = Some(request).filter(|_| !position.ends());
        self.msn = self.msn.wrapping_add(position.ends().into());
        if request.opcode.needs_response() {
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
        let has_room =
            !request.opcode.needs_response() || self.responses.len() < MAX_RD_ATOMIC.into();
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
        payload: &[AtomicU8],
        host: &mut impl SequencerHost,
    ) -> Result<(), Refusal> {
        self.respond(attr, host);
        let operands = framing::operands(headers).unwrap_or_else(|| [first_word(payload), 0]);
        let operands = operands.map(|word| word.to_ne_bytes().map(AtomicU8::new));
        if request.opcode.is_one_word() {
            host.execute(request, operands.as_flattened())?;
        } else {
            // A read takes all its PSNs now, and its data is read as each response is sent.
            host.execute(&Request { len: request.total, ..*request }, &[])?;
        }
        let original = first_word(&operands[0]);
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
    fn handle_unexpected(&mut self, request: &Request, host: &mut impl SequencerHost) -> Discard {
        let expected = host.expected_psn();
        let behind = expected.since(request.psn);
        if behind > HALF_PSN_SPACE {
            if self.asked_for.replace(expected) != Some(expected) {
                self.reply = Some((Syndrome::Nak(Nak::Sequence), expected));
            }
            return Discard::OutOfSequence;
        }
        if !request.opcode.needs_response() {
            self.reply.get_or_insert((Syndrome::Ack, expected.before()));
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
            self.responses.retain(|queued| expected.since(end(&queued.request)) >= behind);
            if self.responses.len() < MAX_RD_ATOMIC.into() {
                self.responses.push_back(Response { request: *request, original, msn: self.msn });
            }
        }
        Discard::Duplicate
    }

    /// A QP that has one peer is broken by now, and silent. Any other goes on working, so its
    /// initiator must get the NAK and the responses before it, whichever of them are lost.
    fn handle_after_nak(
        &mut self,
        (syndrome, psn): (Syndrome, Psn),
        request: &Request,
        host: &mut impl SequencerHost,
    ) -> Discard {
        if self.service.is_connectionless() {
            self.reply = Some((syndrome, psn));
            if (1..=HALF_PSN_SPACE).contains(&psn.since(request.psn)) {
                return self.handle_unexpected(request, host);
            }
        }
        Discard::Refused
    }

    fn queue_nak(&mut self, refusal: Refusal, request: &Request, attr: &QpAttr) {
        if self.service == Service::Uc {
            self.unfinished = None;
            return;
        }
        // A host that is busy says this, and the packet then counts as lost.
        let answer = (refusal != Refusal::OutOfSequence)
            .then(|| refusal.answer_on(request.transport, attr.min_rnr_timer));
        let Some(syndrome) = answer.and_then(Syndrome::of) else { return };
        (self.reply, self.asked_for) = (Some((syndrome, request.psn)), Some(request.psn));
        // An SRD initiator sends what followed on a new connection, so this one must take no more.
        let is_final = matches!(syndrome, Syndrome::Nak(_)) || self.service == Service::Srd;
        self.last_nak = self.reply.filter(|_| is_final);
    }

    /// Sends the responses that wait, or a burst of them.
    pub fn respond(&mut self, attr: &QpAttr, host: &mut impl SequencerHost) {
        let (service, connection) = (self.service, self.connection);
        let headers = |operation, syndrome, psn, msn| Headers {
            service,
            operation,
            connection,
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
                    let request = *request;
                    self.responses.clear();
                    self.queue_nak(refusal, &request, attr);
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

fn first_word(bytes: &[AtomicU8]) -> u64 {
    let load = |word: &[AtomicU8; 8]| word.each_ref().map(|byte| byte.load(Ordering::Relaxed));
    bytes.first_chunk().map(load).map_or(0, u64::from_ne_bytes)
}
