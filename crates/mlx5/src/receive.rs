//! Turns the WQEs of a receive queue or an SRQ into receives. A receive's `wr_id` is what its CQE
//! is to have as `wqe_counter`.

use std::sync::atomic::{AtomicBool, Ordering};

use softverbs_device::{DirectAccess, DirectReceiver};
use softverbs_os::sync::Lock;
use softverbs_prm::doorbell::RECEIVE_COUNTER;
use softverbs_prm::queues::{ReceiveShape, Topology};
use softverbs_prm::wqe::{NEXT_INDEX, SEGMENT, receive_buffers};
use softverbs_proto::work::Sge;

use crate::memory::QueueMemory;

pub struct ReceiveRing {
    pub port: DirectReceiver,
    pub shape: ReceiveShape,
    pub buffer: QueueMemory,
    pub record: QueueMemory,
    /// `None` once it is closed.
    cursor: Lock<Option<Cursor>>,
    /// The program has posted to it. Until then, its receives are those of the verbs.
    is_used: AtomicBool,
}

#[derive(Default)]
struct Cursor {
    fetched: u16,
    /// The `wqe_counter` of the next WQE.
    next: u16,
}

impl ReceiveRing {
    pub fn new(
        port: DirectReceiver,
        shape: ReceiveShape,
        buffer: QueueMemory,
        record: QueueMemory,
    ) -> Self {
        let (cursor, is_used) = (Lock::new(Some(Cursor::default())), AtomicBool::new(false));
        Self { port, shape, buffer, record, cursor, is_used }
    }

    pub fn is_used(&self) -> bool {
        self.is_used.load(Ordering::Relaxed)
    }

    /// The QP has been reset.
    pub fn restart(&self) {
        self.cursor.lock().iter_mut().for_each(|cursor| *cursor = Cursor::default());
    }

    /// Once this has returned, nothing more is fetched.
    pub fn close(&self) {
        *self.cursor.lock() = None;
    }

    fn read<'a>(
        &self,
        counter: u16,
        room: &'a mut [u8; ReceiveShape::MAX_STRIDE],
    ) -> Option<&'a [u8]> {
        let ReceiveShape { count, stride, .. } = self.shape;
        let wqe = room.get_mut(..stride)?;
        self.buffer.read((u32::from(counter) % count) as usize * stride, wqe)?;
        Some(wqe)
    }

    fn buffers(&self, wqe: &[u8]) -> impl Iterator<Item = Sge> {
        receive_buffers(&wqe[ReceiveShape::header_len(self.shape.topology)..])
    }

    /// Posts the WQEs that the doorbell record counts, as far as there is room. Returns whether any.
    pub fn fetch(&self) -> bool {
        let cursor = &mut *self.cursor.lock();
        let Some((cursor, record)) =
            cursor.as_mut().and_then(|it| Some((it, self.record.record()?)))
        else {
            return false;
        };
        let (first, posted) = (cursor.fetched, RECEIVE_COUNTER.get(&record) as u16);
        if first == posted {
            return false;
        }
        self.is_used.store(true, Ordering::Relaxed);
        let mut room = [0; ReceiveShape::MAX_STRIDE];
        let mut sges = [Sge::default(); ReceiveShape::MAX_STRIDE / SEGMENT];
        while cursor.fetched != posted
            && let Some(wqe) = self.read(cursor.next, &mut room)
        {
            let count = sges.iter_mut().zip(self.buffers(wqe)).map(|(to, sge)| *to = sge).count();
            if self.port.post(cursor.next.into(), &sges[..count]).is_err() {
                break;
            }
            cursor.fetched = cursor.fetched.wrapping_add(1);
            cursor.next = match self.shape.topology {
                Topology::LinkedList => (NEXT_INDEX.get(wqe) % self.shape.count) as u16,
                Topology::Ring | Topology::Cyclic => cursor.fetched,
            };
        }
        cursor.fetched != first
    }

    /// Copies back the start of the message that has filled a WQE's buffers.
    pub fn read_message(
        &self,
        access: &DirectAccess,
        counter: u16,
        mut to: &mut [u8],
    ) -> Option<()> {
        let mut room = [0; ReceiveShape::MAX_STRIDE];
        for sge in self.buffers(self.read(counter, &mut room)?) {
            let part = to.split_off_mut(..to.len().min(sge.length as usize))?;
            access.read(sge.lkey, sge.addr, part)?;
            if to.is_empty() {
                return Some(());
            }
        }
        None
    }
}
