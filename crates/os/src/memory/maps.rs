//! A process's mappings, as `/proc` lists them. Reading them does not allocate.

use std::ops::Range;

use rustix::mm::MprotectFlags;

use crate::task::ProcFile;

#[derive(Clone, Debug)]
pub struct Vma {
    pub range: Range<u64>,
    pub protection: MprotectFlags,
    pub is_shared: bool,
    /// Where it starts in its file.
    pub offset: u64,
    pub inode: u64,
}

impl Vma {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|byte| b" \n".contains(byte)).map(str::from_utf8);
        let mut field = || fields.next()?.ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), rights) = (field()?.split_once('-')?, field()?);
        let (offset, _device, inode) = (hex(field()?)?, field()?, field()?.parse().ok()?);
        let flags = [MprotectFlags::READ, MprotectFlags::WRITE, MprotectFlags::EXEC];
        let granted = flags.into_iter().zip(rights.bytes()).filter(|&(_, letter)| letter != b'-');
        let (protection, is_shared) =
            (granted.map(|(flag, _)| flag).collect(), rights.ends_with('s'));
        Some(Self { range: hex(start)?..hex(end)?, protection, is_shared, offset, inode })
    }
}

/// The mappings in the order of their addresses.
pub struct Maps {
    file: ProcFile,
    buffer: [u8; 1024],
    unread: Range<usize>,
}

impl Maps {
    /// `process` is an entry of `/proc`.
    pub fn of(process: impl std::fmt::Display) -> Option<Self> {
        let file = ProcFile::open(format_args!("{process}/maps")).ok()?;
        Some(Self { file, buffer: [0; _], unread: 0..0 })
    }

    /// This process's, or none if `/proc` is not mounted.
    pub fn own() -> impl Iterator<Item = Vma> {
        Self::of("thread-self").into_iter().flatten()
    }

    fn next_byte(&mut self) -> Option<u8> {
        if self.unread.is_empty() {
            self.unread = 0..self.file.read(&mut self.buffer).ok()?;
        }
        self.unread.next().map(|at| self.buffer[at])
    }
}

impl Iterator for Maps {
    type Item = Vma;

    fn next(&mut self) -> Option<Vma> {
        // Only the file's name, which is of no interest, may not fit.
        let (mut line, mut len) = ([0; 96], 0);
        while let byte = self.next_byte()?
            && byte != b'\n'
        {
            if let Some(place) = line.get_mut(len) {
                (*place, len) = (byte, len + 1);
            }
        }
        Vma::parse(&line[..len])
    }
}

/// Whether process `pid` may itself read all of `range`, or write it; `None` if that cannot be seen.
pub fn permits(pid: u32, range: Range<u64>, write: bool) -> Option<bool> {
    let mut maps = Maps::of(pid)?.peekable();
    // One that has ended has no mappings at all.
    maps.peek()?;
    let needed =
        MprotectFlags::READ | if write { MprotectFlags::WRITE } else { MprotectFlags::empty() };
    let mut next = range.start;
    for vma in maps.take_while(|vma| vma.range.start < range.end) {
        if vma.range.contains(&next) && vma.protection.contains(needed) {
            next = vma.range.end;
        }
    }
    Some(next >= range.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constant_can_only_be_read_and_the_first_page_not_even_that() {
        let (constant, variable) = (b"constant", Box::new([0u8; 8]));
        let rights =
            |at: u64| [false, true].map(|write| permits(std::process::id(), at..at + 8, write));
        assert_eq!(rights(variable.as_ptr() as u64), [Some(true), Some(true)]);
        assert_eq!(rights(constant.as_ptr() as u64), [Some(true), Some(false)]);
        assert_eq!(rights(8), [Some(false), Some(false)]);
    }
}
