//! Taking a MAD to its destination, and back again if an agent there answers it (IBA 14.2.2).

use softverbs_proto::ids::Lid;

use crate::admin::answer_sa_mad;
use crate::agent::performance::answer_performance_mad;
use crate::agent::request::Request;
use crate::agent::smp::is_for_manager;
use crate::agent::trap::repress;
use crate::agent::{answer_smp, check_key};
use crate::bits::{Bits, bits};
use crate::counters::Traffic;
use crate::forward::{Cause, Heading};
use crate::layout::link::PortState;
use crate::mad::{self, CLASS, MAD_LEN, METHOD, RETURNING, Status, class, method};
use crate::packet::Packet;
use crate::state::{Changes, Port, Stop};

const HOP_POINTER: usize = 6;
const HOP_COUNT: usize = 7;
const DIRECTED_SLID: Bits = bits(32, 0, 16);
const DIRECTED_DLID: Bits = bits(34, 0, 16);
const INITIAL_PATH: usize = 128;
const RETURN_PATH: usize = 192;
const MAX_HOPS: usize = 63;
pub(crate) const PERMISSIVE_LID: Lid = Lid(0xffff);
/// LRH, BTH, DETH and ICRC.
const HEADERS: usize = 8 + 12 + 8 + 4;

/// Who in the subnet itself takes a request.
#[derive(Clone, Copy)]
enum Server {
    Management,
    Performance,
    Administration,
}

fn traffic_of(packet: &Packet) -> Traffic {
    let packets = packet.mad.len().div_ceil(MAD_LEN) as u64;
    let sl = (!class::is_subnet_management(packet.mad[CLASS])).then_some(packet.sl);
    Traffic { packets, bytes: packets * (MAD_LEN + HEADERS) as u64, is_multicast: false, sl }
}

fn server_for(packet: &Packet, end: Port<'_>) -> Option<Server> {
    let (class, method) = (packet.mad[CLASS], packet.mad[METHOD]);
    let is_built_in = || end.subnet.built_in_manager() == Some(end);
    if class::is_subnet_management(class) {
        let for_manager = method == method::TRAP || is_for_manager(&packet.mad) && !is_built_in();
        return (method & method::RESPONSE == 0 && !for_manager).then_some(Server::Management);
    }
    match class {
        _ if mad::is_response(&packet.mad) => None,
        class::PERFORMANCE => Some(Server::Performance),
        class::ADMINISTRATION if is_built_in() => Some(Server::Administration),
        _ => None,
    }
}

/// Sends a MAD from this end port, and gives the end port whose programs get it, or its answer.
/// The packet is then as they receive it. `now` counts seconds.
///
/// Callers take turns at requests to the administrator that are not queries.
pub fn send<'a>(
    from: Port<'a>,
    packet: &mut Packet,
    now: u32,
    changes: &mut Changes,
) -> Result<Port<'a>, Stop<'a>> {
    let has_header = packet.mad.len() >= mad::HEADER_LEN;
    if !has_header || packet.mad.len() < MAD_LEN && !mad::rmpp::is_active(&packet.mad) {
        return from.stop(Cause::Malformed);
    }
    let input = deliver(from, packet, changes)?;
    let Some(server) = server_for(packet, input.end()) else { return Ok(input.end()) };
    let (method, source) = (packet.mad[METHOD], packet.lid);
    let mut request = Request { input, is_local: input == from, method, source, now, changes };
    if method == method::TRAP_REPRESS {
        repress(&mut request, &packet.mad);
        return input.stop(Cause::Malformed);
    }
    if matches!(server, Server::Management) && !check_key(&mut request, &packet.mad) {
        return input.end().stop(Cause::ManagementKey);
    }
    packet.turn_around(input.end());
    // First, since an agent answers before it does what would cut the way back.
    let back = deliver(input.end(), packet, request.changes);
    let version = if matches!(server, Server::Administration) { 2 } else { 1 };
    let outcome = match server {
        _ if packet.mad[..3] != [1, packet.mad[CLASS], version] => Err(Status::BAD_VERSION),
        Server::Management => answer_smp(&mut request, &mut packet.mad),
        Server::Performance => answer_performance_mad(&mut request, &mut packet.mad),
        Server::Administration => answer_sa_mad(&mut request, &mut packet.mad),
    };
    if let Err(status) = outcome {
        status.write(&mut packet.mad);
    }
    back.map(Port::end)
}

/// Gives the port by which the packet enters its destination.
fn deliver<'a>(
    from: Port<'a>,
    packet: &mut Packet,
    changes: &mut Changes,
) -> Result<Port<'a>, Stop<'a>> {
    if packet.mad[CLASS] == class::DIRECTED {
        return direct(from, packet);
    }
    let low_bits = |port: Port<'a>, bits: u16| bits & ((1 << port.lmc()) - 1);
    let source = Lid(from.lid().0 | low_bits(from, packet.path_bits.into()));
    let input = route(from, packet, packet.lid).inspect_err(|stop| stop.count(source, changes))?;
    packet.path_bits = low_bits(input.end(), packet.lid.0) as u8;
    packet.lid = source;
    Ok(input)
}

fn route<'a>(from: Port<'a>, packet: &Packet, dlid: Lid) -> Result<Port<'a>, Stop<'a>> {
    let pkey = (!class::is_subnet_management(packet.mad[CLASS])).then_some(packet.pkey);
    // An adapter's own agents need no link.
    if from.has_lid(dlid) {
        return Ok(from);
    }
    from.follow(Heading { dlid, sl: packet.sl, pkey }, |port| port.carry(traffic_of(packet)))
}

/// A directed route, with a part that goes by LID before or after it.
fn direct<'a>(from: Port<'a>, packet: &mut Packet) -> Result<Port<'a>, Stop<'a>> {
    let (hops, traffic) = (usize::from(packet.mad[HOP_COUNT]), traffic_of(packet));
    if hops > MAX_HOPS {
        return from.stop(Cause::Malformed);
    }
    let returning = RETURNING.get(&packet.mad) != 0;
    let is_routed = |lid: &Lid| ![Lid(0), PERMISSIVE_LID].contains(lid);
    let ends =
        if returning { [DIRECTED_DLID, DIRECTED_SLID] } else { [DIRECTED_SLID, DIRECTED_DLID] };
    let [near, far] = ends.map(|field| Some(Lid(field.get(&packet.mad) as u16)).filter(is_routed));

    let mut input = from;
    if near.is_some() && is_routed(&packet.lid) {
        input = route(from, packet, packet.lid)?;
    }
    for step in 0..hops {
        let hop = if returning { hops - step } else { step + 1 };
        let number = packet.mad[hop + if returning { RETURN_PATH } else { INITIAL_PATH }];
        let output = match input.node().is_switch() {
            true => input.node().port(number),
            // Programs know each port of a host as port 1 of an adapter.
            false => Some(input).filter(|_| step == 0 && [1, input.number()].contains(&number)),
        };
        let output = output.map_or(input.stop(Cause::Malformed), Ok)?;
        input = output.cross(PortState::Init)?;
        output.carry(traffic);
        if !returning {
            packet.mad[RETURN_PATH + hop] = input.number();
        }
    }
    packet.mad[HOP_POINTER] = if returning { 0 } else { hops as u8 + 1 };
    (packet.lid, packet.path_bits) = (PERMISSIVE_LID, 0);
    if let Some(lid) = far {
        packet.lid = input.end().lid();
        input = route(input.end(), packet, lid)?;
    }
    Ok(input)
}
