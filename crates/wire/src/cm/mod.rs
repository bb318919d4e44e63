//! The InfiniBand communication manager (IBA chapter 12).

mod connection;
mod ip;
mod machine;
mod message;

pub use connection::{Event, State, WrongState};
pub use ip::{IP_HEADER_LEN, IpHeader};
pub use machine::{Machine, answer_without_listener};
pub use message::*;
