//! Several narrow fields in one word, so that one atomic access moves them all.

/// Packs values, given with their widths, from the low bits up.
#[inline]
pub(crate) fn pack<const N: usize>(values: [u32; N], widths: [u32; N]) -> u64 {
    let fields = values.into_iter().zip(widths).rev();
    fields.fold(0, |word, (value, width)| word << width | u64::from(value) & mask(width))
}

#[inline]
pub(crate) fn unpack<const N: usize>(mut word: u64, widths: [u32; N]) -> [u32; N] {
    widths.map(|width| {
        let value = word & mask(width);
        word >>= width;
        value as u32
    })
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
