//! libibverbs.

pub mod fork;
pub mod marshal;
pub mod names;
pub mod rate;
pub mod sysfs;
