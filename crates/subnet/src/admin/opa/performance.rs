//! The performance administrator, from which opareport takes the counters of ports.
//!
//! It makes no sweeps and keeps no history, but reads the ports when it is asked.

use std::sync::atomic::Ordering::Relaxed;

use softverbs_proto::ids::Lid;

use crate::admin::query::DATA;
use crate::agent::opa::performance::{in_opa_units, link_quality, selected_counters, word};
use crate::agent::request::Request;
use crate::bits::{Bits, bits};
use crate::counters::Counter::{self, *};
use crate::layout::link::PortState;
use crate::mad::{ATTRIBUTE, CLASS_PORT_INFO, HEADER_LEN, OUI, Status, opa, rmpp};
use crate::routing::is_in_service;
use crate::state::{Port, Subnet};

const CLASS: u8 = 0x32;
const VENDOR: u64 = 0x00_066a;

const PORT_COUNTERS: u16 = 0xa3;
const CLEAR_PORT_COUNTERS: u16 = 0xa4;
const CLEAR_ALL_PORT_COUNTERS: u16 = 0xa5;

const NO_PORT: Status = Status(0x0c00);
const NO_IMAGE: Status = Status(0x0f00);

const COUNTERS: [(Counter, Bits); 12] = [
    (XmitData, word(5)),
    (RcvData, word(6)),
    (XmitPackets, word(7)),
    (RcvPackets, word(8)),
    (MulticastXmitPackets, word(9)),
    (MulticastRcvPackets, word(10)),
    (RcvConstraintErrors, word(15)),
    (SwitchRelayErrors, word(16)),
    (XmitDiscards, word(17)),
    (XmitConstraintErrors, word(18)),
    (XmitWait, word(21)),
    (LinkDowned, bits(236, 0, 32)),
];

/// Whether an Omni-Path MAD is of its class.
pub(crate) fn is_addressed(mad: &[u8]) -> bool {
    mad[crate::mad::CLASS] == CLASS && mad.len() >= DATA && OUI.get(mad) == VENDOR
}

/// Writes the ServiceRecord by which clients find it.
pub(in crate::admin) fn write_service(manager: Port<'_>, record: &mut [u8]) {
    const NAME: &[u8] = b"softverbs performance manager";
    /// Its version, and that it is the master.
    const STATE: [u8; 2] = [1, 1];
    bits(0, 0, 64).set(record, 0x1100_d03c_3484_5555u64);
    record[8..24].copy_from_slice(&manager.gid().0);
    // The management partition, and a lease without end.
    record[24..32].copy_from_slice(&[0xff, 0xff, 0, 0, 0xff, 0xff, 0xff, 0xff]);
    record[48..][..NAME.len()].copy_from_slice(NAME);
    record[112..][..STATE.len()].copy_from_slice(&STATE);
}

/// Turns a request into its response. Its header is as long as the subnet administrator's.
pub(crate) fn answer(request: &Request<'_, '_>, mad: &mut Vec<u8>) -> Result<(), Status> {
    let (subnet, id) = (request.input.subnet, ATTRIBUTE.get(mad) as u16);
    mad[HEADER_LEN..rmpp::HEADER_END].fill(0);
    let data = &mad[DATA..];
    let response = match (request.is_set(), id) {
        (Ok(false), CLASS_PORT_INFO) => opa::class_port_info(0).into(),
        (Ok(false), PORT_COUNTERS) => port_counters(named_port(subnet, data)?, data)?,
        (Ok(true), CLEAR_PORT_COUNTERS) => {
            clear(named_port(subnet, data)?, bits(16, 0, 32).get(data));
            data[..24].into()
        }
        (Ok(true), CLEAR_ALL_PORT_COUNTERS) => {
            let ports = subnet.nodes().flat_map(|node| node.ports());
            ports.for_each(|port| clear(port, bits(0, 0, 32).get(data)));
            data[..8].into()
        }
        _ => return Err(Status::UNSUPPORTED),
    };
    mad.splice(DATA.., response);
    Ok(())
}

fn named_port<'a>(subnet: Subnet<'a>, data: &[u8]) -> Result<Port<'a>, Status> {
    let lid = u16::try_from(bits(0, 0, 32).get(data)).ok();
    let end = lid.and_then(|lid| subnet.end_with_lid(Lid(lid))).filter(|&end| is_in_service(end));
    let port = end.and_then(|end| end.node().port(data[4]).filter(|port| port.end() == end));
    port.filter(|port| port.state() != PortState::Down).ok_or(NO_PORT)
}

fn port_counters(port: Port<'_>, request: &[u8]) -> Result<Vec<u8>, Status> {
    /// Since the sweep before.
    const DELTA: Bits = bits(11, 7, 1);
    /// Since a user last reset them here.
    const OF_USER: Bits = bits(11, 4, 1);
    const IMAGE: std::ops::Range<usize> = 24..40;
    const QUALITY: usize = 241;
    if DELTA.get(request) != 0 || request[IMAGE].iter().any(|&byte| byte != 0) {
        return Err(NO_IMAGE);
    }
    let mut response = request[..IMAGE.start].to_vec();
    response.resize(248, 0);
    for (counter, place) in COUNTERS {
        let baseline = port.opa_counters().baseline(counter).filter(|_| OF_USER.get(request) != 0);
        let baseline = baseline.map_or(0, |word| word.load(Relaxed));
        let count = port.counter(counter).wrapping_sub(baseline);
        place.set_saturating(&mut response, in_opa_units(port, counter, count));
    }
    response[QUALITY] = link_quality(port);
    Ok(response)
}

fn clear(port: Port<'_>, mask: u64) {
    for counter in selected_counters(mask) {
        let baseline = port.opa_counters().baseline(counter);
        baseline.inspect(|word| word.store(port.counter(counter), Relaxed));
    }
}
