//! Registered pages stay with their region, whatever the program does to its addresses.
//!
//! An adapter's driver pins the pages, which a process cannot do. So each region has a [`Pin`] in an
//! index, and each call that may take pages away runs inside a [`Change`]. That duplicates the
//! pinned pages first, and afterwards points the regions at the duplicates of those that are gone.
//! Pages that the program keeps are never moved.
//!
//! Allocators make those calls while they hold their own locks, and any `free` of ours may lead to
//! one. So nothing that a change does, or waits for, allocates or takes a lock of the device.

mod access;
mod change;
mod copying;
mod duplicate;
pub mod freed;
mod glibc;
pub mod heap;
mod index;
mod lock;
mod pin;
mod span;

pub use access::{load, load_with_crc, modify, store, try_load};
pub use change::{Change, Fate, orphan_now, shared_segment};
pub use pin::{Pin, any_pinned, first_pinned, is_pinned, with_first_pin};
