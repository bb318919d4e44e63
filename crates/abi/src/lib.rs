//! rdma-core's C interface, over the softverbs adapter. It converts, and holds no logic.
//!
//! `softverbs-exports` says which function stands behind each symbol. The `softverbs` command's
//! build script links this archive into the libraries that programs load.
//!
//! # Pointers
//!
//! A parameter that points to one structure or object is an `Option` of a reference, so that null
//! gets `EINVAL`; that any other value is valid is the C caller's side of the contract. Functions
//! that follow further pointers, or take arrays, are `unsafe` and say what they need.

mod arguments;
mod cm;
mod efa;
mod errno;
mod host;
mod inventory;
mod mlx5;
mod object;
mod public;
mod quarantine;
mod refuse;
mod rsocket;
mod sanitizer;
mod section;
mod umad;
mod verbs;

use softverbs_sys as sys;

#[global_allocator]
static HEAP: softverbs_os::heap::Allocator = softverbs_os::heap::Allocator;

include!(concat!(env!("OUT_DIR"), "/stubs.rs"));
