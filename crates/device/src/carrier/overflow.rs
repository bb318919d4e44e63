//! Unreliable messages that wait in the sender's memory, because their link is full and stands still.
//!
//! A UD or UC send never waits for its receiver, and the receives that a stopped process has posted
//! must still be filled when it goes on. A sender that exits first hands these messages over.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU8;

use softverbs_os::mapping::as_atomic;
use softverbs_proto::responder::Request;
use softverbs_proto::work::Status;

/// Further messages are dropped.
const MOST_BYTES: usize = 64 << 20;

type Piece = (Request, Vec<u8>);

#[derive(Default)]
pub struct Overflow {
    pieces: VecDeque<Piece>,
    bytes: usize,
}

impl Overflow {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// Keeps a piece with the payload that `fill` writes. `None` if there is no room for it.
    #[cold]
    pub fn push(
        &mut self,
        request: &Request,
        fill: impl FnOnce(&[AtomicU8]) -> Result<(), Status>,
    ) -> Option<Result<(), Status>> {
        let (len, mut payload) = (request.len as usize, Vec::new());
        let bytes = Some(self.bytes + size_of::<Piece>() + len).filter(|&sum| sum <= MOST_BYTES)?;
        self.pieces.try_reserve(1).and(payload.try_reserve_exact(len)).ok()?;
        payload.resize(len, 0);
        Some(fill(as_atomic(&mut payload)).map(|()| {
            self.pieces.push_back((*request, payload));
            self.bytes = bytes;
        }))
    }

    /// Removes pieces, oldest first, for as long as `send` takes them.
    pub fn drain(&mut self, mut send: impl FnMut(&Request, &[u8]) -> bool) {
        while let Some((_, payload)) = self.pieces.pop_front_if(|(request, it)| send(request, it)) {
            self.bytes -= size_of::<Piece>() + payload.len();
        }
    }
}
