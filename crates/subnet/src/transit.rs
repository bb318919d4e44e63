//! Taking a MAD to its destination, and back again if an agent there answers it (IBA 14.2.2).

use softverbs_proto::ids::{Lid, Pkey};

use crate::accounting::{LaneWalk, carry, count_drop};
use crate::admin::answer_sa_mad;
use crate::admin::opa::performance as performance_admin;
use crate::agent::performance::answer_performance_mad;
use crate::agent::request::Request;
use crate::agent::smp::is_for_manager;
use crate::agent::trap::repress;
use crate::agent::{self, answer_smp, check_key};
use crate::bits::{Bits, bits};
use crate::counters::Traffic;
use crate::forward::{Cause, Heading};
use crate::layout::link::PortState;
use crate::layout::opa::MANAGEMENT;
use crate::mad::{self, CLASS, MAD_LEN, METHOD, RETURNING, Status, class, method, opa};
use crate::packet::Packet;
use crate::state::{Changes, Port};
use crate::travel::{Stop, cross, follow, stop};

const HOP_POINTER: usize = 6;
const HOP_COUNT: usize = 7;
const MAX_HOPS: usize = 63;
pub(crate) const PERMISSIVE_LID: Lid = Lid(0xffff);
/// LRH, BTH, DETH and ICRC.
const HEADERS: usize = 8 + 12 + 8 + 4;

/// Where an SMP has the parts of its directed route.
struct DirectedRoute {
    slid: Bits,
    dlid: Bits,
    initial_path: usize,
    return_path: usize,
}

const ROUTE: DirectedRoute = DirectedRoute {
    slid: bits(32, 0, 16),
    dlid: bits(34, 0, 16),
    initial_path: 128,
    return_path: 192,
};
const OPA_ROUTE: DirectedRoute = DirectedRoute {
    slid: bits(32, 0, 32),
    dlid: bits(36, 0, 32),
    initial_path: 40,
    return_path: 104,
};

/// Who in the subnet itself takes a request.
#[derive(Clone, Copy)]
enum Server {
    Management,
    Performance,
    Administration,
    /// Only Omni-Path has one.
    PerformanceAdministration,
}

fn traffic_of(packet: &Packet) -> Traffic {
    let len = packet.mad.len();
    let packets = len.div_ceil(mad::segment_len(&packet.mad));
    let bytes = packets * HEADERS + if opa::is_opa(&packet.mad) { len } else { packets * MAD_LEN };
    let sl = (!class::is_subnet_management(packet.mad[CLASS])).then_some(packet.sl);
    Traffic { packets: packets as u64, bytes: bytes as u64, is_multicast: false, sl }
}

/// Whether it is one of Omni-Path's MADs, on a subnet that knows those.
fn is_opa(port: Port<'_>, mad: &[u8]) -> bool {
    port.subnet.is_omni_path() && opa::is_opa(mad)
}

fn is_whole(from: Port<'_>, mad: &[u8]) -> bool {
    match mad.len() {
        ..mad::HEADER_LEN => false,
        len if is_opa(from, mad) => len >= opa::smp_data(mad),
        len => len >= MAD_LEN || mad::rmpp::is_active(mad),
    }
}

/// On Omni-Path, only full members of the management partition may manage other nodes, and limited
/// members their own.
fn may_manage(request: &Request<'_, '_>, pkey: Pkey) -> bool {
    pkey == Pkey::FULL_MANAGEMENT || request.is_local && pkey == Pkey::LIMITED_MANAGEMENT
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
        _ if is_built_in()
            && is_opa(end, &packet.mad)
            && performance_admin::is_addressed(&packet.mad) =>
        {
            Some(Server::PerformanceAdministration)
        }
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
    if !is_whole(from, &packet.mad) {
        return stop(from, Cause::Malformed);
    }
    let input = deliver(from, packet, changes)?;
    let Some(server) = server_for(packet, input.end()) else { return Ok(input.end()) };
    let (method, source) = (packet.mad[METHOD], packet.lid);
    let mut request = Request { input, is_local: input == from, method, source, now, changes };
    if method == method::TRAP_REPRESS {
        repress(&mut request, &packet.mad);
        return stop(input, Cause::Malformed);
    }
    let is_opa = is_opa(from, &packet.mad);
    let needs_pkey = match server {
        // hfi1 answers the InfiniBand SMPs of its own programs whatever their P_Key.
        Server::Management => is_opa || from.subnet.is_omni_path() && !request.is_local,
        Server::Performance | Server::PerformanceAdministration => is_opa,
        Server::Administration => false,
    };
    if needs_pkey && !may_manage(&request, packet.pkey) {
        return stop(input.end(), Cause::ManagementPartition(packet.pkey));
    } else if matches!(server, Server::Management) && !check_key(&mut request, &packet.mad) {
        return stop(input.end(), Cause::ManagementKey);
    }
    packet.turn_around(input.end());
    // A management agent answers before it does what would cut the way back. Where only the work
    // tells how long the response is, that comes first, so that ports count the response rightly.
    let is_sent_first = match server {
        Server::Management => true,
        Server::Performance => !is_opa,
        Server::Administration | Server::PerformanceAdministration => false,
    };
    let back = is_sent_first.then(|| deliver(input.end(), packet, request.changes));
    let outcome = match is_opa {
        true => serve_opa(server, &mut request, &mut packet.mad),
        false => serve(server, &mut request, &mut packet.mad),
    };
    if let Err(status) = outcome {
        status.write(&mut packet.mad);
    }
    back.unwrap_or_else(|| deliver(input.end(), packet, request.changes)).map(Port::end)
}

