//! A queue that, unlike `VecDeque`, can live in memory that the program lends.

use std::alloc::Layout;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use rustix::io::Errno;

use crate::loan::{Lender, Loan, Purpose};

/// A ring that moves to the heap, or within it, whenever it needs more room.
pub struct Fifo<T> {
    /// None or a power of two. They are the loan's, or else a leaked `Box`.
    slots: NonNull<[MaybeUninit<T>]>,
    /// Counts on past the end. `len` slots from here are initialised.
    head: usize,
    len: usize,
    loan: Option<Loan>,
}

// SAFETY: it owns its items, as a `Vec` does.
unsafe impl<T: Send> Send for Fifo<T> {}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self::on_heap(0)
    }
}

impl<T> Fifo<T> {
    fn on_heap(slots: usize) -> Self {
        Self { slots: Box::leak(Box::new_uninit_slice(slots)).into(), head: 0, len: 0, loan: None }
    }
}

impl<T: Copy> Fifo<T> {
    /// With room for `capacity` items in the memory of `lender`, if there is one and it agrees.
    pub fn lent_by(
        lender: Option<&Arc<dyn Lender>>,
        capacity: u32,
        purpose: Purpose,
    ) -> Result<Self, Errno> {
        const CACHE_LINE: usize = 64;
        let Some(lender) = lender else { return Ok(Self::default()) };
        let count = (capacity as usize).next_power_of_two();
        let layout = Layout::array::<T>(count).and_then(|layout| layout.align_to(CACHE_LINE));
        let loan = Loan::take(lender, layout.map_err(|_| Errno::NOMEM)?, purpose)?;
        Ok(loan.map_or_else(Self::default, |loan| {
            let slots = NonNull::slice_from_raw_parts(loan.start().cast(), count);
            Self { slots, head: 0, len: 0, loan: Some(loan) }
        }))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    fn place(&self, at: usize) -> usize {
        self.head.wrapping_add(at) & self.slots.len().wrapping_sub(1)
    }

    /// Lies among the slots, unless there are none.
    #[inline]
    fn slot(&self, at: usize) -> *mut T {
        self.slots.cast::<T>().as_ptr().wrapping_add(self.place(at))
    }

    /// Counted from the oldest.
    #[inline]
    pub fn get(&self, at: usize) -> Option<&T> {
        // SAFETY: the first `len` are initialised.
        (at < self.len).then(|| unsafe { &*self.slot(at) })
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        (0..).map_while(|at| self.get(at))
    }

    #[inline]
    pub fn get_mut(&mut self, at: usize) -> Option<&mut T> {
        // SAFETY: as in `get`, and we are borrowed exclusively.
        (at < self.len).then(|| unsafe { &mut *self.slot(at) })
    }

    /// The items in order, in two runs.
    #[inline]
    pub fn as_slices(&self) -> (&[T], &[T]) {
        if self.is_empty() {
            return (&[], &[]);
        }
        let first = self.len.min(self.slots.len() - self.place(0));
        // SAFETY: the runs end within the slots, and together are the `len` that are initialised.
        let run = |at, len| unsafe { std::slice::from_raw_parts(self.slot(at), len) };
        (run(0, first), run(first, self.len - first))
    }

    #[inline(always)]
    pub fn push_back(&mut self, item: T) {
        self.reserve(1);
        // SAFETY: there is room.
        unsafe { self.slot(self.len).write(item) };
        self.len += 1;
    }

    #[inline]
    pub fn extend(&mut self, items: &[T]) {
        if items.is_empty() {
            return;
        }
        self.reserve(items.len());
        let to_the_end = self.slots.len() - self.place(self.len);
        for run in <[_; 2]>::from(items.split_at(items.len().min(to_the_end))) {
            // SAFETY: there is room, and neither run passes the end of the slots.
            unsafe { self.slot(self.len).copy_from_nonoverlapping(run.as_ptr(), run.len()) };
            self.len += run.len();
        }
    }

    #[inline]
    fn reserve(&mut self, more: usize) {
        if more > self.slots.len() - self.len {
            self.grow(more);
        }
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        self.exchange_memory(&mut Self::on_heap((self.len + more).max(4).next_power_of_two()));
    }

    /// Makes room for one more item. False if there is no memory for that.
    #[inline(always)]
    pub fn try_make_room(&mut self) -> bool {
        self.len < self.slots.len() || self.try_grow()
    }

    #[cold]
    fn try_grow(&mut self) -> bool {
        let (count, mut slots) = ((2 * self.len).max(4), Vec::new());
        if slots.try_reserve_exact(count).is_err() {
            return false;
        }
        slots.resize_with(count, MaybeUninit::uninit);
        let slots = Box::leak(slots.into_boxed_slice()).into();
        self.exchange_memory(&mut Self { slots, head: 0, len: 0, loan: None });
        true
    }

    /// Moves the items to the memory of `empty`, which is left with the old memory.
    pub fn exchange_memory(&mut self, empty: &mut Self) {
        <[_; 2]>::from(self.as_slices()).into_iter().for_each(|run| empty.extend(run));
        self.len = 0;
        std::mem::swap(self, empty);
    }

    /// Removes up to `count` of the oldest.
    #[inline]
    pub fn skip(&mut self, count: usize) {
        let count = count.min(self.len);
        (self.head, self.len) = (self.head.wrapping_add(count), self.len - count);
    }

    /// Keeps the oldest `len`.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        for _ in 0..self.len {
            let item = self.get(0).copied().filter(&mut keep);
            self.skip(1);
            item.into_iter().for_each(|item| self.push_back(item));
        }
    }

    /// Empties it, and frees its memory unless that is lent.
    pub fn clear(&mut self) {
        match self.loan {
            Some(_) => self.len = 0,
            None => *self = Self::default(),
        }
    }
}

impl<T> Drop for Fifo<T> {
    fn drop(&mut self) {
        if self.loan.is_none() {
            // SAFETY: `on_heap` or `try_grow` leaked it.
            drop(unsafe { Box::from_raw(self.slots.as_ptr()) });
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn it_does_what_a_deque_does() {
        let (mut fifo, mut model, mut seed) = (Fifo::default(), VecDeque::new(), 1u64);
        for step in 0..20_000u32 {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let count = (seed >> 40) as usize % 12;
            match seed >> 60 {
                0..3 => (fifo.push_back(step), model.push_back(step)),
                3..7 => {
                    let items: Vec<_> = (step..).take(count).collect();
                    (fifo.extend(&items), model.extend(&items))
                }
                7..12 => (fifo.skip(count), drop(model.drain(..count.min(model.len())))),
                12 => (fifo.truncate(8 * count), model.truncate(8 * count)),
                13 => (fifo.retain(|item| item % 7 != 0), model.retain(|item| item % 7 != 0)),
                14 if count == 0 => (fifo.clear(), model.clear()),
                _ => (fifo.exchange_memory(&mut Fifo::default()), ()),
            };
            assert_eq!(model, <[_; 2]>::from(fifo.as_slices()).concat());
            assert_eq!(fifo.get(count), model.get(count));
        }
    }
}
