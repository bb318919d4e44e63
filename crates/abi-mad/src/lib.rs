//! The C interface of libibmad and libibnetdisc. It converts, and holds no logic.
//!
//! It reaches the fabric through libibumad's C interface alone, and is linked into a shared object
//! of its own, so that only the programs that use it load it.
//!
//! # Pointers
//!
//! A parameter that points to one structure is an `Option` of a reference, so that null gets
//! `EINVAL`. Functions that take buffers are `unsafe`: each buffer must be null, or as long as the
//! header says. Their `unsafe` blocks rest on that contract.

mod c;
mod mad;
mod netdisc;
mod umad;

include!(concat!(env!("OUT_DIR"), "/stubs.rs"));
