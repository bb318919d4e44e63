//! Marks for Valgrind's memcheck.
//!
//! It has one state for bytes that are off limits, whether they are marked or freed. So each mark
//! has another way to tell that its bytes are still allocated.

use std::cell::Cell;
use std::hint::black_box;
use std::ops::Range;

use crate::memory::memcheck::{ClientRequest, ask};

/// Runs `action` with memcheck's reports on this thread turned off.
pub fn unreported<T>(action: impl FnOnce() -> T) -> T {
    ask(ClientRequest::ChangeErrorDisablement, [1, 0, 0]);
    let result = action();
    ask(ClientRequest::ChangeErrorDisablement, [u64::MAX, 0, 0]);
    result
}

fn first_off_limits(bytes: &Range<u64>) -> Option<u64> {
    let len = bytes.end - bytes.start;
    Some(unreported(|| ask(ClientRequest::CheckAddressable, [bytes.start, len, 0])))
        .filter(|&at| at > 0)
}

fn is_addressable(bytes: &Range<u64>) -> bool {
    first_off_limits(bytes).is_none()
}

/// Memcheck forgives a wide load that ends past its block, so this reads the first such byte alone.
/// Returns whether there was one.
pub fn read_overrun(bytes: &Range<u64>) -> bool {
    const LEAST_PAGE: u64 = 4096;
    let overrun =
        first_off_limits(bytes).filter(|&at| at > bytes.start && !at.is_multiple_of(LEAST_PAGE));
    // SAFETY: the byte before it is allocated and on the same page, and the value has no use.
    overrun.map(|at| black_box(unsafe { (at as *const u8).read_volatile() })).is_some()
}

/// Whether a block of `malloc` starts here. Memcheck has replaced this function, and takes any address.
fn starts_block(address: u64) -> bool {
    // SAFETY: this is called only for bytes beside some that memcheck has said are off limits.
    unreported(|| unsafe { libc::malloc_usable_size(address as _) }) > 0
}

enum Witness {
    /// A byte beside the range, which is of the same block.
    Neighbour(u64),
    /// The range is the whole block that starts here.
    Block(u64),
    None,
}

pub struct Marked {
    witness: Witness,
    /// Gives the range its name in memcheck's reports.
    description: Cell<Option<u64>>,
}

impl Marked {
    /// `None` if the bytes are not all allocated. `is_marked` tells of other marks.
    pub fn new(bytes: &Range<u64>, is_marked: impl Fn(u64) -> bool) -> Option<Self> {
        let (start, len) = (bytes.start, bytes.end - bytes.start);
        is_addressable(bytes).then(|| {
            let mut neighbours = [start.saturating_sub(1), bytes.end].into_iter();
            let witness =
                match neighbours.find(|&at| is_marked(at) || is_addressable(&(at..at + 1))) {
                    Some(neighbour) => Witness::Neighbour(neighbour),
                    None if starts_block(start) => Witness::Block(start),
                    None => Witness::None,
                };
            ask(ClientRequest::MakeNoAccess, [start, len, 0]);
            let name = c"buffer that an RDMA request in flight owns".as_ptr() as u64;
            let block = ask(ClientRequest::CreateBlock, [start, len, name]);
            Self { witness, description: Cell::new(Some(block)) }
        })
    }

    pub fn is_allocated(&self, is_marked: impl Fn(u64) -> bool) -> bool {
        match self.witness {
            Witness::Neighbour(at) => is_marked(at) || is_addressable(&(at..at + 1)),
            Witness::Block(start) => starts_block(start),
            Witness::None => true,
        }
    }

    /// From now on, reports describe the bytes as memcheck knows them.
    pub fn discard_name(&self) {
        self.description.take().map(|block| ask(ClientRequest::Discard, [0, block, 0]));
    }

    /// Bytes that the program has freed meanwhile stay off limits.
    pub fn unmark(self, bytes: &Range<u64>, is_marked: impl Fn(u64) -> bool) {
        self.discard_name();
        if self.is_allocated(is_marked) {
            ask(ClientRequest::MakeDefined, [bytes.start, bytes.end - bytes.start, 0]);
        }
    }
}
