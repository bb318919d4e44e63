//! `--real`: the library that stands in front of the machine's own rdma-core.
//!
//! Programs get the real library's own objects, because vendor libraries and librdmacm look inside
//! them. What we know of each is kept beside it, and found by its address. The calls that rdma-core
//! exports are interposed. Those that its headers make through function pointers are caught by
//! replacing the pointers.
//!
//! Each module imports only later ones:
//!
//! - `entry` has the functions that programs call.
//! - `thread` answers `softverbs status` and peers, sends what is held, and looks for lost wake-ups.
//! - `careful` posts and polls under a fault rule, `--strict` or `--chaos`.
//! - `explain` gathers the facts of a failure for the rules and words of `softverbs-observe`.
//! - `objects` has what we know of devices, contexts and queues.
//!
//! Locks are taken in this order: a CQ's turn, the held requests, a CQ's watch, an object's handle, and
//! then any one other. A provider may hold its own lock on a CQ while we account for a completion, and
//! take that lock while it posts. So nothing that a poll does waits for the held requests.

mod aside;
mod careful;
mod entry;
mod explain;
mod history;
mod objects;
mod original;
mod process;
mod request;
mod status;
mod table;
mod thread;

use softverbs_hooks as host;

#[global_allocator]
static HEAP: softverbs_os::heap::Allocator = softverbs_os::heap::Allocator;

include!(concat!(env!("OUT_DIR"), "/stubs.rs"));
