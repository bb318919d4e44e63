//! Copying to and from a process's memory by address, which may have nothing behind it.

mod bulk;
mod crc;
mod dmabuf;
mod local;
pub(crate) mod maps;
pub(crate) mod memcheck;
pub(crate) mod page_map;
mod remote;
mod signal;
mod words;

pub use crc::{folds, load_with_crc};
pub use dmabuf::Import;
pub use local::{
    Fault, compare_swap, fault_in, fetch_add, load, store, store_last_byte_last, swap,
};
pub use maps::permits;
pub use memcheck::{
    is_under_memcheck, is_under_valgrind, mark_initialised, mark_payload_initialised,
};
pub use page_map::{PageMap, Pages, Release};
pub use remote::{CopyError, CopyOrder, ORDERS, ProcessMemory};
pub use signal::catch_faults;
