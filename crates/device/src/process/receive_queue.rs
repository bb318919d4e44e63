//! This process's receive queues: their room in the segment, and posting to them.

use std::sync::Arc;

use softverbs_observe::Error;
use softverbs_observe::strict::Requests;
use softverbs_os::Errno;
use softverbs_os::biased::BiasedLock;
use softverbs_os::fork::Generation;
use softverbs_os::sync::Lock;
use softverbs_proto::ids::{PdId, Qpn};
use softverbs_proto::limits::{MAX_QP, MAX_SRQ};
use softverbs_proto::qp::within;
use softverbs_proto::work::Sge;
use softverbs_shm::chunks::{CHUNK, Extent};
use softverbs_shm::receive::{Poster, ReceiveQueue, Shape};
use softverbs_shm::segment::Segment;

use super::table::{Entry, Table};

const MAX_QUEUES: u32 = MAX_QP + MAX_SRQ;

/// Room in the segment's chunks, in powers of two. What is rounded up is never touched.
pub struct Arena {
    segment: Arc<Segment>,
    generation: Generation,
    room: Lock<Room>,
    /// By the number in each queue's header.
    posters: Table<SharedPoster>,
}

/// Threads that post and threads that poll both take it.
#[derive(Default)]
#[repr(align(64))]
struct SharedPoster(BiasedLock<Poster>);

#[derive(Default)]
struct Room {
    end: usize,
    free: [Vec<Extent>; CHUNK.ilog2() as usize + 1],
    posters_used: u32,
    free_posters: Vec<u32>,
}

impl Arena {
    pub fn new(segment: &Arc<Segment>) -> Arc<Self> {
        let (segment, generation) = (segment.clone(), Generation::current());
        Arc::new(Self {
            segment,
            generation,
            room: Lock::default(),
            posters: Table::new(MAX_QUEUES),
        })
    }

    /// Lets a slot of the queue at `extent` be posted again.
    #[inline(always)]
    pub fn release(&self, extent: Extent, slot: u32) {
        if let Some(queue) = self.segment.receive_queue(extent)
            && let Some(poster) = self.posters.get(queue.poster())
        {
            queue.release(&mut poster.0.lock(), slot);
        }
    }
}

impl Room {
    fn take(&mut self, size: usize, segment: &Segment) -> Result<Extent, Errno> {
        if let Some(extent) = self.free[size.ilog2() as usize].pop() {
            return Ok(extent);
        }
        // Aligned to its size, it cannot straddle two chunks.
        let start = self.end.next_multiple_of(size);
        if start.is_multiple_of(CHUNK) {
            segment.chunks.grow(start / CHUNK + 1)?;
        }
        self.end = start + size;
        Ok(Extent::at(start))
    }

    fn take_poster(&mut self) -> Result<u32, Errno> {
        if self.free_posters.is_empty() && self.posters_used < MAX_QUEUES {
            self.free_posters.push(self.posters_used);
            self.posters_used += 1;
        }
        self.free_posters.pop().ok_or(Errno::NOMEM)
    }
}

/// The room of a queue or of an extension.
struct Block {
    arena: Arc<Arena>,
    extent: Extent,
    shape: Shape,
}

impl Block {
    fn new(arena: &Arc<Arena>, shape: Shape) -> Result<Self, Errno> {
        let extent = arena.room.lock().take(size(shape), &arena.segment)?;
        Ok(Self { arena: arena.clone(), extent, shape })
    }

    #[inline(always)]
    fn shared(&self) -> Result<ReceiveQueue<'_>, Error> {
        if !self.arena.generation.is_current() {
            return Err(Error::Inherited);
        }
        Ok(self.arena.segment.receive_queue(self.extent).ok_or(Errno::NOMEM)?)
    }
}

/// The receive queue of a QP, or an SRQ.
pub struct OwnedQueue {
    block: Block,
    poster: Entry<SharedPoster>,
    /// The room that an SRQ has gained by growing, oldest first.
    extensions: Lock<Vec<Block>>,
}

impl OwnedQueue {
    pub fn new(arena: &Arc<Arena>, shape: Shape, pd: PdId) -> Result<Arc<Self>, Error> {
        Self::create(arena, shape, pd, false)
    }