fn serve(server: Server, request: &mut Request<'_, '_>, mad: &mut Vec<u8>) -> Result<(), Status> {
    let version = if matches!(server, Server::Administration) { 2 } else { 1 };
    match server {
        _ if mad[..3] != [1, mad[CLASS], version] => Err(Status::BAD_VERSION),
        Server::Management if request.input.subnet.is_omni_path() => {
            agent::opa::answer_infiniband_smp(request, mad)
        }
        Server::Management => answer_smp(request, mad),
        Server::Performance => answer_performance_mad(request, mad),
        Server::Administration => answer_sa_mad(request, mad),
        Server::PerformanceAdministration => Err(Status::BAD_VERSION),
    }
}

/// The server gets the MAD with room for the longest response, and cuts it to the length of its own.
fn serve_opa(
    server: Server,
    request: &mut Request<'_, '_>,
    mad: &mut Vec<u8>,
) -> Result<(), Status> {
    if mad[mad::CLASS_VERSION] != opa::CLASS_VERSION {
        return Err(Status::BAD_VERSION);
    }
    mad.resize(opa::MAD_LEN, 0);
    match server {
        Server::Management => agent::opa::answer_smp(request, mad),
        Server::Performance => agent::opa::performance::answer_performance_mad(request, mad),
        Server::Administration => answer_sa_mad(request, mad),
        Server::PerformanceAdministration => performance_admin::answer(request, mad),
    }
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
    // That is how a program reaches the agents of an hfi1 port that has no LID yet.
    if packet.lid == PERMISSIVE_LID && from.subnet.is_omni_path() {
        return Ok(from);
    }
    let low_bits = |port: Port<'a>, bits: u16| bits & ((1 << port.lmc()) - 1);
    let source = Lid(from.lid().0 | low_bits(from, packet.path_bits.into()));
    let mut walk = LaneWalk::new(traffic_of(packet).sl);
    let input = route(from, packet, packet.lid, &mut walk)
        .inspect_err(|&stop| count_drop(stop, source, walk.leave_by(stop.at), changes))?;
    packet.path_bits = low_bits(input.end(), packet.lid.0) as u8;
    packet.lid = source;
    Ok(input)
}

fn route<'a>(
    from: Port<'a>,
    packet: &Packet,
    dlid: Lid,
    walk: &mut LaneWalk<'a>,
) -> Result<Port<'a>, Stop<'a>> {
    let pkey = (!class::is_subnet_management(packet.mad[CLASS])).then_some(packet.pkey);
    // An adapter's own agents need no link.
    if from.has_lid(dlid) {
        return Ok(from);
    }
    let visit = |port| carry(port, walk.leave_by(port), traffic_of(packet));
    follow(from, Heading { dlid, sl: packet.sl, pkey }, visit)
}

/// A directed route, with a part that goes by LID before or after it.
fn direct<'a>(from: Port<'a>, packet: &mut Packet) -> Result<Port<'a>, Stop<'a>> {
    let (hops, traffic) = (usize::from(packet.mad[HOP_COUNT]), traffic_of(packet));
    if hops > MAX_HOPS {
        return stop(from, Cause::Malformed);
    }
    let returning = RETURNING.get(&packet.mad) != 0;
    let is_routed = |lid: &Lid| ![Lid(0), PERMISSIVE_LID].contains(lid);
    let is_opa = is_opa(from, &packet.mad);
    let DirectedRoute { slid, dlid, initial_path, return_path } =
        if is_opa { OPA_ROUTE } else { ROUTE };
    let ends = if returning { [dlid, slid] } else { [slid, dlid] };
    let read = |field: Bits| match field.get(&packet.mad) {
        lid if is_opa && lid != PERMISSIVE_LID.0.into() => opa::narrow(lid as u32),
        lid => Some(Lid(lid as u16)),
    };
    let [Some(near), Some(far)] = ends.map(read) else { return stop(from, Cause::Malformed) };
    let [near, far] = [near, far].map(|lid| Some(lid).filter(is_routed));

    let mut input = from;
    if near.is_some() && is_routed(&packet.lid) {
        input = route(from, packet, packet.lid, &mut LaneWalk::new(None))?;
    }
    for step in 0..hops {
        let hop = if returning { hops - step } else { step + 1 };
        let number = packet.mad[hop + if returning { return_path } else { initial_path }];
        let output = match input.node().is_switch() {
            true => input.node().port(number),
            // Programs know each port of a host as port 1 of an adapter.
            false => Some(input).filter(|_| step == 0 && [1, input.number()].contains(&number)),
        };
        let output = output.map_or(stop(input, Cause::Malformed), Ok)?;
        input = cross(output, PortState::Init)?;
        carry(output, MANAGEMENT, traffic);
        if !returning {
            packet.mad[return_path + hop] = input.number();
        }
    }
    packet.mad[HOP_POINTER] = if returning { 0 } else { hops as u8 + 1 };
    (packet.lid, packet.path_bits) = (PERMISSIVE_LID, 0);
    if let Some(lid) = far {
        packet.lid = input.end().lid();
        input = route(input.end(), packet, lid, &mut LaneWalk::new(None))?;
    }
    Ok(input)
}
