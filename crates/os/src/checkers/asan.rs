//! AddressSanitizer's interface. It keeps a shadow byte for each granule of 8 bytes.

use std::ops::Range;

use crate::weak::weak;

weak! {
    POISON = "__asan_poison_memory_region": unsafe extern "C" fn(u64, u64);
    UNPOISON = "__asan_unpoison_memory_region": unsafe extern "C" fn(u64, u64);
    FIRST_POISONED = "__asan_region_is_poisoned": unsafe extern "C" fn(u64, u64) -> u64;
    SHADOW_MAPPING = "__asan_get_shadow_mapping": unsafe extern "C" fn(&mut u64, &mut u64);
    REPORT_LOAD = "__asan_report_load_n": unsafe extern "C" fn(u64, u64);
    REPORT_STORE = "__asan_report_store_n": unsafe extern "C" fn(u64, u64);
}

const GRANULE: u64 = 8;
/// The shadow of a granule that was poisoned through the interface, and not by the allocator.
const USER_POISONED: u8 = 0xf7;

pub fn is_present() -> bool {
    FIRST_POISONED.is_some()
}

fn first_poisoned(bytes: Range<u64>) -> Option<u64> {
    let find = FIRST_POISONED.filter(|_| !bytes.is_empty())?;
    // SAFETY: it reads only shadow memory, and checks the addresses first.
    Some(unsafe { find(bytes.start, bytes.end - bytes.start) }).filter(|&address| address != 0)
}

/// The address is one that the program has, or has had, memory at.
fn is_marked(address: u64) -> bool {
    let (mut scale, mut offset) = (0, 0);
    // SAFETY: every such address has a shadow byte, at the place that the mapping gives.
    SHADOW_MAPPING.is_some_and(|mapping| unsafe {
        mapping(&mut scale, &mut offset);
        (((address >> scale) + offset) as *const u8).read_volatile() == USER_POISONED
    })
}

/// A granule that the range shares with the bytes before it is left alone.
fn markable(bytes: &Range<u64>) -> Range<u64> {
    bytes.start.next_multiple_of(GRANULE).min(bytes.end)..bytes.end
}

/// Returns whether it has marked any of the bytes.
pub fn mark(bytes: &Range<u64>) -> bool {
    let Range { start, end } = markable(bytes);
    let is_allocated = start < end && first_poisoned(bytes.clone()).is_none();
    // SAFETY: the bytes are allocated, and only their shadow changes.
    POISON.filter(|_| is_allocated).map(|poison| unsafe { poison(start, end - start) }).is_some()
}

/// Bytes that the program has freed meanwhile stay poisoned.
pub fn unmark(bytes: &Range<u64>) {
    let Range { start, end } = markable(bytes);
    // SAFETY: only their shadow changes, back to what it was.
    UNPOISON
        .filter(|_| is_marked(start))
        .inspect(|unpoison| unsafe { unpoison(start, end - start) });
}

pub fn first_unallocated(bytes: &Range<u64>) -> Option<u64> {
    let mut address = first_poisoned(bytes.clone())?;
    while is_marked(address) {
        address = (address + 1).next_multiple_of(GRANULE);
        if address >= bytes.end || !is_marked(address) {
            address = first_poisoned(address..bytes.end)?;
        }
    }
    Some(address)
}

/// Reports an access as if the program had made it.
pub fn report(address: u64, len: u64, writes: bool) {
    // SAFETY: it only describes the address.
    if writes { REPORT_STORE } else { REPORT_LOAD }
        .inspect(|report| unsafe { report(address, len) });
}
