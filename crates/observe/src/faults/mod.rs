//! Failing on demand: applies the rules of the run and of the fabric to this process.
//!
//! Each decision about a work request is made when it is posted, so that it follows from the
//! program's order and not from any timing.

mod rule;
mod rule_set;
mod timed;
mod work;

pub use rule_set::{ActiveRules, RuleSet};
pub use timed::{AdapterMasks, TimedState, is_ruled_down, read_timed_rules, with_ruled_gids};
pub use work::{InjectedFault, Obstacle, ReceiveRules, SendRules, post_receive};
