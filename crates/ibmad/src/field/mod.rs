//! Every field that `enum MAD_FIELDS` names: its place, its label and its text format.

use crate::format::Format;

/// Declares groups of fields with consecutive numbers, from the one given. A row holds a label, an
/// offset and a width in bits, and a format. `"Label"[n]` is n adjacent fields, `Label0` and up.
macro_rules! groups {
    ($($(#[$meta:meta])* $group:ident = $first:literal {
        $($label:literal $([$count:literal])?: $offset:literal, $bits:literal, $format:ident;)+
    })+) => {
        use super::{Field, Format, Group};

        $($(#[$meta])* pub const $group: Group = Group {
            first: $first,
            rows: &[$((Field::new($label, $offset, $bits, Format::$format), 0 $(+ $count)?)),+],
        };)+

        pub(super) const ALL: &[Group] = &[$($group),+];
    };
}

pub mod congestion;
pub mod headers;
pub mod performance;
pub mod records;
pub mod subnet;

/// `IB_FIELD_LAST_`.
pub const COUNT: usize = 670;
const LABEL_BYTES: usize = 32;

static TABLE: [Option<Field>; COUNT] =
    table(&[congestion::ALL, headers::ALL, performance::ALL, records::ALL, subnet::ALL]);

/// A big-endian number or a run of bytes. Its methods need a buffer of [`Field::end`] bytes.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// Ends with a zero byte.
    label: [u8; LABEL_BYTES],
    offset: u16,
    bits: u16,
    pub format: Format,
}

#[derive(Clone, Copy)]
pub struct Group {
    first: usize,
    /// A field, and the length of the series that it starts, if any.
    rows: &'static [(Field, u16)],
}

impl Field {
    const fn new(label: &str, offset: u16, bits: u16, format: Format) -> Self {
        let mut field = Self { label: [0; LABEL_BYTES], offset, bits, format };
        field.label.split_at_mut(label.len()).0.copy_from_slice(label.as_bytes());
        field
    }

    /// The field that stands `index` places after this one in a series.
    const fn nth(mut self, index: u16) -> Self {
        let mut end = self.label().len();
        if index >= 10 {
            self.label[end] = b'0' + (index / 10) as u8;
            end += 1;
        }
        self.label[end] = b'0' + (index % 10) as u8;
        self.offset += index * self.bits;
        self
    }

    /// The numbers that only mark the end of a group have no field.
    #[inline]
    pub fn numbered(number: usize) -> Option<&'static Self> {
        TABLE.get(number)?.as_ref()
    }

    pub const fn c_label(&self) -> &std::ffi::CStr {
        match std::ffi::CStr::from_bytes_until_nul(&self.label) {
            Ok(label) => label,
            Err(_) => c"",
        }
    }

    pub const fn label(&self) -> &[u8] {
        self.c_label().to_bytes()
    }

    /// The bytes that its value fills.
    pub const fn size(&self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    /// The length of the shortest buffer that holds it.
    pub const fn end(&self) -> usize {
        (self.offset + self.bits).div_ceil(8) as usize
    }

    /// The size of the C value that stands for it: `uint32_t`, `uint64_t` or an array.
    pub const fn value_size(&self) -> usize {
        if self.bits <= 32 { 4 } else { self.size() }
    }

    pub fn bytes<'a>(&self, buffer: &'a [u8]) -> &'a [u8] {
        &buffer[usize::from(self.offset / 8)..self.end()]
    }

    pub fn bytes_mut<'a>(&self, buffer: &'a mut [u8]) -> &'a mut [u8] {
        &mut buffer[usize::from(self.offset / 8)..self.end()]
    }

    /// The bits of a number among [`Field::bytes`], and how many of those follow it.
    fn mask(&self) -> (u64, u16) {
        let shift = (self.offset + self.bits).wrapping_neg() % 8;
        ((u64::MAX >> 64u16.saturating_sub(self.bits)) << shift, shift)
    }

    /// Of an array, the first eight bytes.
    #[inline]
    pub fn get64(&self, buffer: &[u8]) -> u64 {
        let (mask, shift) = self.mask();
        (big_endian(self.bytes(buffer)) & mask) >> shift
    }

    /// Of a wider field, the first 32 bits.
    #[inline]
    pub fn get(&self, buffer: &[u8]) -> u32 {
        (self.get64(buffer) >> (self.bits.min(64).saturating_sub(32))) as u32
    }

    /// Drops the bits of `value` that do not fit.
    #[inline]
    pub fn set(&self, buffer: &mut [u8], value: impl Into<u64>) {
        let (mask, shift) = self.mask();
        let bytes = self.bytes_mut(buffer);
        let word = big_endian(bytes) & !mask | value.into() << shift & mask;
        let length = bytes.len().min(8);
        bytes[..length].copy_from_slice(&word.to_be_bytes()[8 - length..]);
    }

    /// Stores its C value in `value`, which has [`Field::value_size`] bytes.
    pub fn decode(&self, buffer: &[u8], value: &mut [u8]) {
        match self.bits {
            ..=32 => value.copy_from_slice(&self.get(buffer).to_ne_bytes()),
            64 => value.copy_from_slice(&self.get64(buffer).to_ne_bytes()),
            _ => value.copy_from_slice(self.bytes(buffer)),
        }
    }

    pub fn encode(&self, buffer: &mut [u8], value: &[u8]) {
        match self.bits {
            ..=32 | 64 => self.set(buffer, crate::format::native(value)),
            _ => self.bytes_mut(buffer).copy_from_slice(value),
        }
    }

    /// The text of its C value.
    pub fn text(&self, value: &[u8]) -> Vec<u8> {
        self.format.text(value, self.size())
    }

    /// `Label:......value`, with the values of all fields in one column.
    pub fn line(&self, label: &[u8], value: &[u8]) -> Vec<u8> {
        let mut line = [label, b":"].concat();
        line.resize(line.len().max(LABEL_BYTES + 1), b'.');
        line.extend(self.text(value));
        line
    }

    /// Its line, for the attribute in `buffer`.
    pub fn line_in(&self, buffer: &[u8]) -> Vec<u8> {
        let mut value = vec![0; self.value_size()];
        self.decode(buffer, &mut value);
        self.line(self.label(), &value)
    }
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).fold(0, |word, &byte| word << 8 | u64::from(byte))
}

impl Group {
    /// For constants, where a wrong label stops the build.
    pub const fn field(&self, label: &str) -> Field {
        let mut index = 0;
        while !self.rows[index].0.label().eq_ignore_ascii_case(label.as_bytes()) {
            index += 1;
        }
        self.rows[index].0
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field> + Clone + use<> {
        let count: u16 = self.rows.iter().map(|&(_, count)| count.max(1)).sum();
        (self.first..self.first + usize::from(count)).filter_map(Field::numbered)
    }
}

const fn table(mut classes: &[&[Group]]) -> [Option<Field>; COUNT] {
    let mut table = [None; COUNT];
    while let [class, other_classes @ ..] = classes {
        let mut groups = *class;
        while let [group, other_groups @ ..] = groups {
            let (mut number, mut rows) = (group.first, group.rows);
            while let [(field, count), other_rows @ ..] = rows {
                let mut index = 0;
                while index == 0 || index < *count {
                    assert!(table[number].is_none(), "two groups overlap");
                    table[number] = Some(if *count == 0 { *field } else { field.nth(index) });
                    (number, index) = (number + 1, index + 1);
                }
                rows = other_rows;
            }
            groups = other_groups;
        }
        classes = other_classes;
    }
    table
}
