//! rsocket, which is part of librdmacm.

pub mod poll;
