//! A row of words that any process may replace as a whole, and that none ever locks.
//!
//! Each writer has two buffers in the file. It fills one that is not current, and then swaps the head,
//! which names the current one. So a process may stop or die at any point, and holds nobody up.

use rustix::io::Errno;

use super::layout::BLOCKS;
use super::table::{Hold, Table};
use crate::dirs::PrivateDir;
use crate::mapping::{Mapping, SharedFile, page_size};
use crate::sync::{AtomicU64, Ordering, fence};

/// The head has the place of the first buffer.
const BUFFERS: usize = 2 * BLOCKS as usize + 1;

/// A count of replacements in the high half, then the current buffer, and then its length.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Version(u64);

impl Version {
    fn buffer(self) -> usize {
        usize::from((self.0 >> 16) as u16)
    }

    fn len(self) -> usize {
        usize::from(self.0 as u16)
    }

    fn next(self, buffer: usize, len: usize) -> Self {
        Self((self.0 >> 32).wrapping_add(1) << 32 | (buffer as u64) << 16 | len as u64)
    }
}

pub struct Snapshots {
    file: SharedFile,
    mapping: Mapping,
    /// In bytes.
    buffer_size: usize,
    /// The first of our two buffers. The kernel frees its lock on the byte with this number.
    own: usize,
    /// How many bytes of each have their pages.
    reserved: usize,
}

impl Snapshots {
    /// The row has up to `capacity` words. The file is sparse, and takes room only for what is used.
    pub(super) fn open(dir: &PrivateDir, name: &str, capacity: u16) -> Result<Self, Errno> {
        let file = Table::open_named(dir, name)?;
        let mut own = 1;
        while !file.try_hold(own as u64, Hold::Exclusive)? {
            own += 2;
        }
        let (file, buffer_size) = (file.into_shared(), 8 * usize::from(capacity));
        file.grow(BUFFERS * buffer_size).and_then(|()| file.reserve(0, 8))?;
        let mapping = file.map(0, BUFFERS * buffer_size)?;
        Ok(Self { file, mapping, buffer_size, own, reserved: 0 })
    }

    fn head(&self) -> &AtomicU64 {
        &self.words(0, 1)[0]
    }

    fn words(&self, buffer: usize, len: usize) -> &[AtomicU64] {
        let words = self.mapping.slice(buffer * self.buffer_size, len.min(self.buffer_size / 8));
        words.unwrap_or_default()
    }

    /// Copies the current row to `row`.
    pub fn read(&self, row: &mut Vec<u64>) -> Version {
        loop {
            let version = Version(self.head().load(Ordering::Acquire)); // Pairs with `replace`.
            let words = self.words(version.buffer(), version.len());
            row.clear();
            row.extend(words.iter().map(|word| word.load(Ordering::Relaxed)));
            fence(Ordering::Acquire); // Pairs with the fence in `replace`.
            if self.head().load(Ordering::Relaxed) == version.0 {
                return version;
            }
        }
    }

    /// False if another has replaced the row since it had this version.
    pub fn replace(&mut self, version: Version, row: &[u64]) -> Result<bool, Errno> {
        if 8 * row.len() > self.reserved {
            let len = (8 * row.len()).next_multiple_of(page_size()).min(self.buffer_size);
            (self.own..self.own + 2)
                .try_for_each(|buffer| self.file.reserve(buffer * self.buffer_size, len))?;
            self.reserved = len;
        }
        let buffer = self.own + usize::from(version.buffer() == self.own);
        let words = self.words(buffer, row.len());
        // Whoever still reads this buffer and sees a new word also sees that the head has moved on.
        fence(Ordering::Release);
        words.iter().zip(row).for_each(|(word, &value)| word.store(value, Ordering::Relaxed));
        let Version(next) = version.next(buffer, words.len());
        let swap =
            self.head().compare_exchange(version.0, next, Ordering::AcqRel, Ordering::Relaxed);
        Ok(swap.is_ok())
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn writers_lose_no_change_and_read_only_whole_rows() {
        let dir = tempfile::tempdir().unwrap();
        let open =
            || Snapshots::open(&PrivateDir::create(&dir.path().join("f")).unwrap(), "rows", 999);
        let count_up = |mut rows: Snapshots| {
            let (mut row, mut added) = (Vec::new(), 0);
            while added < 2000 {
                let version = rows.read(&mut row);
                let count = row.first().copied().unwrap_or(0);
                assert!(row.iter().all(|&word| word == count));
                let next = vec![count + 1; 1 + count as usize % 999];
                added += u32::from(rows.replace(version, &next).unwrap());
            }
        };
        std::thread::scope(|scope| {
            for rows in [(); 3].map(|()| open().unwrap()) {
                scope.spawn(|| count_up(rows));
            }
        });
        let mut row = Vec::new();
        open().unwrap().read(&mut row);
        assert_eq!(row[0], 6000);
    }
}
