//! The parts of a process's report to `softverbs status` that are the same on every adapter.

use softverbs_proto::ids::Key;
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
