//! Unreliable messages that wait in the sender's memory, because their link is full and stands still.
//!
//! A UD or UC send never waits for its receiver, and the receives that a stopped process has posted
//! must still be filled when it goes on. A sender that exits first hands these messages over.

use std::collections::VecDeque;

use softverbs_proto::responder::Request;

/// Further messages are dropped.
const MOST_BYTES: usize = 64 << 20;

type Fragment = (Request, Vec<u8>);

#[derive(Default)]
pub struct Overflow {
    fragments: VecDeque<Fragment>,
    bytes: usize,
}

impl Overflow {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.fragments.is_empty()
    }

    /// Makes room for one more fragment, and returns a buffer for its payload. `None` if it is full.
    pub fn reserve(&mut self, len: usize) -> Option<Vec<u8>> {
        let mut payload = Vec::new();
        (self.bytes + size_of::<Fragment>() + len <= MOST_BYTES).then_some(())?;
        self.fragments.try_reserve(1).and(payload.try_reserve_exact(len)).ok()?;
        payload.resize(len, 0);
        Some(payload)
    }

    #[cold]
    pub fn push(&mut self, request: Request, payload: Vec<u8>) {
        self.bytes += size_of::<Fragment>() + payload.len();
        self.fragments.push_back((request, payload));
    }

    /// Removes fragments, oldest first, for as long as `send` takes them.
    pub fn drain(&mut self, mut send: impl FnMut(&Request, &[u8]) -> bool) {
        while let Some((_, payload)) =
            self.fragments.pop_front_if(|(request, it)| send(request, it))
        {
            self.bytes -= size_of::<Fragment>() + payload.len();
        }
    }
}
