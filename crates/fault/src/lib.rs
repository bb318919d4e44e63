//! Fault rules: `ACTION,key=value,...`, and which calls and operations each one applies to.
//!
//! Nothing here does I/O or reads a clock. `docs/faults.md` is the language's reference; a rule
//! that is accepted once keeps its meaning.

#![forbid(unsafe_code)]

mod calls;
mod dice;
mod error;
mod event;
mod operations;
mod parse;
mod rule;
mod script;
mod values;
mod words;

pub use calls::{CALLS, Calls, POLLING_CALLS};
pub use dice::Dice;
pub use error::{MAX_RULE_LEN, RuleError};
pub use event::{Event, Process, Subject};
pub use rule::{Action, Phase, Rule};
pub use script::script_of;
pub use values::duration as parse_duration;
pub use words::{errno_name, status_name};

/// In one run, and on one fabric.
pub const MAX_RULES: usize = 64;
/// Stands between the rules of a list, and so in none of them.
pub const SEPARATOR: char = ';';
