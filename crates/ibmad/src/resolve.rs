//! Finds the LID of a port: our own, the subnet manager's, or one known by GUID, GID or text.

use std::net::Ipv6Addr;

use crate::address::{PERMISSIVE_LID, leading_number};
use crate::calls::{self, Request, SaCall, attribute};
use crate::field::Field;
use crate::field::records::{NODE_RECORD, PATH_RECORD};
use crate::field::subnet::{NODE_INFO, PORT_INFO};
use crate::packet::method;
use crate::{Error, Gid, PortId, Result, Transport};

pub const PATH_RECORD_BYTES: usize = 64;
pub const NODE_RECORD_BYTES: usize = 108;

const DEFAULT_PREFIX: u64 = 0xfe80 << 48;
const PORT_GUID: Field = NODE_INFO.field("PortGuid");
const SM_SL: Field = PORT_INFO.field("SMSL");
const DLID: Field = PATH_RECORD.field("PathRecDLid");

/// The port that we send from.
pub struct Local {
    pub lid: u16,
    pub number: u8,
    /// The service level on which it reaches the subnet manager.
    pub sl: u8,
    pub gid: Gid,
}

fn ask_self(port: &impl Transport, attribute: u32) -> Result<[u8; 64]> {
    let mut data = [0; 64];
    calls::subnet(port, &mut PortId::default(), Request::get(attribute, 0, 0), &mut data)?;
    Ok(data)
}

fn gid(prefix: u64, guid: u64) -> Gid {
    (u128::from(prefix) << 64 | u128::from(guid)).to_be_bytes()
}

fn unicast(lid: u64) -> Option<u16> {
    matches!(lid, 1..=0xbfff).then_some(lid as u16)
}

pub fn local(port: &impl Transport) -> Result<Local> {
    let node = ask_self(port, attribute::NODE_INFO)?;
    let info = ask_self(port, attribute::PORT_INFO)?;
    Ok(Local {
        lid: const { PORT_INFO.field("Lid") }.get(&info) as u16,
        number: const { NODE_INFO.field("LocalPort") }.get(&node) as u8,
        sl: SM_SL.get(&info) as u8,
        gid: gid(const { PORT_INFO.field("GidPrefix") }.get64(&info), PORT_GUID.get64(&node)),
    })
}

pub fn manager(port: &impl Transport) -> Result<PortId> {
    let info = ask_self(port, attribute::PORT_INFO)?;
    let lid = unicast(const { PORT_INFO.field("SMLid") }.get64(&info)).ok_or(Error::NoManager)?;
    let sl = SM_SL.get(&info) as u8;
    Ok(PortId { lid: lid.into(), sl, ..PortId::default() })
}

fn get_record(
    port: &impl Transport,
    sa: &mut PortId,
    attribute: u32,
    component_mask: u64,
    record: &mut [u8],
) -> Result {
    let mut call = SaCall { attribute, component_mask, method: method::GET, ..SaCall::default() };
    calls::administration(port, sa, &mut call, 0, record)
}

/// Fills `record` with a PathRecord, and returns its destination LID.
pub fn path(
    port: &impl Transport,
    sa: &mut PortId,
    from: &Gid,
    to: &Gid,
    record: &mut [u8],
) -> Result<u16> {
    const ATTRIBUTE: u32 = 0x35;
    const DGID_AND_SGID: u64 = 1 << 2 | 1 << 3;
    record.fill(0);
    const { PATH_RECORD.field("PathRecDGid") }.encode(record, to);
    const { PATH_RECORD.field("PathRecSGid") }.encode(record, from);
    get_record(port, sa, ATTRIBUTE, DGID_AND_SGID, record)?;
    Ok(DLID.get(record) as u16)
}

/// Fills `record` with the NodeRecord of a port.
pub fn node(port: &impl Transport, sa: &mut PortId, guid: u64, record: &mut [u8]) -> Result {
    const ATTRIBUTE: u32 = 0x11;
    const BY_PORT_GUID: u64 = 1 << 8;
    record.fill(0);
    const { NODE_RECORD.field("PortGuid") }.set(record, guid);
    get_record(port, sa, ATTRIBUTE, BY_PORT_GUID, record)
}

/// Runs `query` with the given administrator, or else the one at the subnet manager's port.
fn with_sa<T>(
    port: &impl Transport,
    sa: Option<&mut PortId>,
    query: impl FnOnce(&mut PortId) -> Result<T>,
) -> Result<T> {
    match sa {
        Some(sa) => query(sa),
        None => query(&mut manager(port)?),
    }
}

pub fn by_gid(
    port: &impl Transport,
    id: &mut PortId,
    gid: &Gid,
    sa: Option<&mut PortId>,
) -> Result {
    id.lid = with_sa(port, sa, |sa| path(port, sa, gid, gid, &mut [0; PATH_RECORD_BYTES]))?.into();
    Ok(())
}

/// Goes by the GID in `id`, once that has a prefix and `guid`.
pub fn by_guid(
    port: &impl Transport,
    id: &mut PortId,
    guid: Option<u64>,
    sa: Option<&mut PortId>,
) -> Result {
    with_sa(port, sa, |sa| {
        let own = gid(DEFAULT_PREFIX, PORT_GUID.get64(&ask_self(port, attribute::NODE_INFO)?));
        let given = u128::from_be_bytes(id.gid);
        let prefix = Some((given >> 64) as u64).filter(|&prefix| prefix != 0);
        id.gid = gid(prefix.unwrap_or(DEFAULT_PREFIX), guid.unwrap_or(given as u64));
        let mut record = [0; PATH_RECORD_BYTES];
        id.lid = path(port, sa, &own, &id.gid, &mut record)?.into();
        id.sl = const { PATH_RECORD.field("PathRecSL") }.get(&record) as u8;
        Ok(())
    })
}

/// Reads an address of the kind that `enum MAD_DEST` numbers.
pub fn by_text(
    port: &impl Transport,
    text: &str,
    kind: u32,
    sa: Option<&mut PortId>,
) -> Result<PortId> {
    const LID: u32 = 0;
    const DIRECTED: u32 = 1;
    const GUID: u32 = 2;
    const LID_THEN_DIRECTED: u32 = 3;
    const GID: u32 = 4;
    const BAD: Error = Error::Invalid("not an address of that kind");

    let mut id = PortId::default();
    let (number, rest) = leading_number(text, 0);
    match kind {
        LID => id.set_lid(unicast(number).ok_or(BAD)?),
        DIRECTED => id.path.parse(text, 0, 0),
        GUID if number != 0 => by_guid(port, &mut id, Some(number), sa)?,
        LID_THEN_DIRECTED => {
            id.set_lid(unicast(number).ok_or(BAD)?);
            id.path.parse(rest.get(1..).unwrap_or(""), local(port)?.lid, PERMISSIVE_LID);
        }
        GID => by_gid(port, &mut id, &text.parse::<Ipv6Addr>().or(Err(BAD))?.octets(), sa)?,
        _ => return Err(BAD),
    }
    if id.path.hops < 0 { Err(BAD) } else { Ok(id) }
}
