//! Taking a MAD to its destination, and back again if an agent there answers it (IBA 14.2.2).

use softverbs_proto::ids::{Lid, Pkey};

use crate::agent::{self, Visit};
use crate::bits::{Bits, bits};
use crate::counters::Traffic;
use crate::forward::{Cause, Heading, Stop};
use crate::link::PortState;
use crate::mad::{self, CLASS, MAD_LEN, METHOD, RETURNING, Status, class, method};
use crate::state::{Changes, Port};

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

/// A MAD, or all the segments of one RMPP transfer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    /// The far end: the destination of one that is sent, and the source of one that has arrived.
    pub lid: Lid,
    /// The low bits of this end's LID.
    pub path_bits: u8,
    pub sl: u8,
    pub pkey: Pkey,
    pub mad: Vec<u8>,
}

/// Who in the subnet itself takes a request.
#[derive(Clone, Copy)]
enum Server {
    Management,
    Performance,
    Administration,
}

impl Packet {
    /// Makes a request that has come to this end port the start of its response.
    pub fn turn_around(&mut self, end: Port<'_>) {
        self.pkey = end.key_for(self.pkey).unwrap_or(self.pkey);
        self.mad.resize(MAD_LEN, 0);
        mad::turn_around(&mut self.mad);
    }

    fn traffic(&self) -> Traffic {
        let packets = self.mad.len().div_ceil(MAD_LEN) as u64;
        let sl = (!class::is_subnet_management(self.mad[CLASS])).then_some(self.sl);
        Traffic { packets, bytes: packets * (MAD_LEN + HEADERS) as u64, is_multicast: false, sl }
    }

    fn server(&self, end: Port<'_>) -> Option<Server> {
        let (class, method) = (self.mad[CLASS], self.mad[METHOD]);
        let is_built_in = || end.subnet.built_in_manager() == Some(end);
        if class::is_subnet_management(class) {
            let for_manager =
                method == method::TRAP || agent::is_for_manager(&self.mad) && !is_built_in();
            return (method & method::RESPONSE == 0 && !for_manager).then_some(Server::Management);
        }
        match class {
            _ if mad::is_response(&self.mad) => None,
            class::PERFORMANCE => Some(Server::Performance),
            class::ADMINISTRATION if is_built_in() => Some(Server::Administration),
            _ => None,
        }
    }
}

impl<'a> Port<'a> {
    /// Sends a MAD from this end port, and gives the end port whose programs get it, or its answer.
    /// The packet is then as they receive it. `now` counts seconds.
    ///
    /// Callers take turns at requests to the administrator that are not queries.
    pub fn send(
        self,
        packet: &mut Packet,
        now: u32,
        changes: &mut Changes,
    ) -> Result<Self, Stop<'a>> {
        let has_header = packet.mad.len() >= mad::HEADER_LEN;
        if !has_header || packet.mad.len() < MAD_LEN && !mad::rmpp::is_active(&packet.mad) {
            return self.stop(Cause::Malformed);
        }
        let input = self.deliver(packet, changes)?;
        let Some(server) = packet.server(input.end()) else { return Ok(input.end()) };
        let (method, source) = (packet.mad[METHOD], packet.lid);
        let mut visit = Visit { input, is_local: input == self, method, source, now, changes };
        if method == method::TRAP_REPRESS {
            visit.repress(&packet.mad);
            return input.stop(Cause::Malformed);
        }
        if matches!(server, Server::Management) && !visit.check_key(&packet.mad) {
            return input.end().stop(Cause::ManagementKey);
        }
        packet.turn_around(input.end());
        // First, since an agent answers before it does what would cut the way back.
        let back = input.end().deliver(packet, visit.changes);
        let version = if matches!(server, Server::Administration) { 2 } else { 1 };
        let outcome = match server {
            _ if packet.mad[..3] != [1, packet.mad[CLASS], version] => Err(Status::BAD_VERSION),
            Server::Management => visit.manage(&mut packet.mad),
            Server::Performance => visit.measure(&mut packet.mad),
            Server::Administration => visit.administer(&mut packet.mad),
        };
        if let Err(status) = outcome {
            status.write(&mut packet.mad);
        }
        back.map(Port::end)
    }

    /// Gives the port by which the packet enters its destination.
    fn deliver(self, packet: &mut Packet, changes: &mut Changes) -> Result<Self, Stop<'a>> {
        if packet.mad[CLASS] == class::DIRECTED {
            return self.direct(packet);
        }
        let low_bits = |port: Self, bits: u16| bits & ((1 << port.lmc()) - 1);
        let source = Lid(self.lid().0 | low_bits(self, packet.path_bits.into()));
        let input =
            self.route(packet, packet.lid).inspect_err(|stop| stop.count(source, changes))?;
        packet.path_bits = low_bits(input.end(), packet.lid.0) as u8;
        packet.lid = source;
        Ok(input)
    }

    fn route(self, packet: &Packet, dlid: Lid) -> Result<Self, Stop<'a>> {
        let pkey = (!class::is_subnet_management(packet.mad[CLASS])).then_some(packet.pkey);
        // An adapter's own agents need no link.
        if self.has_lid(dlid) {
            return Ok(self);
        }
        self.follow(Heading { dlid, sl: packet.sl, pkey }, |port| port.carry(packet.traffic()))
    }

    /// A directed route, with a part that goes by LID before or after it.
    fn direct(self, packet: &mut Packet) -> Result<Self, Stop<'a>> {
        let (hops, traffic) = (usize::from(packet.mad[HOP_COUNT]), packet.traffic());
        if hops > MAX_HOPS {
            return self.stop(Cause::Malformed);
        }
        let returning = RETURNING.get(&packet.mad) != 0;
        let is_routed = |lid: &Lid| ![Lid(0), PERMISSIVE_LID].contains(lid);
        let ends =
            if returning { [DIRECTED_DLID, DIRECTED_SLID] } else { [DIRECTED_SLID, DIRECTED_DLID] };
        let [near, far] =
            ends.map(|field| Some(Lid(field.get(&packet.mad) as u16)).filter(is_routed));

        let mut input = self;
        if near.is_some() && is_routed(&packet.lid) {
            input = self.route(packet, packet.lid)?;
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
            input = input.end().route(packet, lid)?;
        }
        Ok(input)
    }
}
