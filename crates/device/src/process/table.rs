//! A table whose entries never move or go away, so that finding one by its index takes no lock.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

const PAGE: usize = 64;

pub struct Table<T> {
    pages: Box<[OnceLock<Arc<[T; PAGE]>>]>,
}

/// One entry, which need not be looked up again.
pub struct Entry<T> {
    item: NonNull<T>,
    index: u32,
    _page: Arc<[T; PAGE]>,
}

// SAFETY: it is an `Arc` of the page, with a reference into that.
unsafe impl<T: Send + Sync> Send for Entry<T> {}
// SAFETY: likewise.
unsafe impl<T: Send + Sync> Sync for Entry<T> {}

impl<T: Default> Table<T> {
    pub fn new(capacity: u32) -> Self {
        Self { pages: (0..(capacity as usize).div_ceil(PAGE)).map(|_| OnceLock::new()).collect() }
    }

    /// For an index that this process handed out, and so is within the capacity.
    #[inline]
    pub fn at(&self, index: u32) -> &T {
        &self.page(index)[index as usize % PAGE]
    }

    /// Likewise.
    pub fn entry(&self, index: u32) -> Entry<T> {
        Entry { item: self.at(index).into(), index, _page: self.page(index).clone() }
    }

    #[inline]
    fn page(&self, index: u32) -> &Arc<[T; PAGE]> {
        // By way of the heap, since a page is too large for the smallest of stacks.
        let new = || (0..PAGE).map(|_| T::default()).collect::<Arc<[T]>>().try_into().ok();
        self.pages[index as usize / PAGE].get_or_init(|| new().expect("it has a page of entries"))
    }

    /// For an index that was read from shared memory.
    #[inline]
    pub fn get(&self, index: u32) -> Option<&T> {
        Some(&self.pages.get(index as usize / PAGE)?.get()?[index as usize % PAGE])
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.pages.iter().filter_map(OnceLock::get).flat_map(|page| page.iter())
    }
}

impl<T> Entry<T> {
    pub fn index(&self) -> u32 {
        self.index
    }
}

impl<T> Deref for Entry<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the item lies in the page that this keeps alive.
        unsafe { self.item.as_ref() }
    }
}
