//! Standing in front of other libraries' functions.

mod next;
mod object;
mod ours;
mod rebind;

pub use next::Next;
pub use object::Version;
pub use ours::{instead_of_copy, is_rdma_function};
pub use rebind::rebind;
