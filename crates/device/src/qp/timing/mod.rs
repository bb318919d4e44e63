//! A QP whose path has a rate or a delay, or that has a rate limit of its own.
//!
//! The requester is the usual one. `departure` holds each fragment back until it has had its time on
//! the links, the carrier's delay line keeps it while it travels, and `state` keeps its response for
//! the way back. A QP with none of these reasons has no such state, and comes here only to find that
//! out.

pub mod departure;
pub mod paths;
pub mod state;
