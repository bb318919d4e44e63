//! Joins what the two ends of each cable say, and runs the file's commands.

use std::collections::HashMap;
use std::mem;

use super::draft::{Action, Cable, Command, Draft, Reference, Target};
use super::problem::{Cause, Fault, Place, excerpt};
use super::scan::Rate;
use crate::{NodeId, PortId, Speed};

/// For each cable, by its lower end: the first line that names it, and what is known of its rate.
type Claims = HashMap<PortId, (Place, Rate)>;

pub(super) fn connect(draft: &mut Draft) -> Result<(), Fault> {
    let mut claims = Claims::new();
    let mut open_ended = Vec::new();
    for cable in mem::take(&mut draft.cables) {
        match resolve(draft, &cable.far) {
            Some(Target { node, port: Some(number) }) => {
                plug(draft, &mut claims, &cable, node, number)?
            }
            Some(Target { node, port: None }) => open_ended.push((cable, node)),
            None => draft.report.warn(cable.place, || Cause::NoRecord(excerpt(&cable.far.name))),
        }
    }

    // Where a line leaves out the far port, that is the one which points back, or the first free.
    let wishes: HashMap<_, _> = open_ended.iter().map(|(cable, far)| (cable.near, *far)).collect();
    for (cable, far) in &open_ended {
        let link = draft.topology[cable.near].link;
        let free = || {
            let ports = (1..=draft.topology[*far].port_count()).map(|number| far.port(number));
            ports.filter(|&port| port != cable.near && draft.topology[port].link.is_none())
        };
        let port = (link.map(|link| link.peer).filter(|peer| peer.node == *far))
            .or_else(|| free().find(|port| wishes.get(port) == Some(&cable.near.node)))
            .or_else(|| free().find(|port| !wishes.contains_key(port)))
            .ok_or_else(|| Cause::NoFreePort(draft.label(far.port(0))).at(cable.place))?;
        plug(draft, &mut claims, cable, *far, port.number)?;
    }

    for command in mem::take(&mut draft.commands) {
        run(draft, &mut claims, command)?;
    }
    Ok(())
}

fn resolve(draft: &Draft, reference: &Reference) -> Option<Target> {
    let target = draft.find(&reference.name)?;
    Some(Target { port: target.port.or(reference.port), ..target })
}

fn plug(
    draft: &mut Draft,
    claims: &mut Claims,
    cable: &Cable,
    node: NodeId,
    number: u8,
) -> Result<(), Fault> {
    let Cable { place, near, far_guid, rate, .. } = *cable;
    let far = draft.port(node, number).map_err(|cause| cause.at(place))?;
    if near == far {
        return Err(Cause::SelfLink(draft.label(near)).at(place));
    }
    for (port, wanted) in [(near, far), (far, near)] {
        if let Some(link) = draft.topology[port].link.filter(|link| link.peer != wanted) {
            let at = draft.report.locate(claims[&port.min(link.peer)].0);
            let (port, peer) = (draft.label(port), draft.label(link.peer));
            return Err(Cause::PortTaken { port, peer, at }.at(place));
        }
    }
    if let Some(guid) = far_guid {
        draft.set_port_guid(far, guid, place).map_err(|cause| cause.at(place))?;
    }

    // A link trains to what its slower end can do.
    let (_, known) = claims.entry(near.min(far)).or_insert((place, rate));
    let (ours, theirs) = (rate.or(*known), known.or(rate));
    *known = Rate { width: ours.width.min(theirs.width), speed: ours.speed.min(theirs.speed) };
    let (width, speed) = (known.width.unwrap_or_default(), known.speed.unwrap_or(Speed::Sdr));
    if (ours.width, ours.speed) != (theirs.width, theirs.speed) {
        draft.report.warn(place, || Cause::RatesDiffer(format!("{width}{speed}")));
    }
    draft.topology.connect(near, far, width, speed);
    Ok(())
}

fn run(draft: &mut Draft, claims: &mut Claims, command: Command) -> Result<(), Fault> {
    let Command { place, subject, action } = command;
    let Some(Target { node, port }) = resolve(draft, &subject) else {
        draft.report.warn(place, || Cause::NoTarget(excerpt(&subject.name)));
        return Ok(());
    };
    // On a switch, commands name port 0 for the addresses.
    let port = port.filter(|&number| number != 0 || !draft.topology[node].is_switch());
    let near = draft.port(node, port.unwrap_or(1)).map_err(|cause| cause.at(place))?;
    match action {
        Action::Link(far) => match resolve(draft, &far) {
            Some(target) => {
                let cable = Cable { place, near, far, far_guid: None, rate: Rate::default() };
                plug(draft, claims, &cable, target.node, target.port.unwrap_or(1))?;
            }
            None => draft.report.warn(place, || Cause::NoRecord(excerpt(&far.name))),
        },
        Action::Unlink => {
            let last = port.unwrap_or(draft.topology[node].port_count());
            for near in (near.number..=last).map(|number| node.port(number)) {
                if let Some(link) = draft.topology[near].link.take() {
                    draft.topology[link.peer].link = None;
                    claims.remove(&near.min(link.peer));
                }
            }
        }
        Action::Guid(guid) if port.is_none() => draft.topology[node].guid = guid,
        Action::Guid(guid) => {
            let port = draft.end_port(near);
            draft.topology[port].guid = guid;
        }
        Action::Lid(lid, lmc) => draft.set_lid(near, lid, lmc, place),
    }
    Ok(())
}
