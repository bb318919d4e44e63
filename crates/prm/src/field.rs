//! Fields as the PRM gives them: by their first bit, counted from the most significant of byte 0.

#[derive(Clone, Copy, Debug)]
pub struct Field {
    bit: usize,
    width: usize,
}

/// A field lies within eight bytes.
pub const fn field(bit: usize, width: usize) -> Field {
    assert!(width > 0 && bit % 8 + width <= 64);
    Field { bit, width }
}

/// The part of `bytes` from this bit on, where a nested structure starts.
pub fn nested(bytes: &[u8], bit: usize) -> &[u8] {
    bytes.get(bit / 8..).unwrap_or_default()
}

pub fn nested_mut(bytes: &mut [u8], bit: usize) -> &mut [u8] {
    bytes.get_mut(bit / 8..).unwrap_or_default()
}

impl Field {
    /// The bytes that it touches, how far it is from their end, and its mask there.
    #[inline]
    fn place(self) -> (std::ops::Range<usize>, usize, u64) {
        let end = self.bit + self.width;
        let shift = end.next_multiple_of(8) - end;
        (self.bit / 8..end.div_ceil(8), shift, u64::MAX >> (64 - self.width) << shift)
    }

    /// Zero if the bytes end before it does.
    #[inline]
    pub fn get64(self, bytes: &[u8]) -> u64 {
        let (range, shift, mask) = self.place();
        (bytes.get(range).map_or(0, big_endian) & mask) >> shift
    }

    #[inline]
    pub fn get(self, bytes: &[u8]) -> u32 {
        self.get64(bytes) as u32
    }

    #[inline]
    pub fn is_set(self, bytes: &[u8]) -> bool {
        self.get64(bytes) != 0
    }

    /// Cuts the value to the field's width. Does nothing if the bytes end before the field does.
    #[inline]
    pub fn set(self, bytes: &mut [u8], value: impl Into<u64>) {
        let (range, shift, mask) = self.place();
        if let Some(bytes) = bytes.get_mut(range) {
            let word = big_endian(bytes) & !mask | value.into() << shift & mask;
            bytes.copy_from_slice(&word.to_be_bytes()[8 - bytes.len()..]);
        }
    }
}

#[inline]
fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_leaves_its_neighbours_alone() {
        let mut bytes = [0xff; 4];
        field(6, 12).set(&mut bytes, 0x1801u32);
        assert_eq!(bytes, [0xfe, 0x00, 0x7f, 0xff]);
        assert_eq!(field(6, 12).get(&bytes), 0x801);
        assert_eq!(field(24, 16).get(&bytes), 0);
    }
}
