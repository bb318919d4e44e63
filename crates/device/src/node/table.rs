//! A table whose entries never move or go away, so that finding one by its index takes no lock.

use std::sync::OnceLock;

const PAGE: usize = 64;

pub struct Table<T> {
    pages: Box<[OnceLock<Box<[T]>>]>,
}

impl<T: Default> Table<T> {
    pub fn new(capacity: u32) -> Self {
        Self { pages: (0..(capacity as usize).div_ceil(PAGE)).map(|_| OnceLock::new()).collect() }
    }

    /// For an index that this process handed out, and so is within the capacity.
    #[inline]
    pub fn at(&self, index: u32) -> &T {
        let page = &self.pages[index as usize / PAGE];
        &page.get_or_init(|| (0..PAGE).map(|_| T::default()).collect())[index as usize % PAGE]
    }

    /// For an index that was read from shared memory.
    #[inline]
    pub fn get(&self, index: u32) -> Option<&T> {
        self.pages.get(index as usize / PAGE)?.get()?.get(index as usize % PAGE)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.pages.iter().filter_map(OnceLock::get).flatten()
    }
}
