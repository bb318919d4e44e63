//! How a copy is divided so that it tears no aligned word of the program's memory.

use std::ops::Range;

pub const WORD: usize = 8;

/// The parts of `len` bytes at `address`. Each is a run of aligned words, or an aligned unit of 1, 2
/// or 4 bytes.
pub fn runs(address: u64, len: usize) -> impl Iterator<Item = Range<usize>> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (start, left) = (done, len - done);
        let unit = 1 << left.checked_ilog2()?.min(alignment(address.wrapping_add(start as u64)));
        done += if unit == WORD { left / WORD * WORD } else { unit };
        Some(start..done)
    })
}

#[inline(always)]
pub fn is_whole_words(address: u64, len: usize) -> bool {
    (address | len as u64).is_multiple_of(WORD as u64)
}

/// The size of the largest aligned unit, up to a word, that ends `len` bytes at `address`.
#[inline(always)]
pub fn last_unit(address: u64, len: usize) -> usize {
    if len > 0 && is_whole_words(address, len) {
        return WORD;
    }
    let end = address.wrapping_add(len as u64);
    len.checked_ilog2().map_or(0, |most| 1 << most.min(alignment(end)))
}

/// The base-2 logarithm of the largest unit that may start at `address`.
#[inline(always)]
fn alignment(address: u64) -> u32 {
    (address | WORD as u64).trailing_zeros()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_ends_inside_an_aligned_unit_of_the_range() {
        for (address, len) in (0..16).flat_map(|address| (0..40).map(move |len| (address, len))) {
            let ends: Vec<_> = runs(address as u64, len).map(|run| run.end).collect();
            assert_eq!(ends.last().copied().unwrap_or(0), len);
            for cut in ends.into_iter().chain([len - last_unit(address as u64, len)]) {
                for size in [2, 4, 8] {
                    let start = (address + cut) / size * size;
                    let is_inside = start >= address && start + size <= address + len;
                    assert!(!is_inside || start == address + cut, "{len} at {address}: {cut}");
                }
            }
        }
    }
}
