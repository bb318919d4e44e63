//! Big-endian fields at any bit offset, as the specification's tables give them.

use softverbs_proto::ids::{Gid, Lid, Psn, Qpn};

pub trait Field: Sized {
    const ZERO: Self;

    /// `at` and `width` count bits.
    fn read(bytes: &[u8], at: usize, width: usize) -> Self;

    /// The field's bits must be zero beforehand. A value is cut to the width.
    fn write(&self, bytes: &mut [u8], at: usize, width: usize);
}

#[inline(always)]
fn read_bits(bytes: &[u8], at: usize, width: usize) -> u64 {
    let end = (at + width).div_ceil(8);
    let word = bytes[at / 8..end].iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    word >> (8 * end - at - width) & u64::MAX >> (64 - width)
}

#[inline(always)]
fn write_bits(bytes: &mut [u8], at: usize, width: usize, value: u64) {
    let end = (at + width).div_ceil(8);
    let word = (value & u64::MAX >> (64 - width)) << (8 * end - at - width);
    for (byte, bits) in bytes[at / 8..end].iter_mut().rev().zip(word.to_le_bytes()) {
        *byte |= bits;
    }
}

macro_rules! numbers {
    ($($type:ty: $from_bits:expr, $to_bits:expr, $zero:expr;)+) => {$(
        impl Field for $type {
            const ZERO: Self = $zero;

            #[inline(always)]
            fn read(bytes: &[u8], at: usize, width: usize) -> Self {
                $from_bits(read_bits(bytes, at, width))
            }

            #[inline(always)]
            fn write(&self, bytes: &mut [u8], at: usize, width: usize) {
                write_bits(bytes, at, width, $to_bits(*self).into());
            }
        }
    )+};
}

numbers! {
    bool: |bits| bits != 0, u8::from, false;
    u8: |bits| bits as u8, u64::from, 0;
    u16: |bits| bits as u16, u64::from, 0;
    u32: |bits| bits as u32, u64::from, 0;
    u64: u64::from, u64::from, 0;
    Lid: |bits| Lid(bits as u16), |Lid(lid)| lid, Lid(0);
    Qpn: |bits| Qpn::new(bits as u32), Qpn::get, Qpn::new(0);
    Psn: |bits| Psn::new(bits as u32), Psn::get, Psn::new(0);
}

impl<const N: usize> Field for [u8; N] {
    const ZERO: Self = [0; N];

    #[inline(always)]
    fn read(bytes: &[u8], at: usize, _width: usize) -> Self {
        std::array::from_fn(|index| bytes[at / 8 + index])
    }

    #[inline(always)]
    fn write(&self, bytes: &mut [u8], at: usize, _width: usize) {
        bytes[at / 8..][..N].copy_from_slice(self);
    }
}

impl Field for Gid {
    const ZERO: Self = Self([0; 16]);

    #[inline(always)]
    fn read(bytes: &[u8], at: usize, width: usize) -> Self {
        Self(Field::read(bytes, at, width))
    }

    #[inline(always)]
    fn write(&self, bytes: &mut [u8], at: usize, width: usize) {
        self.0.write(bytes, at, width);
    }
}

/// Declares structures by their fields' places: `name: Type = (byte, bit, width in bits)`.
#[macro_export]
macro_rules! layouts {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident {
            $($(#[$doc:meta])* $field:ident: $type:ty = ($byte:expr, $bit:expr, $width:expr),)+
        }
    )+) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis struct $name {
            $($(#[$doc])* pub $field: $type,)+
        }

        impl Default for $name {
            fn default() -> Self {
                $crate::layout::Field::ZERO
            }
        }

        impl $crate::layout::Field for $name {
            const ZERO: Self = Self { $($field: $crate::layout::Field::ZERO,)+ };

            #[inline(always)]
            fn read(bytes: &[u8], at: usize, _width: usize) -> Self {
                let bytes = &bytes[at / 8..];
                Self { $($field: $crate::layout::Field::read(&bytes[$byte..], $bit, $width),)+ }
            }

            #[inline(always)]
            fn write(&self, bytes: &mut [u8], at: usize, _width: usize) {
                $($crate::layout::Field::write(
                    &self.$field, &mut bytes[at / 8 + $byte..], $bit, $width
                );)+
            }
        }
    )+};
}

pub use layouts;
