//! The headers of a MAD.

use std::ops::Range;

use crate::address::or_permissive;
pub use crate::class;
use crate::field::Field;
use crate::field::headers::{MAD, PAYLOADS, RMPP, VENDOR};
use crate::{DrPath, Error, PortId, Result};

pub const MAD_BYTES: usize = 256;
pub type Mad = [u8; MAD_BYTES];

pub mod method {
    pub const GET: u32 = 0x01;
    pub const SET: u32 = 0x02;
    pub const SEND: u32 = 0x03;
    pub const TRAP: u32 = 0x05;
    pub const RESPONSE: u32 = 0x80;

    pub fn is_answered(method: u32) -> bool {
        matches!(method, GET | SET | TRAP)
    }
}

const METHOD: Field = MAD.field("MadMethod");
const IS_RESPONSE: Field = MAD.field("MadIsResponse");
const CLASS_VERSION: Field = MAD.field("MadClassVersion");
const CLASS: Field = MAD.field("MadMgmtClass");
const BASE_VERSION: Field = MAD.field("MadBaseVersion");
pub const STATUS: Field = MAD.field("MadStatus");
/// The status without the bit that holds a directed route's direction.
pub const SMP_STATUS: Field = MAD.field("DrSmpStatus");
const DIRECTION: Field = MAD.field("DrSmpDirection");
const HOP_COUNT: Field = MAD.field("DrSmpHopCnt");
const HOP_POINTER: Field = MAD.field("DrSmpHopPtr");
const TID: Field = MAD.field("MadTRID");
const ATTRIBUTE: Field = MAD.field("MadAttr");
const MODIFIER: Field = MAD.field("MadModifier");
const KEY: Field = MAD.field("MadMkey");
const DR_DLID: Field = MAD.field("DrSmpDLID");
const DR_SLID: Field = MAD.field("DrSmpSLID");
const INITIAL_PATH: Field = PAYLOADS.field("DrSmpPath");
const RETURN_PATH: Field = PAYLOADS.field("DrSmpRetPath");
pub(crate) const RECORD_SIZE: Field = MAD.field("SaAttrOffs");
const COMPONENT_MASK: Field = MAD.field("SaCompMask");
const OUI: Field = VENDOR.field("OUI");
const RMPP_VERSION: Field = RMPP.field("RmppVers");
const RMPP_TYPE: Field = RMPP.field("RmppType");
const RMPP_TIME: Field = RMPP.field("RmppResp");
const RMPP_FLAGS: Field = RMPP.field("RmppFlags");
const RMPP_STATUS: Field = RMPP.field("RmppStatus");
const RMPP_DATA: [Field; 2] = [RMPP.field("RmppData1"), RMPP.field("RmppData2")];

/// `ib_rpc_v1_t`, which differs from `ib_rpc_t` in using its padding for `error`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Rpc {
    /// The class, below the version of this structure.
    pub class_and_version: u32,
    pub method: u32,
    pub attribute: u32,
    pub modifier: u32,
    pub status: u32,
    pub data_offset: i32,
    pub data_size: i32,
    /// The M_Key or CC_Key.
    pub key: u64,
    /// Zero asks for a new one.
    pub tid: u64,
    pub component_mask: u64,
    /// In units of eight bytes.
    pub record_size: u32,
    pub timeout_ms: i32,
    pub oui: u32,
    pub error: i32,
}

/// `ib_rmpp_hdr_t`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Rmpp {
    pub kind: u32,
    pub flags: u32,
    pub status: u32,
    pub data: [u32; 2],
}

/// The half of a MAD's transaction id that its sender chose. The rest names the agent.
pub fn tid(mad: &Mad) -> u32 {
    TID.get64(mad) as u32
}

impl Rpc {
    /// A request whose attribute fills `data` of the MAD.
    pub fn new(class: u8, method: u32, attribute: u32, modifier: u32, data: Range<usize>) -> Self {
        let (data_offset, data_size) = (data.start as i32, data.len() as i32);
        let class_and_version = class.into();
        Self {
            class_and_version,
            method,
            attribute,
            modifier,
            data_offset,
            data_size,
            ..Self::default()
        }
    }

