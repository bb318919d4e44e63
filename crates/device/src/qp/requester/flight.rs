//! How far a QP has got with its send queue.

use std::sync::Arc;

use softverbs_proto::address::Mtu;
use softverbs_proto::ids::Psn;
use softverbs_proto::read_depth::ReadSeries;
use softverbs_proto::responder::Request;
use softverbs_proto::retry::Retries;
use softverbs_proto::work::Status;

use super::watched::Fates;
use super::wired::Connection;
use crate::node::multicast::Members;
use crate::qp::Ticket;
use crate::seam::explain::requester::Trouble;

/// A point in the send queue.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    /// Counted from the oldest request that has not completed.
    pub wqe: usize,
    pub offset: u32,
    pub psn: Psn,
}

impl Cursor {
    /// Moves past a piece, and says whether that was the end of its request.
    #[inline(always)]
    pub fn pass(&mut self, len: u32, total: u32, mtu: Mtu) -> bool {
        self.psn = self.psn.after(mtu.packets(len));
        self.offset += len;
        let ends = self.offset == total;
        if ends {
            (self.wqe, self.offset) = (self.wqe + 1, 0);
        }
        ends
    }
}

/// Why the requester is not sending.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pause {
    ForRoom,
    /// Until a timer runs out. Then it fails with the status, or else tries again.
    ForTimer(Option<Status>),
    /// The QP has no timeout. It tries again only when a later request draws a sequence NAK.
    UntilNak,
}

/// The state of what has been sent.
pub struct Flight {
    pub ticket: Ticket,
    pub(super) next: Cursor,
    pub(super) answered: Cursor,
    /// Pieces without an answer, and how many of them bring data back.
    pub(super) pieces: u32,
    pub(super) fetches: u32,
    /// Requests that have been begun. Draining the send queue finishes these.
    pub begun: usize,
    pub(super) pause: Option<Pause>,
    pub(super) retries: Retries,
    pub(super) reads: ReadSeries,
    pub(super) lane: Option<usize>,
    /// The members that a multicast goes to, and how many have their copy.
    pub(super) copies: Option<(Arc<Members>, usize)>,
    /// The fabric had a rule or a capture when the QP last sent.
    pub(super) is_watched: bool,
    pub(super) fates: Option<Box<Fates>>,
    /// For explanations: the latest request to meet with any, by its count.
    pub trouble: Option<Box<(u32, Trouble)>>,
    /// Present if the peer is on another host.
    pub(super) connection: Option<Box<Connection>>,
}

impl Flight {
    pub fn new(ticket: Ticket) -> Self {
        let start = Cursor::default();
        let retries = Retries::default();
        Self {
            ticket,
            next: start,
            answered: start,
            pieces: 0,
            fetches: 0,
            begun: 0,
            pause: None,
            retries,
            reads: ReadSeries::default(),
            lane: None,
            copies: None,
            is_watched: false,
            fates: None,
            trouble: None,
            connection: None,
        }
    }

    pub fn start_at(&mut self, psn: Psn) {
        (self.next.psn, self.answered.psn) = (psn, psn);
    }

    pub fn psn(&self) -> Psn {
        self.next.psn
    }

    /// Moves past a piece that awaits an answer.
    #[inline(always)]
    pub(super) fn note_sent(&mut self, piece: &Request) {
        self.begun = self.begun.max(self.next.wqe + 1);
        self.next.pass(piece.len, piece.total, piece.mtu);
        self.pieces += 1;
        self.fetches += u32::from(piece.opcode.returns_data());
    }

    /// Whether waiting a moment is likely to get more done.
    pub fn is_moving(&self) -> bool {
        self.pieces > 0 || self.pause == Some(Pause::ForRoom)
    }
}
