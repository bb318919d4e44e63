//! Going through the end ports for a table whose records each start with a LID.

use softverbs_proto::ids::Lid;

use super::query::{Form, Pattern, Query};
use crate::bits::{Bits, bits};
use crate::layout::link::PortState;
use crate::mad::Status;
use crate::routing::is_in_service;
use crate::state::Port;

/// The records of one end port.
pub(super) struct Listing<'q, 'a> {
    pub query: &'q mut Query<'a>,
    pattern: &'q Pattern,
    lid: Bits,
    pub end: Port<'a>,
    pub now: u32,
}

pub(super) type Lister = fn(&mut Listing<'_, '_>) -> Result<(), Status>;

/// Has `list` offer the records of each end port that the query allows. The form's first component
/// is the LID, and any of a port's LIDs names it.
pub(super) fn list_ends(
    query: &mut Query<'_>,
    form: &Form,
    now: u32,
    list: impl Fn(&mut Listing<'_, '_>) -> Result<(), Status>,
) -> Result<(), Status> {
    let lid = bits(0, 0, form.widths[0].into());
    let wanted = query.take(0).then(|| lid.get(&query.template));
    let is_named = |end: &Port<'_>| {
        wanted.is_none_or(|lid| u16::try_from(lid).is_ok_and(|lid| end.has_lid(Lid(lid))))
    };
    let pattern = &query.pattern(form);
    for end in query.subnet.ends().filter(is_named).filter(|&end| is_in_service(end)) {
        list(&mut Listing { query, pattern, lid, end, now })?;
    }
    Ok(())
}

impl<'a> Listing<'_, 'a> {
    pub fn offer(&mut self, fill: impl FnOnce(&mut [u8])) -> Result<(), Status> {
        self.query.offer(self.pattern, |record| {
            self.lid.set(record, self.end.lid().0);
            fill(record);
        })
    }

    /// All ports of a switch, or the end port alone.
    pub fn own_ports(&self) -> impl Iterator<Item = Port<'a>> + use<'a> {
        let end = self.end;
        end.node().ports().filter(move |port| port.end() == end)
    }

    pub fn live_ports(&self) -> impl Iterator<Item = Port<'a>> + use<'a> {
        self.own_ports().filter(|port| port.state() != PortState::Down)
    }

    /// Each with the port at its far end.
    pub fn live_links(&self) -> impl Iterator<Item = (Port<'a>, Port<'a>)> + use<'a> {
        self.live_ports().filter_map(|port| Some((port, port.peer()?)))
    }
}
