//! A stream between two queue pairs.

use std::ffi::c_short;
use std::net::Shutdown;

use libc::{POLLHUP, POLLIN, POLLOUT, POLLRDHUP};
use softverbs_device::Mr;
use softverbs_proto::qp::{AttrMask, QpAttr, QpState};
use softverbs_proto::work::{Completion, CompletionOpcode, Status};

use super::endpoint::Endpoint;
use crate::protocol::{Control, Flow, Grant, Hello, Mapping, Mappings, Violation};
use crate::queues::{Done, Queues};
use crate::vectored::{Sink, Source};
use crate::{Error, ReceiveFlags, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    /// Accepted, but the peer's QP may not be ready to receive.
    Accepted,
    Established,
    /// The QP has failed, and may still have completions from before.
    Ending,
    Ended,
}

/// Memory of the program's that `riomap` registered.
pub struct Region {
    pub mr: Mr,
    pub address: u64,
    pub len: u64,
    /// Where the peer sees it, if it does.
    pub offset: Option<u64>,
}

pub struct Connection {
    endpoint: Box<Endpoint>,
    peer: Hello,
    flow: Flow,
    life: Life,
    regions: Vec<Region>,
    peer_mappings: Mappings,
    has_stopped_reading: bool,
    is_leaving: bool,
}

impl Connection {
    pub fn new(endpoint: Box<Endpoint>, peer: Hello) -> Box<Self> {
        Box::new(Self {
            flow: Flow::new(endpoint.hello.terms, peer.terms),
            peer_mappings: Mappings::new(endpoint.hello.mappings.max(peer.mappings).into()),
            endpoint,
            peer,
            life: Life::Accepted,
            regions: Vec::new(),
            has_stopped_reading: false,
            is_leaving: false,
        })
    }

    pub fn queues(&mut self) -> &mut Queues {
        &mut self.endpoint.queues
    }

    pub fn is_handshaking(&self) -> bool {
        self.life == Life::Accepted
    }

    pub fn establish(&mut self) {
        if self.is_handshaking() {
            self.life = Life::Established;
        }
    }

    fn is_broken(&self) -> bool {
        matches!(self.life, Life::Ending | Life::Ended)
    }

    /// Fails the QP. Its receives are then flushed, after those that hold data, and the first of
    /// them ends the stream.
    pub fn abort_connection(&mut self) {
        if !self.is_broken() {
            let attr = QpAttr { state: QpState::Error, ..QpAttr::default() };
            let failed = self.endpoint.queues.qp.modify(&attr, AttrMask::STATE);
            self.life = if failed.is_ok() { Life::Ending } else { Life::Ended };
        }
    }

    /// Takes completions and sends what is due. True if anything happened.
    pub fn progress(&mut self, error: &mut Option<Error>) -> bool {
        let mut changed = false;
        while let Some(done) = self.endpoint.queues.poll() {
            changed = true;
            match done {
                // A send that fails takes the QP with it, and so the receives.
                Done::Send => self.endpoint.outbox.complete_oldest(),
                Done::Receive { .. } if self.life == Life::Ended => {}
                Done::Receive { slot, completion } => {
                    let succeeded = completion.status == Status::Success;
                    if !succeeded || self.handle_message(slot, &completion).is_err() {
                        self.abort_connection();
                        self.life = Life::Ended;
                        *error = (succeeded || !self.flow.may_end()).then_some(Error::Reset);
                    }
                }
            }
        }
        self.send_controls();
        changed
    }

    fn handle_message(&mut self, slot: usize, completion: &Completion) -> Result<(), Violation> {
        self.establish();
        let (len, grant) = (completion.byte_len as usize, Grant::from_immediate(completion.imm));
        if completion.opcode == CompletionOpcode::ReceiveWriteWithImm {
            self.flow.handle_data(len, grant)?;
        } else {
            let control = self.endpoint.control(slot, len).ok_or(Violation::Malformed)?;
            self.flow.handle_control(control, grant)?;
            match control {
                Control::Map(mapping) => self.peer_mappings.insert(mapping)?,
                Control::Unmap(key) => self.peer_mappings.remove(key),
                Control::Update | Control::Finish | Control::Leaving => {}
            }
        }
        if self.endpoint.post_receive(slot).is_err() {
            self.abort_connection();
        }
        Ok(())
    }

    fn send_controls(&mut self) {
        while self.life == Life::Established
            && self.endpoint.outbox.has_slot()
            && let Some((control, stamp)) = self.flow.poll_control()
        {
            let Endpoint { outbox, queues, .. } = &mut *self.endpoint;
            if outbox.send(&queues.qp, control, stamp).is_err() {
                self.abort_connection();
            }
        }
    }

