//! This process's receive queues: their room in the segment, and posting to them.

use std::sync::Arc;

use softverbs_os::Errno;
use softverbs_os::sync::{BriefLock, Lock};
use softverbs_proto::ids::PdId;
use softverbs_proto::qp::within;
use softverbs_proto::work::Sge;
use softverbs_shm::receive::{Poster, ReceiveQueue, Shape};
use softverbs_shm::segment::{CHUNK, Extent, Segment};

use super::Node;
use crate::Error;

/// Room in the segment's chunks, in powers of two. What is rounded up is never touched.
#[derive(Default)]
pub struct Arena {
    end: usize,
    free: [Vec<Extent>; CHUNK.ilog2() as usize + 1],
}

impl Arena {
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
    /// Without its extensions.
    pub shape: Shape,
    poster: BriefLock<Poster>,
    /// The room that an SRQ has gained by growing, oldest first.
    extensions: Lock<Vec<Arc<Self>>>,
}

impl OwnedQueue {
    pub fn new(node: &Arc<Node>, shape: Shape, pd: PdId) -> Result<Arc<Self>, Error> {
        let extent = node.arena.lock().take(size(shape), &node.segment)?;
        let (poster, extensions) = Default::default();
        let queue = Self { node: node.clone(), extent, shape, poster, extensions };
        queue.shared()?.initialise(shape, pd);
        Ok(Arc::new(queue))
    }

    /// An SRQ. It has a slot for each cell of its ring, so that extensions can continue both.
    pub fn resizable(node: &Arc<Node>, shape: Shape, pd: PdId) -> Result<Arc<Self>, Error> {
        let queue = Self::new(node, Shape { depth: shape.depth.next_power_of_two(), ..shape }, pd)?;
        queue.resize(shape.depth).map(|()| queue)
    }

    pub fn resize(&self, depth: u32) -> Result<(), Error> {
        let (queue, extensions) = (self.shared()?, &mut *self.extensions.lock());
        let room = extensions.iter().fold(self.shape.depth, |room, it| room + it.shape.depth);
        let needed = Shape { depth: depth.next_power_of_two(), ..self.shape };
        if needed.depth > room {
            let extension = Self::new(&self.node, needed, queue.pd())?;
            extensions.last().map_or(self, |last| last).shared()?.extend(extension.extent);
            extensions.push(extension);
        }
        let poster = &mut self.poster.lock();
        if queue.len() > depth.into() {
            return Err(Error::Invalid("the SRQ holds more requests than the new size"));
        }
        queue.resize(poster, depth);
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

    /// How many slots have ever held a receive. They have the lowest numbers.
    pub fn slots_used(&self) -> u32 {
        self.poster.lock().used()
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
