//! Flow control for one end of a stream.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Control, Grant, Ring, Terms};

/// The credits that a message leaves unused. The last is for returning many of the peer's, so that
/// the two ends never both run out; the one before lets a stream finish while its peer is stopped.
const KEPT_BY_CONTROL: u32 = 1;
const KEPT_BY_DATA: u32 = 2;

/// What a peer that follows the protocol never does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("the peer sent more than it had room for")]
    Overrun,
    #[error("the peer gave back room that was not in use")]
    ExcessGrant,
    #[error("the peer sent data after the end of its stream")]
    DataAfterFinish,
    #[error("the peer sent an unknown control message")]
    Malformed,
    #[error("the peer made more mappings than were agreed")]
    TooManyMappings,
}

/// What goes on a message, beside its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub grant: Grant,
    /// Credits are running out, so the peer must look even if its program is busy.
    pub solicited: bool,
}

#[derive(Debug)]
pub struct Flow {
    ours: Terms,
    theirs: Terms,
    /// The peer's receives that we may use.
    credits: u32,
    /// The peer's ring, as far as its grants have told.
    outgoing: Ring,
    incoming: Ring,
    /// What we have freed and not yet granted.
    owed: Grant,
    controls: VecDeque<Control>,
    finished: bool,
    peer_finished: bool,
    peer_leaving: bool,
}

impl Flow {
    pub fn new(ours: Terms, theirs: Terms) -> Self {
        Self {
            ours,
            theirs,
            credits: theirs.receives,
            outgoing: Ring::new(theirs.ring_len as usize),
            incoming: Ring::new(ours.ring_len as usize),
            owed: Grant::default(),
            controls: VecDeque::new(),
            finished: false,
            peer_finished: false,
            peer_leaving: false,
        }
    }

    /// Where in the peer's ring the next data may go. It is empty while none may be sent.
    pub fn window(&self) -> Range<usize> {
        let is_open = self.credits > KEPT_BY_DATA && self.controls.is_empty() && !self.finished;
        if is_open { self.outgoing.vacant() } else { 0..0 }
    }

    pub fn is_writable(&self) -> bool {
        !self.window().is_empty() && self.outgoing.is_roomy()
    }

    /// Accounts for a message that fills the first `len` bytes of the window.
    pub fn send_data(&mut self, len: usize) -> Stamp {
        self.outgoing.push(len);
        self.stamp()
    }

    /// Puts a message before all later data.
    pub fn queue(&mut self, control: Control) {
        self.finished |= control == Control::Finish;
        self.controls.push_back(control);
    }

    /// The next control message that is due and may go. The caller must send it.
    pub fn poll_control(&mut self) -> Option<(Control, Stamp)> {
        let has_spare = self.credits > KEPT_BY_CONTROL;
        let queued = if has_spare { self.controls.pop_front() } else { None };
        let updates = has_spare && self.owes_bytes() || self.credits > 0 && self.owes_receives();
        let control = queued.or(updates.then_some(Control::Update))?;
        Some((control, self.stamp()))
    }

    fn owes_bytes(&self) -> bool {
        self.owed.bytes >= self.ours.ring_len / 4
    }

    fn owes_receives(&self) -> bool {
        self.owed.receives >= self.ours.receives / 2
    }

    pub fn has_queued(&self) -> bool {
        !self.controls.is_empty()
    }

    /// Whether a control message is due.
    pub fn is_behind(&self) -> bool {
        self.has_queued() || self.owes_bytes() || self.owes_receives()
    }

    fn stamp(&mut self) -> Stamp {
        let grant = Grant { bytes: self.owed.bytes.min(Grant::MAX_BYTES), ..self.owed };
        self.owed = Grant { receives: 0, bytes: self.owed.bytes - grant.bytes };
        self.credits -= 1;
        Stamp { grant, solicited: self.credits <= self.theirs.receives / 4 }
    }

    /// The peer wrote `len` bytes to our ring, and the receive that this took is posted again.
    pub fn handle_data(&mut self, len: usize, grant: Grant) -> Result<(), Violation> {
        if self.peer_finished {
            return Err(Violation::DataAfterFinish);
        } else if len > self.incoming.vacant().len() {
            return Err(Violation::Overrun);
        }
        self.incoming.push(len);
        self.handle_grant(grant)
    }

    /// As [`Self::handle_data`], for a control message.
    pub fn handle_control(&mut self, control: Control, grant: Grant) -> Result<(), Violation> {
        self.peer_finished |= control == Control::Finish;
        self.peer_leaving |= control == Control::Leaving;
        self.handle_grant(grant)
    }

    fn handle_grant(&mut self, grant: Grant) -> Result<(), Violation> {
        if self.owed.receives == self.ours.receives {
            return Err(Violation::Overrun);
        } else if self.credits + grant.receives > self.theirs.receives
            || grant.bytes as usize > self.outgoing.used()
        {
            return Err(Violation::ExcessGrant);
        }
        self.owed.receives += 1;
        self.credits += grant.receives;
        self.outgoing.pop(grant.bytes as usize);
        Ok(())
    }

    /// The data that has arrived and not been consumed.
    pub fn incoming(&self) -> &Ring {
        &self.incoming
    }

    /// How much data is sure to arrive, if the peer sends it, while none is consumed.
    pub fn assured_len(&self) -> usize {
        self.ours.ring_len as usize / 2
    }

    pub fn consume(&mut self, len: usize) {
        self.incoming.pop(len);
        self.owed.bytes += len as u32;
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    pub fn peer_is_finished(&self) -> bool {
        self.peer_finished
    }

    /// Whether all that the peer meant to send has arrived, if the connection ends now.
    pub fn may_end(&self) -> bool {
        self.peer_finished || self.peer_leaving
    }
}
