//! The memory of a link: one direction, from one lane of one process to another process.

use std::sync::atomic::AtomicU8;

use softverbs_proto::address::Mtu;
use softverbs_proto::responder::Request;
use softverbs_proto::work::ATOMIC_LEN;
use softverbs_shm::ring::{Ring, SLOT_PAYLOAD, Slot};

pub const SLOTS: usize = 512;
/// Two cores copy fastest through a ring that has left their own caches but not the shared one.
pub const DATA: usize = 1 << 20;
/// Messages are cut into fragments, so that one process copies in while the other copies out.
pub const FRAGMENT: u32 = 32 << 10;
const _: () = assert!(DATA <= softverbs_shm::ring::MAX_DATA);
const _: () = assert!(FRAGMENT.is_multiple_of(Mtu::MAX.bytes()));

softverbs_os::shareable! {
    pub struct Link {
        pub ring: Ring<SLOTS>,
        pub data: [AtomicU8; DATA],
    }
}

/// An atomic carries its two operands, and returns its result in place of the first.
#[inline(always)]
pub fn payload_len(request: &Request) -> usize {
    (if request.opcode.is_atomic() { 2 * ATOMIC_LEN } else { request.len }) as usize
}

impl Link {
    /// Where the `len` bytes of `slot` are, given its offset in the data area.
    #[inline]
    pub fn payload<'a>(
        &'a self,
        slot: &'a Slot,
        offset: usize,
        len: usize,
    ) -> Option<&'a [AtomicU8]> {
        if len <= SLOT_PAYLOAD {
            Some(&slot.payload[..len])
        } else {
            self.data.get(offset..offset + len)
        }
    }
}
