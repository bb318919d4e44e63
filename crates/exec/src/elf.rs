//! The few things that are read from a program's file before it is started.

use std::ffi::CStr;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use libc::{EI_CLASS, EI_DATA, ELFCLASS64, ELFDATA2LSB, EM_AARCH64, EM_X86_64, PT_INTERP};

/// An ELF file of any architecture.
pub struct Elf<'a> {
    file: BorrowedFd<'a>,
    header: [u8; 64],
}

/// Where a field is in its structure and how long it is: in a 32-bit file, and in a 64-bit one.
type Field = [(usize, usize); 2];

const E_MACHINE: Field = [(18, 2), (18, 2)];
const E_PHOFF: Field = [(28, 4), (32, 8)];
const E_SHOFF: Field = [(32, 4), (40, 8)];
const E_PHENTSIZE: Field = [(42, 2), (54, 2)];
const E_PHNUM: Field = [(44, 2), (56, 2)];
const E_SHENTSIZE: Field = [(46, 2), (58, 2)];
const E_SHNUM: Field = [(48, 2), (60, 2)];
const E_SHSTRNDX: Field = [(50, 2), (62, 2)];
const P_TYPE: Field = [(0, 4), (0, 4)];
const P_OFFSET: Field = [(4, 4), (8, 8)];
const SH_NAME: Field = [(0, 4), (0, 4)];
const SH_OFFSET: Field = [(16, 4), (24, 8)];
const SH_SIZE: Field = [(20, 4), (32, 8)];

/// The bytes at an offset, and zeroes for those that the file lacks.
pub fn read<const LEN: usize>(file: BorrowedFd, offset: u64) -> [u8; LEN] {
    let mut bytes = [0; LEN];
    let _ = rustix::io::pread(file, &mut bytes[..], offset);
    bytes
}

impl<'a> Elf<'a> {
    pub fn new(file: BorrowedFd<'a>) -> Option<Self> {
        let header = read(file, 0);
        header.starts_with(b"\x7fELF").then_some(Self { file, header })
    }

    /// Whether it is of the architecture of our libraries.
    pub fn is_native(&self) -> bool {
        let machine = if cfg!(target_arch = "aarch64") { EM_AARCH64 } else { EM_X86_64 };
        (self.header[EI_CLASS], self.header[EI_DATA]) == (ELFCLASS64, ELFDATA2LSB)
            && self.field(&self.header, E_MACHINE) == machine.into()
    }

    /// The start of the path of its dynamic loader. A static program has none.
    pub fn loader(&self) -> Option<[u8; 256]> {
        let count = self.field(&self.header, E_PHNUM);
        let mut segments = (0..count).map(|index| self.entry(E_PHOFF, E_PHENTSIZE, index));
        let segment = segments.find(|it| self.field(it, P_TYPE) == PT_INTERP.into())?;
        Some(read(self.file, self.field(&segment, P_OFFSET)))
    }

    /// The part of the file that has the program's constant strings, if the file says which that is.
    pub fn constants(&self) -> Option<Range<u64>> {
        let section = |index| self.entry(E_SHOFF, E_SHENTSIZE, index);
        let names = self.field(&section(self.field(&self.header, E_SHSTRNDX)), SH_OFFSET);
        let constants = (0..self.field(&self.header, E_SHNUM)).map(section).find(|section| {
            let name: [u8; 8] = read(self.file, names.wrapping_add(self.field(section, SH_NAME)));
            CStr::from_bytes_until_nul(&name) == Ok(c".rodata")
        })?;
        let start = self.field(&constants, SH_OFFSET);
        Some(start..start.saturating_add(self.field(&constants, SH_SIZE)))
    }

    fn entry(&self, table: Field, size: Field, index: u64) -> [u8; 64] {
        let [table, size] = [table, size].map(|field| self.field(&self.header, field));
        read(self.file, table.wrapping_add(index * size))
    }

    fn field(&self, structure: &[u8; 64], field: Field) -> u64 {
        let (offset, len) = field[usize::from(self.header[EI_CLASS] == ELFCLASS64)];
        let bytes = structure[offset..offset + len].iter();
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        match self.header[EI_DATA] {
            ELFDATA2LSB => bytes.rev().fold(0, append),
            _ => bytes.fold(0, append),
        }
    }
}
