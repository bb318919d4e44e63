//! This process's receive queues: their room in the segment, and posting to them.

use std::sync::Arc;

use softverbs_os::Errno;
use softverbs_os::sync::BriefLock;
use softverbs_proto::ids::PdId;
use softverbs_proto::limits::MAX_WR;
use softverbs_proto::qp::within;
use softverbs_proto::work::Sge;
use softverbs_shm::receive::{Poster, ReceiveQueue, Shape};
use softverbs_shm::segment::{CHUNK, Extent, Segment};

use super::Node;
use crate::Error;

/// Until this much of the chunks is taken, an SRQ gets room to grow to any depth.
const PLENTY: usize = 2 << 30;

/// Room in the segment's chunks, in powers of two. What is rounded up is never touched.
#[derive(Default)]
pub struct Arena {
    end: usize,
    free: [Vec<Extent>; CHUNK.ilog2() as usize + 1],
}

impl Arena {
    fn has_plenty(&self, size: usize) -> bool {
        self.end < PLENTY || !self.free[size.ilog2() as usize].is_empty()
    }

    fn take(&mut self, size: usize, segment: &Segment) -> Result<Extent, Errno> {
        if let Some(extent) = self.free[size.ilog2() as usize].pop() {
            return Ok(extent);
        }
        // Aligned to its size, it cannot straddle two chunks.
        let start = self.end.next_multiple_of(size);
        if start.is_multiple_of(CHUNK) {
            segment.grow(start / CHUNK + 1)?;
        }
        self.end = start + size;
        Ok(Extent::at(start))
    }
}

/// The receive queue of a QP, or an SRQ.
pub struct OwnedQueue {
    node: Arc<Node>,
    pub extent: Extent,
    /// The most that it can hold.
    pub shape: Shape,
    poster: BriefLock<Poster>,
}

impl OwnedQueue {
    pub fn new(node: &Arc<Node>, shape: Shape, pd: PdId) -> Result<Arc<Self>, Error> {
        let extent = node.arena.lock().take(size(shape), &node.segment)?;
        let queue = Self { node: node.clone(), extent, shape, poster: BriefLock::default() };
        queue.shared()?.initialise(shape, pd);
        Ok(Arc::new(queue))
    }

    /// An SRQ. Peers use a queue where it lies, so it can only grow into room that is set aside now.
    /// That costs addresses and no memory.
    pub fn resizable(node: &Arc<Node>, shape: Shape, pd: PdId) -> Result<Arc<Self>, Error> {
        let largest = Shape { depth: MAX_WR, ..shape };
        let has_plenty = node.arena.lock().has_plenty(size(largest));
        let roomy = has_plenty.then(|| Self::new(node, largest, pd).ok()).flatten();
        let queue = roomy.map_or_else(|| Self::new(node, shape, pd), Ok)?;
        queue.resize(shape.depth).map(|()| queue)
    }

    pub fn resize(&self, depth: u32) -> Result<(), Error> {
        let (queue, mut poster) = (self.shared()?, self.poster.lock());
        if depth > self.shape.depth {
            return Err(Error::Mistake(Errno::NOMEM, "only the first SRQs of a process can grow"));
        } else if queue.len() > depth.into() {
            return Err(Error::Invalid("the SRQ holds more requests than the new size"));
        }
        queue.resize(&mut poster, depth);
        Ok(())
    }

    #[inline(always)]
    pub fn shared(&self) -> Result<ReceiveQueue<'_>, Error> {
        self.node.check_ours()?;
        Ok(self.node.segment.receive_queue(self.extent).ok_or(Errno::NOMEM)?)
    }

    #[inline(always)]
    pub fn post(&self, wr_id: u64, sges: &[Sge]) -> Result<(), Error> {
        within("num_sge", sges.len() as u64, self.shape.max_sge)?;
        let queue = self.shared()?;
        let posted = queue.post(&mut self.poster.lock(), wr_id, sges);
        if posted { Ok(()) } else { Err(Error::ReceiveQueueFull(queue.depth())) }
    }

    /// After this, a receive is either visible to the caller, or its poster will see what the
    /// caller did before.
    pub fn synchronise(&self) {
        drop(self.poster.lock());
    }
}

fn size(shape: Shape) -> usize {
    (shape.words() * size_of::<u64>()).next_power_of_two()
}

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        if self.node.is_ours() {
            let size = size(self.shape);
            if size >= 4096 {
                self.node.segment.discard(self.extent, size);
            }
            self.node.arena.lock().free[size.ilog2() as usize].push(self.extent);
        }
    }
}
