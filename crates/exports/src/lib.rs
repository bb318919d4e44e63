//! Every symbol that softverbs' libraries export, with its version and what stands behind it.
//!
//! Build scripts read this table: `softverbs-abi` makes its entry stubs from it, and
//! `softverbs-cli` the version maps and the filter libraries. None of it is loaded at run time.

#![forbid(unsafe_code)]

mod efa;
mod host;
mod ibmad;
mod ibnetdisc;
mod ibumad;
mod ibverbs;
mod library;
pub mod link;
mod mlx5;
mod rdmacm;
pub mod real;

pub use library::{Body, Export, Group, Library, Node, Refusal};

/// The library that holds all code and state. The others are ELF filters over it.
pub const CORE: &str = "libsoftverbs.so.0";

/// All that the core exports.
pub const IN_CORE: &[Library] =
    &[ibverbs::LIBRARY, rdmacm::LIBRARY, ibumad::LIBRARY, host::LIBRARY];

/// The libraries of rdma-core that the core stands in for: all but the C library.
pub const LIBRARIES: &[Library] = IN_CORE.split_at(IN_CORE.len() - 1).0;

/// The code of libibmad and libibnetdisc, which are built on libibumad and share no state with the
/// core. It is not preloaded: only the programs that use it load it.
pub const MAD_CORE: &str = "libsoftverbs-mad.so.0";

/// The filters over that.
pub const IN_MAD_CORE: &[Library] = &[ibmad::LIBRARY, ibnetdisc::LIBRARY];

/// The vendor libraries, each of which takes effect only with an adapter of its driver.
///
/// Every program loads the core, so a vendor's names there would hide the system's library on every
/// adapter. The core has their code under other names, and each of these libraries jumps to it.
pub const VENDORS: &[Library] = &[mlx5::LIBRARY, efa::LIBRARY];
