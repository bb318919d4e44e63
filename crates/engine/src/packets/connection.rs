//! The responder's end of a DC or SRD connection.
//!
//! There is no handshake. An initiator has one connection at a time, opens the next by giving it a
//! higher number, and says in each packet where its unacknowledged packets start. So whichever
//! packet arrives first opens the connection, and from there on it runs as RC does.

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use softverbs_proto::address::Mtu;
use softverbs_proto::efa;
use softverbs_proto::ids::Psn;
use softverbs_proto::qp::{QpAttr, Transport};
use softverbs_proto::responder::{Refusal, Request};
use softverbs_proto::retry::total_timeout;
use softverbs_wire::packet::{Headers, InitiatorEth};

use super::Discard;
use super::sequencer::{Sequencer, SequencerHost};

/// A number less than this far behind a connection's is of an earlier one. Any other is of a later
/// one, or of another process that has the same QP number by now.
const RECENT_NUMBERS: u32 = 1 << 20;
/// More than the longest wait after an RNR NAK, and than a busy initiator is likely to be late.
const SLACK: Duration = Duration::from_secs(2);
/// It stands for a timeout that is longer, or endless.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub struct Connection {
    number: u32,
    sequencer: Sequencer,
    /// What the sequencer would know of a QP that had this one peer.
    attr: QpAttr,
    progress: Progress,
    last_heard: Instant,
}

#[derive(Debug)]
struct Progress {
    expected: Psn,
    /// The packets so far of an SRD send. On EFA that is one packet, and never half received.
    message: Vec<AtomicU8>,
}

impl Connection {
    /// The one that a request belongs to. `None` if its header makes no sense.
    pub fn open(headers: &Headers, rnr_timer: u8, now: Instant) -> Option<Self> {
        let InitiatorEth { timeout, retry_cnt, src_qpn, mtu, oldest, .. } = headers.initiator;
        let attr = QpAttr {
            dest_qpn: src_qpn,
            path_mtu: Mtu::from_raw(mtu.into())?,
            min_rnr_timer: rnr_timer,
            timeout,
            retry_cnt,
            ..QpAttr::default()
        };
        Some(Self {
            number: headers.connection,
            sequencer: Sequencer::of_connection(headers.service, headers.connection),
            attr,
            progress: Progress { expected: oldest, message: Vec::new() },
            last_heard: now,
        })
    }

    /// Whether this request of the same initiator belongs to a later connection.
    pub fn is_ended_by(&self, headers: &Headers) -> bool {
        self.number.wrapping_sub(headers.connection) >= RECENT_NUMBERS
    }

    /// If nothing more is heard by then, the initiator has given up or has nothing to repeat.
    pub fn expiry(&self) -> Instant {
        let tries = total_timeout(&self.attr).unwrap_or(LONGEST_SILENCE);
        self.last_heard + tries.min(LONGEST_SILENCE) + SLACK
    }

    pub fn has_responses(&self) -> bool {
        self.sequencer.has_responses()
    }

    /// The host is not asked for its expected PSN, and must take each request's own for that.
    pub fn handle_request(
        &mut self,
        now: Instant,
        headers: &Headers,
        payload: &[AtomicU8],
        host: &mut impl SequencerHost,
    ) -> Result<(), Discard> {
        if headers.connection != self.number {
            return Err(Discard::Duplicate);
        }
        self.last_heard = now;
        let host = &mut InOrder { progress: &mut self.progress, host };
        self.sequencer.handle_request(&self.attr, headers, payload, host)
    }

    pub fn respond(&mut self, host: &mut impl SequencerHost) {
        self.sequencer.respond(&self.attr, &mut InOrder { progress: &mut self.progress, host });
    }
}

/// Stands between the sequencer and a QP that has no sequence of its own.
struct InOrder<'a, H> {
    progress: &'a mut Progress,
    host: &'a mut H,
}

impl<H: SequencerHost> InOrder<'_, H> {
    /// Keeps a packet of an SRD send, and executes the whole when that is its last.
    fn assemble(&mut self, request: &Request, payload: &[AtomicU8]) -> Result<(), Refusal> {
        if request.total > efa::MAX_SEND {
            return Err(Refusal::WrongLength);
        }
        let message = &mut self.progress.message;
        // The last packet comes again if the host was busy.
        message.truncate(request.offset as usize);
        message.extend(payload.iter().map(|byte| AtomicU8::new(byte.load(Ordering::Relaxed))));
        if request.is_last() {
            self.host.execute(&Request { offset: 0, len: request.total, ..*request }, message)?;
            *message = Vec::new();
        }
        Ok(())
    }
}

impl<H: SequencerHost> SequencerHost for InOrder<'_, H> {
    fn expected_psn(&self) -> Psn {
        self.progress.expected
    }

    fn execute(&mut self, request: &Request, payload: &[AtomicU8]) -> Result<(), Refusal> {
        let is_srd_send = request.transport == Transport::Srd && request.opcode.is_send();
        match is_srd_send && request.len < request.total {
            true => self.assemble(request, payload),
            false => self.host.execute(request, payload),
        }?;
        self.progress.expected = request.next_psn();
        Ok(())
    }

    fn read(&mut self, request: &Request, headers: &Headers) -> Result<(), Refusal> {
        self.host.read(request, headers)
    }

    fn allows(&mut self, request: &Request) -> bool {
        self.host.allows(request)
    }

    fn refuse(&mut self, request: &Request, refusal: Refusal) {
        self.host.refuse(request, refusal);
    }

    fn send(&mut self, headers: &Headers) {
        self.host.send(headers);
    }
}
