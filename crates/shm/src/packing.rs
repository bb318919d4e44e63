//! Several narrow fields in one word, so that one atomic access moves them all.

// Indexed loops, since the compiler unrolls these and folds the widths, and not array iterators.

/// Packs values, given with their widths, from the low bits up.
#[inline(always)]
pub(crate) const fn pack<const N: usize>(values: [u32; N], widths: [u32; N]) -> u64 {
    let (mut word, mut at) = (0, N);
    while at > 0 {
        at -= 1;
        word = word << widths[at] | values[at] as u64 & mask(widths[at]);
    }
    word
}

#[inline(always)]
pub(crate) fn unpack<const N: usize>(mut word: u64, widths: [u32; N]) -> [u32; N] {
    let mut values = [0; N];
    for at in 0..N {
        values[at] = (word & mask(widths[at])) as u32;
        word >>= widths[at];
    }
    values
}

const fn mask(width: u32) -> u64 {
    (1 << width) - 1
}

pub(crate) const HALVES: [u32; 2] = [32, 32];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_spill_into_its_neighbour() {
        let widths = [4, 28, 32];
        assert_eq!(unpack(pack([0x1f, 0, u32::MAX], widths), widths), [0xf, 0, u32::MAX]);
    }
}