    fn queue(&mut self, control: Control) {
        if !self.is_broken() {
            self.flow.queue(control);
            self.send_controls();
        }
    }

    /// Whether something is due that has to wait for a completion.
    pub fn is_behind(&self) -> bool {
        !self.is_broken() && self.flow.is_behind()
    }

    /// Whether all that was sent has reached the peer, or never will.
    pub fn is_flushed(&self) -> bool {
        self.is_broken() || self.endpoint.outbox.is_empty() && !self.flow.has_queued()
    }

    fn is_at_end(&self) -> bool {
        self.flow.peer_is_finished() || self.has_stopped_reading || self.life == Life::Ended
    }

    pub fn readiness(&self) -> c_short {
        let is_shut = self.flow.is_finished() || self.life == Life::Ended;
        let has_room = self.flow.is_writable() && self.endpoint.outbox.is_writable();
        let conditions = [
            (POLLIN, self.flow.incoming().used() > 0),
            (POLLIN | POLLRDHUP, self.is_at_end()),
            (POLLOUT, is_shut || has_room && self.life == Life::Established),
            (POLLHUP, is_shut && self.is_at_end()),
        ];
        conditions.iter().filter(|(_, holds)| *holds).fold(0, |all, (events, _)| all | events)
    }

    /// Sends as much as there is room for, to the stream or else to the peer's mappings from
    /// `offset` on. It would block if any is left.
    pub fn send(&mut self, source: &mut Source<'_>, offset: Option<u64>) -> Result {
        match self.life {
            _ if self.flow.is_finished() => return Err(Error::BrokenPipe),
            Life::Ended => return Err(Error::BrokenPipe),
            Life::Accepted | Life::Ending => return Err(Error::WouldBlock),
            Life::Established => {}
        }
        let Endpoint { outbox, queues, .. } = &mut *self.endpoint;
        while source.left() > 0 {
            let (address, key, room) = match offset {
                Some(offset) => {
                    let mapping = (self.peer_mappings.find(offset + source.done() as u64))
                        .ok_or(Error::Invalid("the peer has mapped nothing at that offset"))?;
                    (mapping.address, mapping.key, mapping.len as usize)
                }
                None => {
                    let window = self.flow.window();
                    let address = self.peer.ring_address.wrapping_add(window.start as u64);
                    (address, self.peer.ring_key, window.len())
                }
            };
            let len = source.left().min(room).min(outbox.room());
            if len == 0 {
                return Err(Error::WouldBlock);
            }
            let stamp = offset.is_none().then(|| self.flow.send_data(len));
            outbox.write(&queues.qp, source, len, (address, key), stamp)?;
        }
        Ok(())
    }

    /// Adds what has arrived to `sink`. It would block if the call is not yet satisfied.
    pub fn receive(&mut self, sink: &mut Sink<'_, '_>, flags: ReceiveFlags) -> Result {
        loop {
            let run = self.flow.incoming().occupied(if flags.peek { sink.done() } else { 0 });
            match sink.copy_from(&self.endpoint.ring, run) {
                0 => break,
                _ if flags.peek => {}
                len => self.flow.consume(len),
            }
        }
        self.send_controls();
        let enough = match (flags.wait_all, flags.peek) {
            (false, _) => 1,
            (true, true) => self.flow.assured_len(),
            (true, false) => usize::MAX,
        };
        let is_satisfied = sink.left() == 0 || sink.done() >= enough || self.is_at_end();
        if is_satisfied { Ok(()) } else { Err(Error::WouldBlock) }
    }

    pub fn shut_down(&mut self, how: Shutdown) {
        self.has_stopped_reading |= how != Shutdown::Write;
        if how != Shutdown::Read && !self.flow.is_finished() {
            self.queue(Control::Finish);
        }
    }

    pub fn announce_exit(&mut self) {
        if !std::mem::replace(&mut self.is_leaving, true) && !self.flow.is_finished() {
            self.queue(Control::Leaving);
        }
    }

    pub fn map(&mut self, region: Region) -> Result {
        if let Some(offset) = region.offset {
            let shown = self.regions.iter().filter(|region| region.offset.is_some()).count();
            if shown == self.peer_mappings.limit() {
                return Err(Error::TooManyMappings);
            }
            let Region { address, len, .. } = region;
            self.queue(Control::Map(Mapping { offset, len, address, key: region.mr.key() }));
        }
        self.regions.push(region);
        Ok(())
    }

    pub fn unmap(&mut self, address: u64, len: u64) -> Result {
        let at = (self.regions.iter().position(|it| (it.address, it.len) == (address, len)))
            .ok_or(Error::Invalid("that buffer is not mapped"))?;
        let region = self.regions.swap_remove(at);
        if region.offset.is_some() {
            self.queue(Control::Unmap(region.mr.key()));
        }
        Ok(())
    }
}
