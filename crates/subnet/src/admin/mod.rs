//! The built-in subnet administrator (IBA 15).

mod inform;
mod listing;
mod multicast;
mod multipath;
pub(crate) mod opa;
mod path;
mod query;
mod records;
mod selector;
mod service;

use softverbs_wire::mad::MAD_LEN;

use crate::agent::request::Request;
use crate::bits::{Bits, bits};
use crate::mad::{self, ATTRIBUTE, CLASS_PORT_INFO, HEADER_LEN, MODIFIER, Status, method, rmpp};
use inform::{find_subscriptions, subscribe};
use multicast::{find_members, join, leave};
use multipath::find_paths_among;
use path::find_paths;
use query::{DATA, INVALID_REQUEST, NO_RECORDS, Query};
use records::find_records;
use service::{delete_service, find_services, register_service};

const RECORD_WORDS: Bits = bits(44, 0, 16);
const COMPONENT_MASK: Bits = bits(48, 0, 64);

/// UD multicast, and matching by PortInfo's capability mask.
const CAPABILITIES: u16 = 1 << 9 | 1 << 13;
/// Whole PortInfo records, and the extended speeds in them.
const CAPABILITIES_2: u32 = 1 << 6 | 1 << 7;

const INFORM_INFO: u16 = 0x03;
const SERVICE_RECORD: u16 = 0x31;
const PATH_RECORD: u16 = 0x35;
const MEMBER_RECORD: u16 = 0x38;
const MULTIPATH_RECORD: u16 = 0x3a;
const INFORM_INFO_RECORD: u16 = 0xf3;

/// Turns a request into its response, which for a table is a whole RMPP transfer.
pub fn answer_sa_mad(request: &mut Request<'_, '_>, mad: &mut Vec<u8>) -> Result<(), Status> {
    let mut query = Query {
        subnet: request.input.subnet,
        template: *mad[DATA..].first_chunk().ok_or(INVALID_REQUEST)?,
        mask: COMPONENT_MASK.get(mad),
        modifier: MODIFIER.get(mad) as u32,
        is_table: matches!(
            request.method,
            method::GET_TABLE | method::GET_TRACE_TABLE | method::GET_MULTI
        ),
        record_len: 0,
        records: Vec::new(),
    };
    let attribute = ATTRIBUTE.get(mad) as u16;
    let mut outcome = match mad::opa::is_opa(mad) {
        true => opa::serve(request, attribute, &mut query),
        false => serve(request, attribute, &mut query),
    };
    if outcome.is_ok() && query.records.is_empty() && !query.is_table {
        outcome = Err(NO_RECORDS);
    }
    if request.method == method::GET_MULTI {
        ATTRIBUTE.set(mad, PATH_RECORD);
    }
    mad.truncate(DATA);
    // The RMPP header and the SM_Key.
    mad[HEADER_LEN..DATA - 8].fill(0);
    if outcome.is_ok() {
        RECORD_WORDS.set(mad, query.record_len as u64 / 8);
        mad.append(&mut query.records);
    }
    if query.is_table {
        rmpp::seal(mad);
    } else {
        // Only Omni-Path has records that need more.
        mad.resize(mad.len().max(MAD_LEN), 0);
    }
    outcome
}

fn serve(
    request: &mut Request<'_, '_>,
    attribute: u16,
    query: &mut Query<'_>,
) -> Result<(), Status> {
    use method::{DELETE, GET, GET_MULTI, GET_TABLE, SET};
    // A join or a leave changes the multicast tables.
    request.changes.paths |= matches!((request.method, attribute), (SET | DELETE, MEMBER_RECORD));
    match (request.method, attribute) {
        (GET, CLASS_PORT_INFO) => {
            query.answer(&[0; 72]);
            mad::class_port_info(&mut query.records, 2, CAPABILITIES, CAPABILITIES_2);
            Ok(())
        }
        (GET | GET_TABLE, PATH_RECORD) => find_paths(query),
        (GET | GET_TABLE, MEMBER_RECORD) => find_members(query),
        (GET | GET_TABLE, SERVICE_RECORD) => find_services(query, request.now),
        (GET | GET_TABLE, INFORM_INFO_RECORD) => find_subscriptions(query),
        (GET | GET_TABLE, _) => find_records(query, attribute, request.now),
        (GET_MULTI, MULTIPATH_RECORD) => find_paths_among(query),
        (SET, MEMBER_RECORD) => join(query, request.changes),
        (DELETE, MEMBER_RECORD) => leave(query, request.changes),
        (SET, INFORM_INFO) => subscribe(query, query.subnet.end_with_lid(request.source)),
        (SET, SERVICE_RECORD) => register_service(query, request.now),
        (DELETE, SERVICE_RECORD) => delete_service(query, request.now),
        (SET | DELETE | GET_MULTI, _) => Err(Status::UNSUPPORTED),
        _ => Err(Status::BAD_METHOD),
    }
}
