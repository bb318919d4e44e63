//! Places in a send queue, and how a work request is cut into fragments.

use softverbs_proto::ids::Psn;

use super::host::Work;

/// A point in the send queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    pub place: usize,
    pub offset: u32,
    pub psn: Psn,
}

/// The length of the fragment of `work` that starts at `offset`. Fragments end at multiples of `most`,
/// so a read that is repeated from its middle asks for no PSN that the first one did not.
#[inline(always)]
pub fn cut(work: Work, offset: u32, most: u32) -> u32 {
    (work.len - offset).min(most - (offset & (most - 1)))
}
