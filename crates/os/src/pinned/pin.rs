//! The pins of this process.

use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering, fence};

use rustix::io::Errno;
use rustix::mm::munmap;
use rustix::process::{Pid, getpid};

use super::index::Index;
use super::lock::OwnedLock;
use super::span::{Link, Pool, Span};
use super::{copying, glibc};
use crate::fork::{Generation, ProcessLocal};
use crate::mapping::{Line, pages};
use crate::memory::page_map::Placement;
use crate::memory::{CopyOrder, PageMap, Pages, ProcessMemory};

/// The arguments of the copies that peers make to and from this process. A change cancels them.
pub type Orders = [Line<CopyOrder>; crate::memory::ORDERS];

/// The filter counts pins by zones of addresses of this size.
const ZONE_BITS: u32 = 21;
const ZONES: usize = 1 << 14;

static PINS: ProcessLocal<Pins> = ProcessLocal::new();
static ANY_PINNED: AtomicBool = AtomicBool::new(false);
static FIRST_PIN_HOOK: OnceLock<fn()> = OnceLock::new();

pub struct Pins {
    /// Held for a whole [`super::Change`], and taken before `lock`.
    pub changing: OwnedLock,
    /// Held during a copy to or from pages that the program has protected.
    pub unprotecting: OwnedLock,
    /// Opened for the first copy to pages that the program has protected.
    pub own_memory: OnceLock<Option<ProcessMemory>>,
    pub pid: Pid,
    lock: OwnedLock,
    table: Table,
    /// For each zone, modulo their number, how many spans are in it. Most calls of the program
    /// concern no pinned page, and find that out from here without a lock.
    filter: Box<[AtomicU32]>,
}

// SAFETY: `table` and the spans are reached only through `with_table`, by one thread at a time.
unsafe impl Sync for Pins {}
// SAFETY: as above.
unsafe impl Send for Pins {}

#[derive(Default)]
pub struct Table {
    pub index: Index,
    pub pool: Pool,
    /// The first spans of the pins that the current change has frozen.
    pub frozen: Link,
}

impl Pins {
    pub fn get() -> Option<&'static Self> {
        PINS.get()
    }

    fn new() -> Self {
        copying::forget_copies();
        let (changing, unprotecting, own_memory, lock, table) = Default::default();
        let filter = (0..ZONES).map(|_| AtomicU32::new(0)).collect();
        Self { changing, unprotecting, own_memory, pid: getpid(), lock, table, filter }
    }

    /// `None` if this thread is inside another call of it, which a signal handler has interrupted.
    pub fn with_table<T>(&self, action: impl FnOnce(&Table) -> T) -> Option<T> {
        self.lock.lock().map(|_held| action(&self.table))
    }

    fn zones(&self, range: &Range<u64>) -> impl Iterator<Item = &AtomicU32> {
        let zones = range.start >> ZONE_BITS..range.end.div_ceil(1 << ZONE_BITS);
        zones.take(ZONES).map(|zone| &self.filter[zone as usize % ZONES])
    }

    pub fn covers_any_of(&self, range: &Range<u64>) -> bool {
        self.zones(range).any(|zone| zone.load(Ordering::Relaxed) > 0)
            && self.with_table(|table| table.index.find(range, |_| true).is_some()) == Some(true)
    }

    pub fn insert(&self, table: &Table, span: &'static Span) {
        self.zones(&span.range()).for_each(|zone| _ = zone.fetch_add(1, Ordering::Relaxed));
        table.index.insert(span);
    }

    pub fn remove(&self, table: &Table, span: &'static Span) {
        self.zones(&span.range()).for_each(|zone| _ = zone.fetch_sub(1, Ordering::Relaxed));
        table.index.remove(span);
    }

    /// Gives up a list of spans, and with it the orphaned pages that no other span has.
    pub fn release(&self, table: &Table, mut next: Option<&'static Span>) {
        while let Some(span) = next {
            self.remove(table, span);
            let mut rest = span.range();
            while span.placement.get().released_by.is_some() && !rest.is_empty() {
                let shared = table.index.first_covered(&rest).unwrap_or(rest.end..rest.end);
                if shared.start > rest.start {
                    // SAFETY: we mapped these pages, and nothing refers to them any more.
                    let _ =
                        unsafe { munmap(rest.start as _, (shared.start - rest.start) as usize) };
                }
                rest.start = shared.end;
            }
            next = span.next();
            table.pool.give_back(span);
        }
    }
}

