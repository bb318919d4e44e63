//! One call of the program's that may take pinned pages away, move them or protect them.

use std::ops::Range;
use std::ptr;

use rustix::mm::MprotectFlags;
use rustix::process::getpid;

use super::copying;
use super::duplicate::{Method, READ_WRITE, duplicate};
use super::lock::Held;
use super::pin::{Pins, Table, tables_of};
use super::span::Span;
use crate::memory::maps::{Maps, Vma};
use crate::memory::page_map::Placement;
use crate::memory::{Pages, Release};

/// From this size on, pages that are sure to go are moved. A copy is simpler for the kernel and for
/// whoever watches the range with userfaultfd, but needs the memory twice for a moment.
const LARGE: u64 = 64 << 20;

/// What a call does to the pages of a range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// It is sure to remove their mapping.
    Unmapped,
    /// It may remove their mapping, or fail.
    MaybeUnmapped,
    /// It may drop private pages. Shared ones stay in their file, and so with the program.
    Discarded,
    /// It may drop them from their file too.
    Removed,
    /// It has dropped them already.
    Lost,
}

/// The addresses of the System V segment that is attached at `address`.
pub fn shared_segment(address: u64) -> Range<u64> {
    let mut maps = Maps::own().skip_while(|vma| vma.range.start < address);
    let is_part = |vma: &Vma| vma.is_shared && vma.range.start - address == vma.offset;
    let Some(first) = maps.find(is_part) else { return 0..0 };
    let rest = maps.take_while(|vma| is_part(vma) && vma.inode == first.inode);
    first.range.start..rest.last().map_or(first.range.end, |last| last.range.end)
}

/// Gives regions duplicates of their pages in `range`. A hook that the program's call then reaches
/// finds no region frozen, and so may deregister one.
///
/// # Safety
/// The program is about to unmap the range.
pub unsafe fn orphan_now(call: Release, range: &Range<u64>) {
    if let Some(mut change) = Change::begin(Some(call), std::slice::from_ref(range)) {
        // SAFETY: the caller's promise.
        unsafe { change.save(range, Fate::Unmapped) };
        change.orphan(range);
    }
}

/// While it lives, nobody copies to or from the regions that have pages in its ranges.
///
/// The caller [saves](Self::save) what the call may take, makes the call, and says what it did.
pub struct Change {
    pins: &'static Pins,
    call: Option<Release>,
    /// The duplicates, as a list of spans of no region.
    saved: Option<&'static Span>,
    /// Pages of which no duplicate could be made are in here.
    unsaved: Range<u64>,
    _changing: Held<'static>,
}

impl Change {
    /// `None` if no page in the ranges is pinned, or if this thread is inside another change.
    pub fn begin(call: Option<Release>, ranges: &[Range<u64>]) -> Option<Self> {
        let pins =
            Pins::get().filter(|pins| ranges.iter().any(|range| pins.covers_any_of(range)))?;
        // A child that `clone` has made has our records, but none of the regions.
        let changing = Some(pins).filter(|pins| pins.pid == getpid())?.changing.lock()?;
        pins.with_table(|table| freeze(table, ranges))?;
        Some(Self { pins, call, saved: None, unsaved: 0..0, _changing: changing })
    }

    /// Duplicates the pinned pages of `range`.
    ///
    /// # Safety
    /// The program's call is about to do to the range what `fate` says.
    pub unsafe fn save(&mut self, range: &Range<u64>, fate: Fate) {
        let maps = Maps::of("thread-self").filter(|_| fate != Fate::Lost);
        let (protection, is_shared) = (READ_WRITE, false);
        let unseen = maps.is_none().then(|| Vma {
            range: range.clone(),
            protection,
            is_shared,
            offset: 0,
            inode: 0,
        });
        let vmas = maps.into_iter().flatten().chain(unseen);
        for vma in vmas.take_while(|vma| vma.range.start < range.end) {
            let mut rest = overlap(&vma.range, range);
            while let Some(run) = self.pins.with_table(|it| it.index.first_covered(&rest)).flatten()
            {
                rest.start = run.end;
                let method = match fate {
                    Fate::Lost => Method::Zeros,
                    Fate::Discarded if vma.is_shared => break,
                    Fate::Unmapped | Fate::MaybeUnmapped if vma.is_shared => Method::Alias,
                    Fate::Unmapped if run.end - run.start >= LARGE => Method::Move(vma.protection),
                    _ => Method::Copy(vma.protection),
                };
                // SAFETY: the run is in one mapping, and the caller says that it is being given up.
                let start = unsafe { duplicate(&run, method) }.ok();
                self.note_duplicate(run, start);
            }
        }
    }

    fn note_duplicate(&mut self, registered: Range<u64>, start: Option<u64>) {
        let placement = Placement { registered, start, protection: None, released_by: self.call };
        let noted = self.pins.with_table(|table| {
            let span = table.pool.take(&placement).ok()?;
            span.tables.set([0; 2]);
            span.set_next(self.saved.replace(span));
            self.pins.insert(table, span);
            Some(())
        });
        if noted.flatten().is_none() {
            let Range { start, end } = placement.registered;
            self.unsaved = if self.unsaved.is_empty() { start } else { self.unsaved.start }..end;
        }
    }

    /// The call has taken away what was saved of `range`, so the regions get the duplicates.
    pub fn orphan(&self, range: &Range<u64>) {
        let saved = self.saved.into_iter().flat_map(Span::onwards).map(|span| span.placement.get());
        let unsaved = (self.unsaved.clone(), None);
        for (pages, duplicate) in saved.map(|it| (it.registered, it.start)).chain([unsaved]) {
            self.update(&overlap(&pages, range), |old| Placement {
                start: duplicate.zip(old.start).map(|(new, old)| new + (old - pages.start)),
                protection: None,
                released_by: old.released_by.or(self.call),
                ..old
            });
        }
    }