    /// The headers that answer `request`.
    pub fn response_to(request: &Mad, status: u32) -> Self {
        let method = match METHOD.get(request) {
            method::SEND => method::SEND,
            method::SET => method::GET | method::RESPONSE,
            method => method | method::RESPONSE,
        };
        let (attribute, modifier) = (ATTRIBUTE.get(request), MODIFIER.get(request));
        let headers = Self::new(CLASS.get(request) as u8, method, attribute, modifier, 0..0);
        Self { status, tid: TID.get64(request), oui: OUI.get(request), ..headers }
    }

    pub fn class(&self) -> u8 {
        self.class_and_version as u8
    }

    /// Whether the caller's structure has `error`, and for congestion control a key after it.
    pub fn is_version_1(&self) -> bool {
        self.class_and_version & 0xf00 == 0x100
    }

    /// Where the attribute lies in the MAD.
    pub fn data(&self) -> Result<Range<usize>> {
        let (start, size) = (self.data_offset as u32 as usize, self.data_size as u32 as usize);
        let fits = start + size <= MAD_BYTES;
        fits.then_some(start..start + size).ok_or(Error::Invalid("the data does not fit in a MAD"))
    }

    /// Writes the headers and `data`, and leaves the rest of `mad` as it is.
    pub fn encode(&self, mad: &mut Mad, path: Option<&DrPath>, data: Option<&[u8]>) -> Result {
        let (class, is_response) = (self.class(), self.method & method::RESPONSE != 0);
        METHOD.set(mad, self.method);
        IS_RESPONSE.set(mad, is_response);
        CLASS_VERSION.set(mad, class::version(class).unwrap_or(1));
        CLASS.set(mad, class);
        BASE_VERSION.set(mad, 1u8);
        STATUS.set(mad, self.status);
        TID.set(mad, self.tid);
        ATTRIBUTE.set(mad, self.attribute);
        MODIFIER.set(mad, self.modifier);
        KEY.set(mad, self.key);
        if class == class::DIRECTED {
            let path = path.filter(|path| path.is_valid());
            let path =
                path.ok_or(Error::Invalid("a directed SMP needs a path of up to 63 hops"))?;
            HOP_COUNT.set(mad, path.hops as u8);
            HOP_POINTER.set(mad, if is_response { (path.hops + 1) as u8 } else { 0 });
            DIRECTION.set(mad, is_response);
            DR_DLID.set(mad, or_permissive(path.dlid));
            DR_SLID.set(mad, or_permissive(path.slid));
            if is_response { RETURN_PATH } else { INITIAL_PATH }.encode(mad, &path.ports);
        } else if class == class::ADMINISTRATION {
            COMPONENT_MASK.set(mad, self.component_mask);
        }
        if let Some(data) = data {
            mad[self.data()?].iter_mut().zip(data).for_each(|(to, from)| *to = *from);
        }
        if class::VENDOR_2.contains(&class) {
            OUI.set(mad, self.oui);
        }
        Ok(())
    }

    /// As [`Rpc::encode`], for a destination and with an RMPP header.
    pub fn build(
        &self,
        mad: &mut Mad,
        to: &PortId,
        rmpp: Option<&Rmpp>,
        data: Option<&[u8]>,
    ) -> Result {
        self.encode(mad, Some(&to.path), data)?;
        if let Some(rmpp) = rmpp.filter(|_| !class::is_subnet(self.class())) {
            RMPP_VERSION.set(mad, 1u8);
            RMPP_TYPE.set(mad, rmpp.kind);
            RMPP_TIME.set(mad, u8::MAX);
            RMPP_FLAGS.set(mad, rmpp.flags);
            RMPP_STATUS.set(mad, rmpp.status);
            RMPP_DATA.iter().zip(rmpp.data).for_each(|(field, word)| field.set(mad, word));
        }
        Ok(())
    }
}

impl Rmpp {
    pub fn decode(mad: &Mad) -> Result<Self> {
        const ACTIVE_OR_FIRST: u32 = 3;
        let (flags, version) = (RMPP_FLAGS.get(mad), RMPP_VERSION.get(mad));
        if flags & ACTIVE_OR_FIRST != 0 && version != 1 {
            return Err(Error::RmppVersion(version));
        }
        let data = RMPP_DATA.map(|field| field.get(mad));
        Ok(Self { kind: RMPP_TYPE.get(mad), flags, status: RMPP_STATUS.get(mad), data })
    }
}
