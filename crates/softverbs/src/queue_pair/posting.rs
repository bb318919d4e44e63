//! Posting requests, which takes their buffers.

use softverbs_device::{Payload, SendRequest};
use softverbs_proto::ids::Key;
use softverbs_proto::work::{Opcode, Sge};

use super::{InFlight, QueuePair};
use crate::error::Attempt;
use crate::memory::WORD;
use crate::{Buffer, Error, Operation, Remote, RequestId, Result};

/// A request that is refused has no effect, and its error [has the buffer](Error::into_buffer).
impl QueuePair {
    /// Offers the buffer's whole capacity for the peer's next message.
    pub fn receive(&mut self, buffer: Buffer) -> Result<RequestId> {
        let room = buffer.capacity();
        self.post(Operation::Receive, buffer, room, |this, id, sges| {
            this.qp.post_recv(id.0, sges).trying_to("post the receive")
        })
    }

    /// Sends the buffer's bytes to the peer's oldest receive.
    pub fn send(&mut self, buffer: Buffer) -> Result<RequestId> {
        self.request(Operation::Send, buffer, blank(Opcode::Send))
    }

    /// Like [`Self::send`], with a value for the peer's completion.
    pub fn send_with_immediate(&mut self, buffer: Buffer, immediate: u32) -> Result<RequestId> {
        let request = SendRequest { imm: immediate.to_be(), ..blank(Opcode::SendWithImm) };
        self.request(Operation::Send, buffer, request)
    }

    /// Copies the buffer's bytes into a region of the peer, which is not told.
    pub fn write(&mut self, buffer: Buffer, to: Remote) -> Result<RequestId> {
        self.request(Operation::Write, buffer, aimed(Opcode::Write, to))
    }

    /// Like [`Self::write`], and then completes the peer's oldest receive with the value.
    pub fn write_with_immediate(
        &mut self,
        buffer: Buffer,
        to: Remote,
        immediate: u32,
    ) -> Result<RequestId> {
        let request = SendRequest { imm: immediate.to_be(), ..aimed(Opcode::WriteWithImm, to) };
        self.request(Operation::Write, buffer, request)
    }

    /// Replaces the buffer's bytes with as many from a region of the peer.
    pub fn read(&mut self, buffer: Buffer, from: Remote) -> Result<RequestId> {
        self.request(Operation::Read, buffer, aimed(Opcode::Read, from))
    }

    /// Adds to an aligned `u64` in a region of the peer, wrapping around.
    pub fn fetch_add(&mut self, word: Remote, addend: u64) -> Result<RequestId> {
        let request = SendRequest { compare_add: addend, ..aimed(Opcode::FetchAdd, word) };
        self.atomic(Operation::FetchAdd, request)
    }

    /// Sets an aligned `u64` in a region of the peer to `new`, if it is `expected`.
    pub fn compare_swap(&mut self, word: Remote, expected: u64, new: u64) -> Result<RequestId> {
        let request =
            SendRequest { compare_add: expected, swap: new, ..aimed(Opcode::CompareSwap, word) };
        self.atomic(Operation::CompareSwap, request)
    }

    fn atomic(&mut self, operation: Operation, request: SendRequest<'_>) -> Result<RequestId> {
        let word = self.spare_words.pop().map_or_else(|| self.device.buffer(WORD), Ok)?;
        self.request(operation, word, request).map_err(|error| error.returning(None))
    }

    fn request(
        &mut self,
        operation: Operation,
        buffer: Buffer,
        request: SendRequest<'_>,
    ) -> Result<RequestId> {
        let len = buffer.len();
        self.post(operation, buffer, len, |this, id, sges| {
            if !this.is_connected {
                return Err(Error::invalid("the queue pair takes only receives until it connects"));
            }
            let request =
                SendRequest { wr_id: id.0, payload: Payload::Registered(sges), ..request };
            this.qp.post_send(&request).trying_to("post the request")
        })
    }

    /// Has `hand_over` give the first `len` bytes of the buffer to the adapter.
    fn post(
        &mut self,
        operation: Operation,
        buffer: Buffer,
        len: usize,
        hand_over: impl FnOnce(&Self, RequestId, &[Sge]) -> Result<()>,
    ) -> Result<RequestId> {
        let id = RequestId(self.next_request);
        let outcome = if buffer.device().is(&self.device) {
            // Some adapters take an element of no bytes for one of 2 GiB.
            hand_over(self, id, (len > 0).then(|| buffer.sge(len)).as_slice())
        } else {
            Err(Error::invalid("the buffer and the queue pair belong to different devices"))
        };
        if let Err(error) = outcome {
            return Err(error.returning(Some(buffer)));
        }
        self.next_request += 1;
        self.in_flight.insert(id, InFlight { operation, buffer });
        Ok(id)
    }
}

fn blank(opcode: Opcode) -> SendRequest<'static> {
    SendRequest::new(opcode, Payload::Registered(&[]))
}

fn aimed(opcode: Opcode, at: Remote) -> SendRequest<'static> {
    SendRequest { remote_addr: at.address, rkey: Key(at.key), ..blank(opcode) }
}