    /// The call has moved the pages of `range`, which now start at `to`.
    pub fn follow(&self, range: &Range<u64>, to: u64) {
        self.update(range, |old| Placement {
            start: old.start.map(|start| to + (start - range.start)),
            ..old
        });
    }

    /// The call has given the pages of `range` the protection `rights`, as `mprotect` takes it.
    pub fn protect(&self, range: &Range<u64>, rights: i32) {
        let rights =
            MprotectFlags::from_bits_retain(rights as u32) & (READ_WRITE | MprotectFlags::EXEC);
        let protection = Some(rights).filter(|rights| !rights.contains(READ_WRITE));
        self.update(range, |old| Placement { protection, ..old });
    }

    /// Applies `change` to the pages of frozen pins that are in `range`. Applying it again to pages
    /// that stay in the range must change nothing.
    fn update(&self, range: &Range<u64>, change: impl Fn(Placement) -> Placement) {
        self.pins.with_table(|table| {
            let is_due = |span: &Span| {
                let part = within(&span.placement.get(), range);
                is_frozen(span) && change(part.clone()) != part
            };
            let mut rest = range.clone();
            while let Some(span) = table.index.find(&rest, is_due) {
                rest.start = rest.start.max(span.range().start);
                let cut = |span: &'static Span, at| self.cut(table, span, at);
                let inside =
                    cut(span, range.start).filter(|&inside| cut(inside, range.end).is_some());
                // Without memory for another span, the whole of this one counts as lost.
                let lost = Placement { start: None, ..span.placement.get() };
                let (span, new) =
                    inside.map_or((span, lost), |it| (it, change(it.placement.get())));
                self.pins.remove(table, span);
                span.placement.set(&new);
                self.pins.insert(table, span);
            }
        });
    }

    /// Divides a span at the address `at`, if that is inside it, and returns the later part.
    fn cut(&self, table: &Table, span: &'static Span, at: u64) -> Option<&'static Span> {
        let (old, Range { start, end }) = (span.placement.get(), span.range());
        if at <= start || at >= end {
            return Some(span);
        }
        let later = table.pool.take(&within(&old, &(at..end))).ok()?;
        self.pins.remove(table, span);
        span.placement.set(&within(&old, &(start..at)));
        later.first.set(span.first.get());
        later.set_next(span.next());
        span.set_next(Some(later));
        [span, later].into_iter().for_each(|part| self.pins.insert(table, part));
        Some(later)
    }

    /// Joins the neighbours that have become alike again, so that lists do not only ever grow.
    fn merge(&self, table: &Table, first: &'static Span) {
        let mut span = first;
        while let Some(next) = span.next() {
            let (this, that) = (span.placement.get(), next.placement.get());
            let is_alike =
                (this.protection, this.released_by) == (that.protection, that.released_by);
            if is_alike && span.range().end == next.range().start {
                [span, next].into_iter().for_each(|part| self.pins.remove(table, part));
                let registered = this.registered.start..that.registered.end;
                span.placement.set(&Placement { registered, ..this });
                span.set_next(next.next());
                table.pool.give_back(next);
                self.pins.insert(table, span);
            } else {
                span = next;
            }
        }
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        self.pins.with_table(|table| {
            while let Some(first) = table.frozen.get() {
                table.frozen.set(first.next_frozen.get());
                self.merge(table, first);
                let Placement { registered, start, protection, .. } = first.placement.get();
                let is_in_place =
                    first.next().is_none() && (start, protection) == (Some(registered.start), None);
                let pages =
                    if is_in_place { Pages::InPlace } else { Pages::ListedAt(first.address()) };
                tables_of(first).inspect(|(map, _)| map.set(pages));
            }
            self.pins.release(table, self.saved);
        });
    }
}

fn is_frozen(span: &Span) -> bool {
    tables_of(span).is_some_and(|(map, _)| map.get() == Pages::Frozen)
}

/// Freezes every pin with a page in `ranges`, and waits for the copies that had begun.
fn freeze(table: &Table, ranges: &[Range<u64>]) {
    for range in ranges {
        table.index.find(range, |span| {
            if let Some(((map, _), first)) = tables_of(span).zip(span.first.get())
                && !is_frozen(span)
            {
                map.set(Pages::Frozen);
                first.next_frozen.set(table.frozen.replace(Some(first)));
            }
            false
        });
    }
    copying::wait_for_copies();
    let frozen = std::iter::successors(table.frozen.get(), |first| first.next_frozen.get());
    let mut cancelled = ptr::null();
    for (_, orders) in frozen.filter_map(tables_of) {
        if !ptr::eq(std::mem::replace(&mut cancelled, orders), orders) {
            orders.iter().for_each(|order| order.cancel());
        }
    }
}

fn overlap(first: &Range<u64>, second: &Range<u64>) -> Range<u64> {
    first.start.max(second.start)..first.end.min(second.end)
}

/// The part of a placement whose pages are now in `range`, which overlaps it.
fn within(placement: &Placement, range: &Range<u64>) -> Placement {
    let (Range { start: first, end: last }, start) =
        (&placement.registered, placement.start.unwrap_or(0));
    let part = overlap(&(start..start + (last - first)), range);
    let registered = first + (part.start - start)..first + (part.end - start);
    Placement { registered, start: Some(part.start), ..*placement }
}
