//! What `softverbs status` and iproute2's `rdma` learn of a fabric's processes.

mod listeners;
mod netlink;
mod objects;
mod report;
mod resources;
mod survey;

pub use listeners::Listing;
pub use netlink::answer_netlink;
pub(crate) use report::answer;
pub use resources::{ListedId, list_cm_ids_with};
pub use survey::{Condition, Process, adapters, await_rule, survey};
