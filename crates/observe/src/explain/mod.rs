//! Explanations: the cause behind a completion status, a lost message or a hang.
//!
//! Each function here is reached only after something has gone wrong.

mod cause;
mod explainer;
mod failures;
pub mod frame;
mod keys;
pub mod one_end;
pub mod requester;
pub mod responder;
pub mod timing;
pub mod waits;
pub mod wire;

pub use cause::{RefusedRequest, TargetQp};
pub use explainer::{COMPLETION, Explainer, PeerView};
pub use failures::FailureCauses;
pub use keys::{KeyUse, range};
