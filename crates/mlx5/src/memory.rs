//! The memory of queues and doorbell records: ours, or the program's.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering, fence};

use softverbs_device::{Context, DirectAccess, Error, Mr, Pd};
use softverbs_os::mapping::{Mapping, read_bytes, write_bytes};
use softverbs_prm::doorbell::RECORD_LEN;
use softverbs_proto::ids::Key;
use softverbs_proto::region::Access;

/// Memory that the program has registered to hold queues. As a region, it keeps its pages whatever
/// the program does to its mappings.
pub struct Umem {
    region: Mr,
    address: u64,
    len: u64,
}

impl Umem {
    /// # Safety
    /// Until it is dropped, the adapter may read and write the range at any time.
    pub unsafe fn new(context: &Context, address: u64, len: u64) -> Result<Self, Error> {
        // Its domain has no QP, so no request can use its key.
        let pd = Pd::new(context)?;
        // SAFETY: the caller's promise.
        let region = unsafe { Mr::new(&pd, address, len, address, Access::LOCAL_WRITE) }?;
        Ok(Self { region, address, len })
    }

    pub(crate) fn part(
        &self,
        access: &DirectAccess,
        offset: u64,
        len: usize,
    ) -> Option<QueueMemory> {
        offset.checked_add(len as u64).filter(|&end| end <= self.len)?;
        let backing = Backing::Registered(access.clone(), self.region.key());
        Some(QueueMemory { backing, start: self.address + offset })
            .filter(|it| it.start.is_multiple_of(RECORD_LEN as u64))
    }
}

#[derive(Clone)]
enum Backing {
    Own(Arc<Mapping>),
    Registered(DirectAccess, Key),
}

/// A failure to reach it counts as no news from the program.
#[derive(Clone)]
pub struct QueueMemory {
    backing: Backing,
    /// An offset in our own mapping, or an address of the region.
    start: u64,
}

impl QueueMemory {
    /// A doorbell record, and `len` bytes that start a page. All are zero.
    pub(crate) fn allocate(len: usize) -> Result<(Self, Self), Error> {
        // A cache line of its own keeps the looks at the record from slowing down the queue's writer.
        let record = len.next_multiple_of(128);
        let buffer =
            Self { backing: Backing::Own(Arc::new(Mapping::private(record + 128)?)), start: 0 };
        Ok((buffer.at(record), buffer))
    }

    pub(crate) fn at(&self, offset: usize) -> Self {
        Self { backing: self.backing.clone(), start: self.start + offset as u64 }
    }

    /// Where the program finds it.
    pub fn address(&self) -> usize {
        match &self.backing {
            Backing::Own(mapping) => (mapping.slice::<AtomicU8>(self.start as usize, 0))
                .map_or(0, |bytes| bytes.as_ptr().expose_provenance()),
            Backing::Registered(..) => self.start as usize,
        }
    }

    pub(crate) fn read(&self, offset: usize, to: &mut [u8]) -> Option<()> {
        let at = self.start + offset as u64;
        match &self.backing {
            Backing::Own(mapping) => {
                mapping.slice(at as usize, to.len()).map(|it| read_bytes(to, it))
            }
            Backing::Registered(access, key) => access.read(*key, at, to),
        }
    }

    /// The last byte becomes visible last.
    pub(crate) fn write(&self, offset: usize, from: &mut [u8]) -> Option<()> {
        let at = self.start + offset as u64;
        match &self.backing {
            Backing::Own(mapping) => {
                let (last, to) =
                    mapping.slice::<AtomicU8>(at as usize, from.len())?.split_last()?;
                write_bytes(to, from);
                // Release: pairs with the program's barrier after its look at the owner bit.
                last.store(*from.last()?, Ordering::Release);
                Some(())
            }
            Backing::Registered(access, key) => access.write(*key, at, from),
        }
    }

    /// The doorbell record that it starts with.
    pub(crate) fn record(&self) -> Option<[u8; RECORD_LEN]> {
        let mut record = [0; RECORD_LEN];
        match &self.backing {
            Backing::Own(mapping) => {
                record = self.word(mapping)?.load(Ordering::Relaxed).to_ne_bytes();
            }
            Backing::Registered(..) => self.read(0, &mut record)?,
        }
        // Pairs with the program's barrier between its WQEs and the record.
        fence(Ordering::Acquire);
        Some(record)
    }

    /// Changes the record in one step, and returns what it held.
    pub(crate) fn change_record(&self, change: impl Fn(&mut [u8])) -> Option<[u8; RECORD_LEN]> {
        loop {
            let record = self.record()?;
            let mut new = record;
            change(&mut new);
            let (old, new) = (u64::from_ne_bytes(record), u64::from_ne_bytes(new));
            let found = match &self.backing {
                _ if old == new => old,
                Backing::Own(mapping) => (self.word(mapping)?)
                    .compare_exchange(old, new, Ordering::Relaxed, Ordering::Relaxed)
                    .unwrap_or_else(|found| found),
                Backing::Registered(access, key) => {
                    access.compare_swap(*key, self.start, old, new)?
                }
            };
            if found == old {
                return Some(record);
            }
        }
    }

    fn word<'a>(&self, mapping: &'a Mapping) -> Option<&'a AtomicU64> {
        mapping.slice(self.start as usize, 1)?.first()
    }
}
