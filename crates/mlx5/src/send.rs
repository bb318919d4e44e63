//! Turns the WQEs of a send queue into requests. A request's `wr_id` is its WQE's index.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use softverbs_device::{Address, Datagram, DirectBatch, DirectSender, Error, Payload, SendRequest};
use softverbs_prm::doorbell::SEND_COUNTER;
use softverbs_prm::wqe::{self, BLOCK, Control, Data, Malformed, Request, SEGMENT, Sender};
use softverbs_proto::address::AddressVector;
use softverbs_proto::work::SendFlags;

use crate::memory::QueueMemory;

/// The longest message that may have both inline data and data pointers.
const LONGEST_MIXED: u64 = 1 << 20;

pub struct SendBuffer {
    pub memory: QueueMemory,
    /// A power of two.
    pub blocks: u32,
    /// The program has rung for it. Until then, the QP's requests are those of the verbs.
    pub is_used: AtomicBool,
}

impl SendBuffer {
    fn read(&self, index: u16, to: &mut [u8]) -> Option<()> {
        self.memory.read((u32::from(index) % self.blocks) as usize * BLOCK, to)
    }

    /// The opcode of a WQE that has not completed yet.
    pub fn opcode_at(&self, index: u16) -> u8 {
        let mut control = [0; SEGMENT];
        self.read(index, &mut control);
        Control(&control).opcode()
    }
}

/// What a look at a queue has found.
#[derive(Clone, Copy, Default)]
pub struct Served {
    pub has_worked: bool,
    /// WQEs are left that no further doorbell will tell of.
    pub is_unfinished: bool,
}

pub struct SendRing {
    port: DirectSender,
    record: QueueMemory,
    reader: Reader,
}

struct Reader {
    buffer: Arc<SendBuffer>,
    sender: Sender,
    /// The index of the next WQE, in basic blocks.
    next: u16,
    data: Data,
    /// The latest address vector, and what it stands for.
    address: Option<(AddressVector, Address)>,
}

impl SendRing {
    pub fn new(
        port: DirectSender,
        record: QueueMemory,
        buffer: Arc<SendBuffer>,
        sender: Sender,
    ) -> Self {
        let reader = Reader { buffer, sender, next: 0, data: Data::default(), address: None };
        Self { port, record, reader }
    }

    /// The QP has been reset.
    pub fn restart(&mut self) {
        (self.reader.next, self.reader.address) = (0, None);
    }

    pub fn serve(&mut self) -> Served {
        let (reader, first) = (&mut self.reader, self.record.record());
        let posted = first.map(|record| SEND_COUNTER.get(&record) as u16);
        let Some(posted) = posted.filter(|&posted| posted != reader.next) else {
            return Served::default();
        };
        reader.buffer.is_used.store(true, Ordering::Relaxed);
        let start = reader.next;
        let exists = self.port.batch(reader.buffer.blocks, |batch| {
            while reader.next != posted
                && batch.is_running()
                && batch.outstanding() < reader.buffer.blocks as usize
                && let Some(blocks) = reader.fetch(batch, posted.wrapping_sub(reader.next))
            {
                reader.next = reader.next.wrapping_add(blocks);
            }
        });
        Served {
            has_worked: reader.next != start,
            is_unfinished: exists.is_some() && reader.next != posted,
        }
    }
}

impl Reader {
    /// Takes the next WQE, of the `ahead` basic blocks that are posted. Returns how many of them that
    /// has used, or `None` if it must wait.
    fn fetch(&mut self, batch: &mut DirectBatch<'_>, ahead: u16) -> Option<u16> {
        let (mut wqe, wr_id) = ([0; wqe::MAX_LEN], self.next.into());
        self.buffer.read(self.next, &mut wqe[..BLOCK])?;
        let (blocks, flags) = (Control(&wqe).blocks(), Control(&wqe).flags());
        if u32::from(ahead) > self.buffer.blocks {
            return batch
                .reject(wr_id, Malformed::Overrun(ahead, self.buffer.blocks))
                .then_some(ahead);
        } else if blocks > ahead {
            return batch.reject(wr_id, Malformed::PastDoorbell(blocks, ahead)).then_some(ahead);
        }
        for (block, to) in (0..blocks).zip(wqe.chunks_exact_mut(BLOCK)).skip(1) {
            self.buffer.read(self.next.wrapping_add(block), to)?;
        }
        let is_over = match wqe::decode(&wqe, self.next, self.sender, &mut self.data) {
            Ok(Some(request)) => match self.post(batch, &request, flags) {
                Ok(()) => true,
                Err(error) => batch.reject(wr_id, error),
            },
            Ok(None) => batch.skip(wr_id, flags.contains(SendFlags::SIGNALED)),
            Err(malformed) => batch.reject(wr_id, malformed),
        };
        is_over.then_some(blocks)
    }

    fn post(
        &mut self,
        batch: &mut DirectBatch<'_>,
        request: &Request,
        flags: SendFlags,
    ) -> Result<(), Error> {
        let Request { opcode, imm, av, remote_addr, rkey, compare_add, swap } = *request;
        if let Some(av) = av
            && self.address.as_ref().is_none_or(|known| known.0 != av.address)
        {
            self.address = Some((av.address, batch.resolve(&av.address)?));
        }
        let is_inline = !self.data.inline.is_empty() && join(batch, &mut self.data)?;
        let pieces = [&self.data.inline[..]];
        let payload = if is_inline {
            Payload::Inline(&pieces)
        } else {
            Payload::Registered(&self.data.pointers)
        };
        let datagram = (av.zip(self.address.as_ref())).map(|(av, (_, ah))| Datagram {
            ah,
            qpn: av.qpn,
            qkey: av.qkey,
        });
        batch.push(&SendRequest {
            wr_id: self.next.into(),
            flags,
            imm,
            remote_addr,
            rkey,
            compare_add,
            swap,
            datagram,
            dc_key: av.map_or(0, |av| av.dc_key),
            ..SendRequest::new(opcode, payload)
        })
    }
}

/// Appends what the pointers lead to to the inline data, since a request has only one of the two.
/// False if a pointer is bad: then the pointers alone make a request that fails for that reason.
fn join(batch: &DirectBatch<'_>, Data { inline, pointers }: &mut Data) -> Result<bool, Error> {
    if pointers.iter().map(|sge| u64::from(sge.length)).sum::<u64>() > LONGEST_MIXED {
        return Err(Error::Invalid("softverbs takes at most 1 MiB of data after inline data"));
    }
    for &sge in pointers.iter() {
        let start = inline.len();
        inline.resize(start + sge.length as usize, 0);
        if batch.read(sge, &mut inline[start..]).is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}
