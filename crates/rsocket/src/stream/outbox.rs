//! The send queue of a stream, and the registered copy of what is in it.

use std::collections::VecDeque;

use softverbs_device::{Buffer, Payload, Qp, SendRequest};
use softverbs_proto::ids::Key;
use softverbs_proto::region::Access;
use softverbs_proto::work::{Opcode, SendFlags, Sge};

use crate::protocol::{Control, Ring, Stamp};
use crate::queues::Queues;
use crate::vectored::Source;
use crate::{Number, Options, Result};

pub struct Outbox {
    buffer: Buffer,
    ring: Ring,
    /// The bytes of the ring that each request in flight holds.
    in_flight: VecDeque<usize>,
    depth: usize,
    inline: usize,
    max_segment: usize,
    /// If the QP cannot send control messages inline: a place for each request, and the next to use.
    controls: Option<(Buffer, usize)>,
}

impl Outbox {
    pub fn new(queues: &Queues, options: &Options) -> Result<Self> {
        let size = |number| options.number(number) as usize;
        let (depth, granted) = (size(Number::SendQueue), queues.qp.cap().max_inline_data as usize);
        let controls = (granted < Control::LEN)
            .then(|| Buffer::new(&queues.pd, depth * Control::LEN, Access::empty()));
        Ok(Self {
            controls: controls.transpose()?.map(|buffer| (buffer, 0)),
            buffer: Buffer::new(&queues.pd, size(Number::SendBuffer), Access::empty())?,
            ring: Ring::new(size(Number::SendBuffer)),
            in_flight: VecDeque::new(),
            depth,
            inline: size(Number::Inline).min(granted),
            max_segment: size(Number::MaxSegment),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn has_slot(&self) -> bool {
        self.in_flight.len() < self.depth
    }

    pub fn is_writable(&self) -> bool {
        self.has_slot() && self.ring.is_roomy()
    }

    /// The most that the next write can carry.
    pub fn room(&self) -> usize {
        if self.has_slot() { self.ring.vacant().len().min(self.max_segment) } else { 0 }
    }

    /// Writes `len` bytes to the peer's memory. Without a stamp, the peer is not told.
    pub fn write(
        &mut self,
        qp: &Qp,
        source: &mut Source<'_>,
        len: usize,
        (remote_addr, rkey): (u64, Key),
        stamp: Option<Stamp>,
    ) -> Result {
        let at = self.ring.vacant().start;
        // A piece that was cut to fit the ring's end has to use that up, or the next would be too.
        let is_short = len <= self.inline && len == source.left();
        let inline = is_short.then(|| source.take_whole(len)).flatten();
        let sge = [self.buffer.sge(at, len as u32)];
        let (payload, held) = if inline.is_some() {
            (Payload::Inline(inline.as_slice()), 0)
        } else {
            source.copy_to(&self.buffer, at, len);
            (Payload::Registered(&sge), len)
        };
        let request = match stamp {
            Some(stamp) => stamped(Opcode::WriteWithImm, payload, stamp),
            None => SendRequest::new(Opcode::Write, payload),
        };
        self.post(qp, &SendRequest { remote_addr, rkey, ..request }, held)
    }

    pub fn send(&mut self, qp: &Qp, control: Control, stamp: Stamp) -> Result {
        let (bytes, sge) = (control.encode(), &mut [Sge::default()]);
        let payload = match &mut self.controls {
            None => Payload::Inline(&[&bytes]),
            Some((buffer, next)) => {
                buffer.write(*next * Control::LEN, &bytes);
                sge[0] = buffer.sge(*next * Control::LEN, Control::LEN as u32);
                *next = (*next + 1) % self.depth;
                Payload::Registered(sge)
            }
        };
        self.post(qp, &stamped(Opcode::SendWithImm, payload, stamp), 0)
    }

    fn post(&mut self, qp: &Qp, request: &SendRequest<'_>, held: usize) -> Result {
        qp.post_send(request)?;
        self.ring.push(held);
        self.in_flight.push_back(held);
        Ok(())
    }

    pub fn complete_oldest(&mut self) {
        self.ring.pop(self.in_flight.pop_front().unwrap_or(0));
    }
}

fn stamped(opcode: Opcode, payload: Payload<'_>, stamp: Stamp) -> SendRequest<'_> {
    let mut request = SendRequest::new(opcode, payload);
    request.imm = stamp.grant.to_immediate();
    request.flags.set(SendFlags::SOLICITED, stamp.solicited);
    request
}
