//! A file of a fabric in which each process keeps records that end with it.
//!
//! The file starts with a count of changes, which readers watch through a mapping. Records follow at
//! equal distances: a length or zero, and that many bytes. One counts while its first byte is locked.

use rustix::io::Errno;

use super::table::{Hold, Table};
use crate::dirs::PrivateDir;
use crate::mapping::Mapped;
use crate::sync::{AtomicU32, Lock, Ordering};

const FIRST_RECORD: usize = 8;
const LENGTH: usize = size_of::<u32>();

pub struct Records {
    file: Table,
    epoch: Mapped<AtomicU32>,
    longest: usize,
    capacity: usize,
    /// Our own records, whose locks the kernel does not show us, in the order of their indices.
    ours: Lock<Vec<(usize, Vec<u8>)>>,
}

impl Records {
    /// It has room for `capacity` records of up to `longest` bytes.
    pub(super) fn open(
        dir: &PrivateDir,
        name: &str,
        longest: usize,
        capacity: u32,
    ) -> Result<Self, Errno> {
        let file = Table::open_named(dir, name)?;
        // Gives the count its page, without touching it.
        file.set(4, 0)?;
        // Opened anew, since a mapping would keep the locks alive.
        let epoch = Mapped::new(&Table::open_named(dir, name)?.into_shared())?;
        Ok(Self { file, epoch, longest, capacity: capacity as usize, ours: Lock::default() })
    }

    fn place(&self, index: usize) -> u64 {
        (FIRST_RECORD + index * (LENGTH + self.longest)) as u64
    }

    /// Differs after any record is added or removed, but not when a process is killed.
    #[inline]
    pub fn epoch(&self) -> u32 {
        self.epoch.load(Ordering::Acquire)
    }

    /// Adding the same bytes twice is the same as once. Fails with `ENOMEM` if the file is full.
    pub fn add(&self, bytes: &[u8]) -> Result<(), Errno> {
        assert!((1..=self.longest).contains(&bytes.len()));
        let mut ours = self.ours.lock();
        if ours.iter().any(|(_, known)| known == bytes) {
            return Ok(());
        }
        let mut at = 0;
        for index in 0..self.capacity {
            if ours.get(at).is_some_and(|&(taken, _)| taken == index) {
                at += 1;
            } else if self.file.try_hold(self.place(index), Hold::Exclusive)? {
                self.write(index, bytes).inspect_err(|_| self.free(index))?;
                ours.insert(at, (index, bytes.to_vec()));
                self.epoch.fetch_add(1, Ordering::Release);
                return Ok(());
            }
        }
        Err(Errno::NOMEM)
    }

    /// The length comes last, so that nobody reads half of a record. A killed process has left its own.
    fn write(&self, index: usize, bytes: &[u8]) -> Result<(), Errno> {
        self.file.write(self.place(index), &[&[0; LENGTH], bytes].concat())?;
        self.file.set(self.place(index), bytes.len() as u32)
    }

    /// Removes those of our records that `is_named` picks, and says whether there were any.
    pub fn remove(&self, is_named: impl Fn(&[u8]) -> bool) -> bool {
        let mut ours = self.ours.lock();
        ours.extract_if(.., |(_, bytes)| is_named(bytes)).map(|(index, _)| self.free(index)).count()
            > 0
    }

    /// Lets go of those of our records that `is_named` picks, as the end of this process would.
    pub fn abandon(&self, is_named: impl Fn(&[u8]) -> bool) {
        for (index, _) in self.ours.lock().extract_if(.., |(_, bytes)| is_named(bytes)) {
            let _ = self.file.try_hold(self.place(index), Hold::Nothing);
        }
    }

    /// Shows `is_finished` each record that nobody has any more, and removes it if that says so.
    /// Callers take turns with each other, and with those who add records.
    pub fn remove_abandoned(&self, mut is_finished: impl FnMut(&[u8]) -> bool) {
        let (size, ours) = (self.file.size() as u64, self.ours.lock());
        let is_ours = |index: &usize| ours.binary_search_by_key(index, |it| it.0).is_ok();
        let indices = (0..self.capacity).take_while(|&index| self.place(index) < size);
        let places: Vec<_> = indices.filter(|it| !is_ours(it)).map(|it| self.place(it)).collect();
        drop(ours);
        for place in places {
            let len = self.file.get(place) as usize;
            if (1..=self.longest).contains(&len)
                && !self.file.is_held_by_another(place)
                && is_finished(&self.file.read(place + LENGTH as u64, len))
            {
                let _ = self.file.set(place, 0);
            }
        }
    }

    fn free(&self, index: usize) {
        let _ = self.file.set(self.place(index), 0);
        let _ = self.file.try_hold(self.place(index), Hold::Nothing);
        self.epoch.fetch_add(1, Ordering::Release);
    }

    pub fn any_of_ours(&self, is_named: impl Fn(&[u8]) -> bool) -> bool {
        self.ours.lock().iter().any(|(_, bytes)| is_named(bytes))
    }

    /// What `decode` makes of the records of every live process.
    pub fn all<T>(&self, decode: impl Fn(&[u8]) -> Option<T>) -> Vec<T> {
        let mut all: Vec<_> = self.ours.lock().iter().filter_map(|(_, it)| decode(it)).collect();
        let size = self.file.size() as u64;
        for place in (0..self.capacity).map(|it| self.place(it)).take_while(|&it| it < size) {
            let len = self.file.get(place) as usize;
            if (1..=self.longest).contains(&len) && self.file.is_held_by_another(place) {
                all.extend(decode(&self.file.read(place + LENGTH as u64, len)));
            }
        }
        all
    }
}
