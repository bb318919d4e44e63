//! What happens when a process on softverbs starts a program: the program gets the environment that
//! keeps it on the fabric, and if that cannot work, the user is told.
//!
//! All of this may run after `vfork` or in a signal handler. So nothing allocates or locks, and nothing
//! is left behind in the parent's memory.

mod elf;
pub mod inherit;
mod prepare;
pub mod reach;
mod scratch;

pub use prepare::{prepare, prepare_shell};
