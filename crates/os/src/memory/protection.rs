//! What another process's mappings allow. A copy through its memory file ignores that.

use std::ops::Range;

/// Whether process `pid` may itself read all of `range`, or write it; `None` if that cannot be seen.
pub fn permits(pid: u32, range: Range<u64>, write: bool) -> Option<bool> {
    // One that has ended has no mappings at all.
    let maps = std::fs::read(format!("/proc/{pid}/maps")).ok().filter(|maps| !maps.is_empty())?;
    let mut next = range.start;
    for line in String::from_utf8_lossy(&maps).lines() {
        let (span, rights) = line.split_once(' ')?;
        let (start, end) = span.split_once('-')?;
        let [start, end] = [start, end].map(|text| u64::from_str_radix(text, 16).ok());
        if (start?..end?).contains(&next) && rights.starts_with(if write { "rw" } else { "r" }) {
            next = end?;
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
