//! A datagram socket's UD QP on one adapter, with a buffer for each of its requests.

use std::ops::Range;

use softverbs_cm::{DatagramPeer, Id};
use softverbs_device::{Ah, Buffer, Datagram, Payload, SendRequest};
use softverbs_proto::address::Mtu;
use softverbs_proto::grh::GRH_LEN;
use softverbs_proto::qp::Transport;
use softverbs_proto::region::Access;
use softverbs_proto::work::{Completion, Opcode, Status};

use crate::base::Base;
use crate::protocol::{DatagramHeader, Ring};
use crate::queues::Queues;
use crate::vectored::Source;
use crate::{Number, Result};

const PACKET: usize = Mtu::MAX.bytes() as usize;
const RECEIVE_SLOT: usize = GRH_LEN + PACKET;

/// The longest datagram that one packet holds.
pub fn max_payload(mtu: Mtu) -> usize {
    mtu.bytes() as usize - DatagramHeader::LEN
}

pub struct Port {
    /// Dropped before the memory.
    pub queues: Queues,
    pub incoming: Buffer,
    outgoing: Buffer,
    /// Counts packets of `outgoing`.
    in_flight: Ring,
}

impl Port {
    pub fn new(base: &Base, id: &Id) -> Result<Self> {
        let size = |number| base.options.number(number) as usize;
        let sends = size(Number::SendQueue).min(size(Number::SendBuffer) / PACKET);
        let receives = size(Number::ReceiveQueue);
        let queues = Queues::new(base, id, Transport::Ud)?;
        let port = Self {
            incoming: Buffer::new(&queues.pd, receives * RECEIVE_SLOT, Access::LOCAL_WRITE)?,
            outgoing: Buffer::new(&queues.pd, sends * PACKET, Access::empty())?,
            in_flight: Ring::new(sends),
            queues,
        };
        (0..receives).for_each(|slot| port.post_receive(slot));
        port.queues.start(id)?;
        Ok(port)
    }

    pub fn post_receive(&self, slot: usize) {
        // The queue has room for every slot, and is never reset.
        let _ = (self.queues)
            .post_receive(slot, self.incoming.sge(slot * RECEIVE_SLOT, RECEIVE_SLOT as u32));
    }

    /// The header of what a receive has taken, and where in `incoming` the payload is.
    pub fn open(
        &self,
        slot: usize,
        received: &Completion,
    ) -> Option<(DatagramHeader, Range<usize>)> {
        let (start, mut header) = (slot * RECEIVE_SLOT, [0; DatagramHeader::LEN]);
        let payload = start + GRH_LEN + header.len()..start + received.byte_len as usize;
        if received.status != Status::Success || payload.end < payload.start {
            return None;
        }
        self.incoming.read(start + GRH_LEN, &mut header);
        Some((DatagramHeader::parse(&header)?, payload))
    }

    pub fn has_room(&self) -> bool {
        !self.in_flight.vacant().is_empty()
    }

    pub fn is_flushed(&self) -> bool {
        self.in_flight.used() == 0
    }

    /// There must be room.
    pub fn send(
        &mut self,
        (ah, peer): (&Ah, &DatagramPeer),
        header: &DatagramHeader,
        source: &mut Source<'_>,
    ) -> Result {
        let (at, len) = (self.in_flight.vacant().start * PACKET, source.left());
        self.outgoing.write(at, &header.encode());
        source.copy_to(&self.outgoing, at + DatagramHeader::LEN, len);
        let sge = [self.outgoing.sge(at, (DatagramHeader::LEN + len) as u32)];
        self.queues.qp.post_send(&SendRequest {
            datagram: Some(Datagram { ah, qpn: peer.qpn, qkey: peer.qkey }),
            ..SendRequest::new(Opcode::Send, Payload::Registered(&sge))
        })?;
        self.in_flight.push(1);
        Ok(())
    }

    pub fn complete_oldest(&mut self) {
        self.in_flight.pop(self.in_flight.used().min(1));
    }
}
