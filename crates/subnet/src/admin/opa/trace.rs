//! TraceRecord: the nodes that a path goes through.

use softverbs_proto::ids::{Lid, Pkey};

use crate::admin::path::{DESTINATION, PKEY, SL, SOURCE, find_paths};
use crate::admin::query::{Form, NO_RECORDS, Query};
use crate::bits::bits;
use crate::forward::Heading;
use crate::mad::Status;
use crate::state::Port;
use crate::travel::follow;

const FORM: Form = Form { len: 40, widths: &[] };
/// The specification lets an administrator disguise GUIDs. Clients take this disguise off.
const DISGUISE: u64 = 0x5555_5555;

/// The query is a PathRecord's, which must name both ends.
pub(super) fn trace(query: &mut Query<'_>) -> Result<(), Status> {
    let mut search = Query { is_table: false, records: Vec::new(), ..*query };
    find_paths(&mut search)?;
    let path = Some(search.records).filter(|it| !it.is_empty()).ok_or(NO_RECORDS)?;
    let [slid, dlid] = [SOURCE, DESTINATION].map(|side| Lid(side.lid.1.get(&path) as u16));
    let heading =
        Heading { dlid, sl: SL.get(&path) as u8, pkey: Some(Pkey(PKEY.get(&path) as u16)) };
    let source = query.subnet.end_with_lid(slid).ok_or(NO_RECORDS)?;

    // Each node's way in and way out.
    let (mut passages, mut entry) = (Vec::new(), source);
    let arrival = follow(source, heading, |exit| {
        passages.push((std::mem::replace(&mut entry, exit.peer().unwrap_or(exit)), exit));
    });
    passages.push((entry, arrival.map_err(|_| NO_RECORDS)?.end()));
    let pattern = query.pattern(&FORM);
    passages
        .into_iter()
        .try_for_each(|(entry, exit)| query.offer(&pattern, |record| describe(entry, exit, record)))
}

/// A switch's ports go by their numbers, and a host's by its GUID.
fn describe(entry: Port<'_>, exit: Port<'_>, record: &mut [u8]) {
    let node = entry.node();
    record[3] = node.kind() as u8;
    if node.is_switch() {
        record[4..6].copy_from_slice(&[entry.number(), exit.number()]);
    }
    let port_guid = if node.is_switch() { 0 } else { entry.guid() };
    for (at, guid) in (8..).step_by(8).zip([node.guid(), node.system_guid(), port_guid, 0]) {
        bits(at, 0, 64).set(record, guid ^ DISGUISE);
    }
}