/// False if this process has never had a pin.
#[inline(always)]
pub fn any_pinned() -> bool {
    ANY_PINNED.load(Ordering::Relaxed)
}

/// Has `hook` run when the process makes its first pin, or now if it has made one.
pub fn with_first_pin(hook: fn()) {
    let _ = FIRST_PIN_HOOK.set(hook);
    fence(Ordering::SeqCst);
    if any_pinned() {
        hook();
    }
}

/// Whether any page of the range is pinned.
pub fn is_pinned(range: &Range<u64>) -> bool {
    Pins::get().is_some_and(|pins| pins.covers_any_of(range))
}

/// The first run of pinned pages in the range.
pub fn first_pinned(range: &Range<u64>) -> Option<Range<u64>> {
    Pins::get()?.with_table(|table| table.index.first_covered(range))?
}

/// What was given to [`Pin::new`] for the pin that has this span.
pub fn tables_of(span: &Span) -> Option<(&PageMap, &Orders)> {
    let [map, orders] = span.first.get()?.tables.get();
    // SAFETY: the maker of a pin keeps both alive for as long as its spans exist.
    unsafe {
        Some((
            ptr::with_exposed_provenance::<PageMap>(map).as_ref()?,
            &*ptr::with_exposed_provenance(orders),
        ))
    }
}

/// Keeps the pages of a range for as long as it lives.
pub struct Pin {
    /// The address of its first span.
    first: u64,
    generation: Generation,
}

impl Pin {
    /// From now on, `map` says where the pages of the `len` bytes at `address` are.
    ///
    /// # Safety
    /// `map` and `orders` outlive the pin, and no other pin has that map.
    pub unsafe fn new(
        address: u64,
        len: u64,
        map: &PageMap,
        orders: &Orders,
    ) -> Result<Self, Errno> {
        let (pins, registered) = (PINS.get_or_init(Pins::new), pages(address, len));
        let start = Some(registered.start);
        let placement = Placement { registered, start, protection: None, released_by: None };
        if !any_pinned() {
            ANY_PINNED.store(true, Ordering::Relaxed);
            fence(Ordering::SeqCst); // Pairs with `with_first_pin`.
            FIRST_PIN_HOOK.get().inspect(|hook| hook());
        }
        if len <= glibc::SMALL {
            glibc::expect_freed_pins();
        }
        let add = |table: &Table| {
            let span = table.pool.take(&placement)?;
            let (map, orders) = (ptr::from_ref(map), ptr::from_ref(orders));
            span.tables.set([map.expose_provenance(), orders.expose_provenance()]);
            pins.insert(table, span);
            Ok(Self { first: span.address(), generation: Generation::current() })
        };
        pins.with_table(add).unwrap_or(Err(Errno::DEADLK))
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        // SAFETY: `new` had the address from a span.
        let first = unsafe { Span::at(self.first) };
        let Some((pins, first)) = Pins::get().zip(first).filter(|_| self.generation.is_current())
        else {
            return;
        };
        pins.with_table(|table| {
            if let Some((map, _)) = tables_of(first).filter(|(map, _)| map.get() != Pages::InPlace)
            {
                map.set(Pages::InPlace);
                // Somebody may still be reading the list.
                copying::wait_for_copies();
                let links = std::iter::successors(Some(&table.frozen), |link| {
                    link.get().map(|span| &span.next_frozen)
                });
                let mut links =
                    links.filter(|link| link.get().is_some_and(|it| ptr::eq(it, first)));
                links.next().inspect(|link| link.set(first.next_frozen.get()));
            }
            pins.release(table, Some(first));
        });
    }
}
