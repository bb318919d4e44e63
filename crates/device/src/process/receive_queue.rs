//! This process's receive queues: their room in the segment, and posting to them.

use std::sync::Arc;

use softverbs_observe::Error;
use softverbs_observe::strict::Requests;
use softverbs_os::Errno;
use softverbs_os::fork::Generation;
use softverbs_os::sync::{BriefLock, Lock};
use softverbs_proto::ids::{PdId, Qpn};
use softverbs_proto::qp::within;
use softverbs_proto::work::Sge;
use softverbs_shm::chunks::{CHUNK, Extent};
use softverbs_shm::receive::{Poster, ReceiveQueue, Shape};
use softverbs_shm::segment::Segment;

/// Room in the segment's chunks, in powers of two. What is rounded up is never touched.
pub struct Arena {
    segment: Arc<Segment>,
    generation: Generation,
    room: Lock<Room>,
}

#[derive(Default)]
struct Room {
    end: usize,
    free: [Vec<Extent>; CHUNK.ilog2() as usize + 1],
}

impl Arena {
    pub fn new(segment: &Arc<Segment>) -> Arc<Self> {
        let (segment, generation) = (segment.clone(), Generation::current());
        Arc::new(Self { segment, generation, room: Lock::default() })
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
}

/// The receive queue of a QP, or an SRQ.
pub struct OwnedQueue {
    arena: Arc<Arena>,
    pub extent: Extent,
    /// Without its extensions.
    pub shape: Shape,
    poster: BriefLock<Poster>,
    /// The room that an SRQ has gained by growing, oldest first.
    extensions: Lock<Vec<Arc<Self>>>,
}

impl OwnedQueue {
    pub fn new(arena: &Arc<Arena>, shape: Shape, pd: PdId) -> Result<Arc<Self>, Error> {
        let extent = arena.room.lock().take(size(shape), &arena.segment)?;
        let (poster, extensions) = Default::default();
        let queue = Self { arena: arena.clone(), extent, shape, poster, extensions };
        queue.shared()?.initialise(shape, pd);
        Ok(Arc::new(queue))
    }

    /// An SRQ. It has a slot for each cell of its ring, so that extensions can continue both.
    pub fn resizable(arena: &Arc<Arena>, shape: Shape, pd: PdId) -> Result<Arc<Self>, Error> {
        let queue =
            Self::new(arena, Shape { depth: shape.depth.next_power_of_two(), ..shape }, pd)?;
        queue.resize(shape.depth).map(|()| queue)
    }

    pub fn resize(&self, depth: u32) -> Result<(), Error> {
        let (queue, extensions) = (self.shared()?, &mut *self.extensions.lock());
        let room = extensions.iter().fold(self.shape.depth, |room, it| room + it.shape.depth);
        let needed = Shape { depth: depth.next_power_of_two(), ..self.shape };
        if needed.depth > room {
            let extension = Self::new(&self.arena, needed, queue.pd())?;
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
        if !self.arena.generation.is_current() {
            return Err(Error::Inherited);
        }
        Ok(self.arena.segment.receive_queue(self.extent).ok_or(Errno::NOMEM)?)
    }

    #[inline(always)]
    pub fn post(&self, wr_id: u64, sges: &[Sge]) -> Result<(), Error> {
        within("num_sge", sges.len() as u64, self.shape.max_sge)?;
        let queue = self.shared()?;
        let posted = queue.post(&mut self.poster.lock(), wr_id, sges);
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
        requests.iter().for_each(|it| it.receive_posted(self.extent, qpn, wr_id, sges));
        let withdraw =
            |_: &_| requests.iter().for_each(|it| it.receive_withdrawn(self.extent, wr_id));
        self.post(wr_id, sges).inspect_err(withdraw)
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
        if self.arena.generation.is_current() {
            let size = size(self.shape);
            if size >= 4096 {
                self.arena.segment.chunks.discard(self.extent, size);
            }
            self.arena.room.lock().free[size.ilog2() as usize].push(self.extent);
        }
    }
}
