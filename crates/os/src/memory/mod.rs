//! Reaching registered memory, which the program may have unmapped since.

mod guarded;
mod local;
mod memcheck;
mod protection;
mod remote;
mod signal;
mod streaming;

pub use local::{
    Fault, compare_swap, fault_in, fetch_add, load, store, store_last_byte_last, swap,
};
pub use memcheck::{mark_initialised, mark_payload_initialised};
pub use protection::permits;
pub use remote::{CopyError, CopyOrder, ProcessMemory};
pub use signal::catch_faults;
