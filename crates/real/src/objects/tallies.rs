//! For each QP of an adapter, how many of its sends and of its receives have been polled.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::table::Table;

/// A thread may destroy a QP while another polls its last completions, so these are never freed.
pub struct Tallies(Table<[AtomicU32; 2], 1>);

/// A table has no keys 0 and 1, but some adapters have such QPs.
#[inline(always)]
fn key(qp_num: u32) -> usize {
    qp_num.wrapping_add(2) as usize
}

impl Tallies {
    pub fn new() -> &'static Self {
        // SAFETY: zeroes are an empty table.
        Box::leak(unsafe { Box::new_zeroed().assume_init() })
    }

    pub fn add(&self, qp_num: u32) {
        self.0.insert(key(qp_num), |counts| {
            counts.iter().for_each(|it| it.store(0, Ordering::Relaxed))
        });
    }

    pub fn remove(&self, qp_num: u32) {
        self.0.remove(key(qp_num));
    }

    pub fn get(&self, qp_num: u32) -> Option<&[AtomicU32; 2]> {
        self.0.get(key(qp_num))
    }

    /// As [`Table::get_quickly`].
    #[inline(always)]
    pub fn get_quickly(&self, qp_num: u32) -> Option<&[AtomicU32; 2]> {
        self.0.get_quickly(key(qp_num))
    }
}
