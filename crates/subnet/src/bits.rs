//! Big-endian fields, at the same places in a MAD's bytes and in the subnet's words.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use softverbs_wire::layout::Field;

#[derive(Clone, Copy, Debug)]
pub struct Bits {
    at: usize,
    width: usize,
}

/// As the specification's tables give a field. Bit 0 is the byte's highest.
pub const fn bits(byte: usize, bit: usize, width: usize) -> Bits {
    Bits { at: 8 * byte + bit, width }
}

impl Bits {
    #[inline(always)]
    const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.width)
    }

    #[inline(always)]
    pub fn get(self, bytes: &[u8]) -> u64 {
        Field::read(bytes, self.at, self.width)
    }

    /// Cuts the value to the field's width.
    #[inline(always)]
    pub fn set(self, bytes: &mut [u8], value: impl Into<u64>) {
        let end = (self.at + self.width).div_ceil(8);
        let shift = 8 * end - self.at - self.width;
        let flips = ((self.get(bytes) ^ value.into()) & self.mask()) << shift;
        for (byte, flips) in bytes[self.at / 8..end].iter_mut().rev().zip(flips.to_le_bytes()) {
            *byte ^= flips;
        }
    }

    /// The field's value in the word that holds it. Fields that are stored never span two.
    #[inline(always)]
    pub const fn of(self, word: u64) -> u64 {
        word >> (64 - self.at % 64 - self.width) & self.mask()
    }

    #[inline(always)]
    pub const fn with(self, word: u64, value: u64) -> u64 {
        word ^ ((self.of(word) ^ value) & self.mask()) << (64 - self.at % 64 - self.width)
    }

    #[inline(always)]
    pub fn load(self, words: &[AtomicU64]) -> u64 {
        self.of(words[self.at / 64].load(Relaxed))
    }

    #[inline(always)]
    pub fn is_set(self, words: &[AtomicU64]) -> bool {
        self.load(words) != 0
    }

    /// Says whether that changed the field.
    #[inline]
    pub fn store(self, words: &[AtomicU64], value: impl Into<u64>) -> bool {
        let value = value.into();
        self.update(words, |_| value)
    }

    #[inline]
    pub fn update(self, words: &[AtomicU64], change: impl Fn(u64) -> u64) -> bool {
        let change = |old| Some(self.with(old, change(self.of(old)))).filter(|&new| new != old);
        words[self.at / 64].fetch_update(Relaxed, Relaxed, change).is_ok()
    }

    /// Stops at the largest value.
    pub fn add(self, words: &[AtomicU64], amount: u64) {
        self.update(words, |count| count.saturating_add(amount).min(self.mask()));
    }

    pub fn set_saturating(self, bytes: &mut [u8], value: u64) {
        self.set(bytes, value.min(self.mask()));
    }
}

/// Copies as many whole words as both hold, with the bits of `flip` inverted. Tables are stored
/// flipped by their default, so that fresh memory need not be written.
pub fn load_bytes(bytes: &mut [u8], words: &[AtomicU64], flip: u64) {
    for (bytes, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
        *bytes = (word.load(Relaxed) ^ flip).to_be_bytes();
    }
}

/// The reverse of [`load_bytes`]. Says whether it changed anything.
pub fn store_bytes(words: &[AtomicU64], bytes: &[u8], flip: u64) -> bool {
    let mut changed = false;
    for (word, &bytes) in words.iter().zip(bytes.as_chunks().0) {
        let value = u64::from_be_bytes(bytes) ^ flip;
        if word.load(Relaxed) != value {
            word.store(value, Relaxed);
            changed = true;
        }
    }
    changed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_at_the_same_place_in_bytes_and_in_words() {
        let (field, words) = (bits(9, 5, 6), [u64::MAX; 2].map(AtomicU64::new));
        let (mut set, mut stored) = ([0xff; 16], [0; 16]);
        field.set(&mut set, 0x4cu8);
        assert!(field.store(&words, 0x4cu8) && !field.store(&words, 0xcu8));
        load_bytes(&mut stored, &words, 0);
        assert_eq!((set, &set[8..12]), (stored, &[0xff, 0xf9, 0x9f, 0xff][..]));
        assert_eq!([field.get(&set), field.load(&words)], [0xc; 2]);
    }
}
