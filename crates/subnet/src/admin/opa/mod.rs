//! The administrator's records in Omni-Path's formats, and its performance administration.
//!
//! Paths, multicast groups, services and subscriptions are asked for in InfiniBand's formats.

mod fabric;
pub(crate) mod performance;
mod records;
mod trace;

use super::query::Query;
use crate::agent::request::Request;
use crate::mad::method::{GET, GET_TABLE, GET_TRACE_TABLE};
use crate::mad::{CLASS_PORT_INFO, Status, opa};

const TRACE_RECORD: u16 = 0x39;
const VIRTUAL_FABRIC_RECORD: u16 = 0x89;
const FABRIC_INFO_RECORD: u16 = 0x8d;

const UD_MULTICAST: u16 = 1 << 9;

pub(super) fn serve(
    request: &Request<'_, '_>,
    attribute: u16,
    query: &mut Query<'_>,
) -> Result<(), Status> {
    match (request.method, attribute) {
        (GET, CLASS_PORT_INFO) => query.answer(&opa::class_port_info(UD_MULTICAST)),
        (GET, FABRIC_INFO_RECORD) => query.answer(&fabric::summarise(query.subnet)),
        (GET | GET_TABLE, VIRTUAL_FABRIC_RECORD) => fabric::find_virtual_fabrics(query)?,
        (GET_TRACE_TABLE, TRACE_RECORD) => trace::trace(query)?,
        (GET | GET_TABLE, _) => records::find_records(query, attribute, request.now)?,
        _ => return Err(Status::UNSUPPORTED),
    }
    Ok(())
}
