//! The parts of a process's report to `softverbs status` that are the same on every adapter.

use std::fmt;
use std::time::Duration;

use softverbs_proto::ids::{Key, Qpn};
use softverbs_proto::region::{Access, Region, RegionKind};
use softverbs_shm::segment::Segment;

use crate::journal::{self, Counter, ProcessName};
use crate::json::Json;
use crate::object;

/// The kind of message that asks a process for its report, and that comes back with it.
pub const INQUIRY: u64 = 4;

/// What the journal says of its process, with the fields of `objects`.
pub fn process(segment: &Segment, objects: Json) -> Json {
    let errors = journal::last_errors(segment)
        .map(|(age, text)| object! { seconds_ago: age.as_secs(), text: text });
    let counters = Counter::all(segment).map(|(name, count)| (name, count.into()));
    let mut fields = vec![
        ("name", ProcessName::owner_of(segment).name.into()),
        ("counters", Json::Object(counters.collect())),
        ("errors", errors.collect()),
    ];
    if let Json::Object(more) = objects {
        fields.extend(more);
    }
    Json::Object(fields)
}

/// A request that a `delay` rule holds back, or that a `drop` rule has lost and that is to be resent.
pub struct HeldRequest {
    pub qpn: Qpn,
    pub wr_id: u64,
    /// `None` if the rule has been removed since.
    pub rule: Option<String>,
    /// How much longer it is held. `None` if it was lost.
    pub delay: Option<Duration>,
}

impl From<HeldRequest> for Json {
    fn from(held: HeldRequest) -> Self {
        object! {
            wr_id: format!("{:#x}", held.wr_id),
            rule: held.rule,
            remaining_ms: held.delay.map(|delay| delay.as_millis() as u64),
        }
    }
}

impl fmt::Display for HeldRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "request {:#x} of QP {} ", self.wr_id, self.qpn)?;
        match self.delay {
            Some(delay) => write!(f, "is held for another {delay:.1?}")?,
            None => f.write_str("was lost and waits to be sent again")?,
        }
        match &self.rule {
            Some(rule) => write!(f, ", by the rule {rule}"),
            None => f.write_str(", by a rule that has been removed"),
        }
    }
}

/// The name of a value of `enum ibv_port_state`, less `IBV_PORT_`.
pub fn port_state(state: u32) -> &'static str {
    let names = ["NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER"];
    names.get(state as usize).unwrap_or(&names[0])
}

pub fn region(key: Key, region: &Region) -> Json {
    let rights = (region.access - Access::OPTIONAL).iter_names();
    let kind = match region.kind {
        RegionKind::Window | RegionKind::WindowOf(_) => "MW",
        _ => "MR",
    };
    object! {
        key: key.0,
        type: kind.to_owned(),
        pd: region.pd.0,
        address: format!("{:#x}", region.iova),
        length: region.len,
        access: rights.map(|(name, _)| name.to_owned().into()).collect::<Json>(),
    }
}