    /// An SRQ. It has a slot for each cell of its ring, so that extensions can continue both.
    pub fn resizable(arena: &Arc<Arena>, shape: Shape, pd: PdId) -> Result<Arc<Self>, Error> {
        let room = Shape { depth: shape.depth.next_power_of_two(), ..shape };
        let queue = Self::create(arena, room, pd, true)?;
        queue.resize(shape.depth).map(|()| queue)
    }

    fn create(
        arena: &Arc<Arena>,
        shape: Shape,
        pd: PdId,
        is_srq: bool,
    ) -> Result<Arc<Self>, Error> {
        let block = Block::new(arena, shape)?;
        let (shared, number) = (block.shared()?, arena.room.lock().take_poster()?);
        shared.initialise(shape, pd, number, is_srq);
        let poster = arena.posters.entry(number);
        *poster.0.lock() = Poster::default();
        Ok(Arc::new(Self { block, poster, extensions: Lock::default() }))
    }

    #[inline(always)]
    pub fn extent(&self) -> Extent {
        self.block.extent
    }

    /// Without its extensions.
    #[inline(always)]
    pub fn shape(&self) -> Shape {
        self.block.shape
    }

    pub fn resize(&self, depth: u32) -> Result<(), Error> {
        let (queue, extensions) = (self.shared()?, &mut *self.extensions.lock());
        let room = extensions.iter().fold(self.shape().depth, |room, it| room + it.shape.depth);
        let needed = Shape { depth: depth.next_power_of_two(), ..self.shape() };
        if needed.depth > room {
            let extension = Block::new(&self.block.arena, needed)?;
            extension.shared()?.initialise(needed, queue.pd(), queue.poster(), true);
            extensions.last().unwrap_or(&self.block).shared()?.extend(extension.extent);
            extensions.push(extension);
        }
        let poster = &mut self.poster.0.lock();
        if queue.len() > depth.into() {
            return Err(Error::Invalid("the SRQ holds more requests than the new size"));
        }
        queue.resize(poster, depth);
        Ok(())
    }

    #[inline(always)]
    pub fn shared(&self) -> Result<ReceiveQueue<'_>, Error> {
        self.block.shared()
    }

    #[inline(always)]
    pub fn post(&self, wr_id: u64, sges: &[Sge]) -> Result<(), Error> {
        within("num_sge", sges.len() as u64, self.shape().max_sge)?;
        let queue = self.shared()?;
        let posted = queue.post(&mut self.poster.0.lock(), wr_id, sges);
        if posted { Ok(()) } else { Err(Error::ReceiveQueueFull(queue.depth())) }
    }

    /// The same, and tells `requests` of it. `qpn` is `None` for an SRQ.
    pub fn post_tracked(
        &self,
        requests: &Option<Arc<Requests>>,
        qpn: Option<Qpn>,
        wr_id: u64,
        sges: &[Sge],
    ) -> Result<(), Error> {
        requests.iter().for_each(|it| it.receive_posted(self.extent(), qpn, wr_id, sges));
        let withdraw =
            |_: &_| requests.iter().for_each(|it| it.receive_withdrawn(self.extent(), wr_id));
        self.post(wr_id, sges).inspect_err(withdraw)
    }

    /// How many slots have ever held a receive. They have the lowest numbers.
    pub fn slots_used(&self) -> u32 {
        self.poster.0.lock().used()
    }

    /// After this, a receive is either visible to the caller, or its poster will see what the
    /// caller did before.
    pub fn synchronise(&self) {
        drop(self.poster.0.lock());
    }
}

fn size(shape: Shape) -> usize {
    (shape.words() * size_of::<u64>()).next_power_of_two()
}

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        if self.block.arena.generation.is_current() {
            self.block.arena.room.lock().free_posters.push(self.poster.index());
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.arena.generation.is_current() {
            let size = size(self.shape);
            if size >= 4096 {
                self.arena.segment.chunks.discard(self.extent, size);
            }
            self.arena.room.lock().free[size.ilog2() as usize].push(self.extent);
        }
    }
}
