//! The records that describe the whole fabric: its counts of nodes and links, and its partitions.

use softverbs_proto::ids::Pkey;

use crate::admin::query::{Form, Query};
use crate::bits::{Bits, bits};
use crate::layout::link::PortState;
use crate::mad::Status;
use crate::routing::is_in_service;
use crate::state::{Node, Port, Subnet};

/// FabricInfoRecord. Each count of links is a pair: of those to hosts, and of those between switches.
pub(super) fn summarise(subnet: Subnet<'_>) -> [u8; 408] {
    const NODES: [usize; 2] = [0, 1];
    const INTERNAL: [usize; 2] = [2, 4];
    const EXTERNAL: [usize; 2] = [3, 5];
    const DEGRADED: [usize; 2] = [6, 7];
    const OMITTED: [usize; 2] = [8, 9];
    let mut record = [0; _];
    let mut count = |places: [usize; 2], of_switches: bool| {
        let field = bits(4 * places[usize::from(of_switches)], 0, 32);
        let count = field.get(&record);
        field.set(&mut record, count + 1);
    };
    let is_reached =
        |node: &Node<'_>| node.ports().filter(|it| it.id().is_some()).any(is_in_service);
    for node in subnet.nodes().filter(is_reached) {
        count(NODES, node.is_switch());
        for near in node.ports().filter(|port| port.state() != PortState::Down) {
            let Some(far) = near.peer().filter(|far| near.index() < far.index()) else { continue };
            let of_switches = node.is_switch() && far.node().is_switch();
            let is_internal = node.system_guid() == far.node().system_guid();
            count(if is_internal { INTERNAL } else { EXTERNAL }, of_switches);
            if near.state() == PortState::Init {
                count(OMITTED, of_switches);
            } else if is_degraded(near, far) {
                count(DEGRADED, of_switches);
            }
        }
    }
    record
}

fn is_degraded(near: Port<'_>, far: Port<'_>) -> bool {
    near.rate().0 < near.ability().0.min(far.ability().0)
}

/// VFInfoRecord. The built-in manager has a virtual fabric for each partition that it sets up.
pub(super) fn find_virtual_fabrics(query: &mut Query<'_>) -> Result<(), Status> {
    const FORM: Form = Form { len: 128, widths: &[16, 16, 32, 512, 64, 128, 3, 5] };
    const PKEY: Bits = bits(2, 0, 16);
    const NAME: usize = 8;
    const ROUTING_SLS: usize = 103;
    /// The service ID and the multicast GID, with their places. A record repeats the query's.
    const USES: [(u32, std::ops::Range<usize>); 2] = [(4, 72..80), (5, 80..96)];
    let applications = query.subnet.architecture().initial_pkeys()[0];
    let fabrics = [("Default", applications), ("Admin", Pkey::LIMITED_MANAGEMENT)];

    let partition = query.take(1).then(|| Pkey(PKEY.get(&query.template) as u16).partition());
    let uses: Vec<_> = USES.into_iter().filter(|it| query.names(it.0)).map(|it| it.1).collect();
    let (pattern, template) = (query.pattern(&FORM), query.template);
    for (index, (name, pkey)) in (0u16..).zip(fabrics) {
        let serves = uses.is_empty() || pkey == applications;
        if serves && partition.is_none_or(|wanted| wanted == pkey.partition()) {
            query.offer(&pattern, |record| {
                bits(0, 0, 16).set(record, index);
                PKEY.set(record, pkey.0);
                record[NAME..][..name.len()].copy_from_slice(name.as_bytes());
                uses.iter()
                    .for_each(|at| record[at.clone()].copy_from_slice(&template[at.clone()]));
                record[ROUTING_SLS] = 1;
            })?;
        }
    }
    Ok(())
}
