//! The parts of a MAD that say what it is and where it goes (IBA 13.4, 14.2.1 and 13.6).

pub use softverbs_wire::mad::{HEADER_LEN, MAD_LEN};

pub use crate::bits::{Bits, bits};

pub const BASE_VERSION: Bits = bits(0, 0, 8);
pub const CLASS: usize = 1;
pub const CLASS_VERSION: usize = 2;
pub const METHOD: usize = 3;
pub const STATUS: Bits = bits(4, 0, 16);
pub const TRANSACTION: Bits = bits(8, 0, 64);
pub const ATTRIBUTE: Bits = bits(16, 0, 16);
pub const MODIFIER: Bits = bits(20, 0, 32);
/// Where the attribute starts in an SMP and in a performance MAD.
pub(crate) const DATA: usize = 64;

/// The one attribute that every class but subnet management has.
pub(crate) const CLASS_PORT_INFO: u16 = 1;

/// Omni-Path's MADs have the same header. They are only as long as what they carry.
pub mod opa {
    use softverbs_proto::ids::Lid;

    use super::{CLASS, class};

    pub const BASE_VERSION: u8 = 0x80;
    pub const CLASS_VERSION: u8 = 0x80;
    pub const MAD_LEN: usize = 2048;
    const FIRST_MLID: u32 = 0xf000_0000;

    pub fn is_opa(mad: &[u8]) -> bool {
        mad.first() == Some(&BASE_VERSION)
    }

    /// It starts as InfiniBand's does, and names no redirection and no target for traps.
    pub(crate) fn class_port_info(capabilities: u16) -> [u8; 80] {
        let mut info = [0; _];
        super::class_port_info(&mut info, CLASS_VERSION, capabilities, 0);
        info[0] = BASE_VERSION;
        info
    }

    /// Where an SMP's attribute starts.
    pub(crate) fn smp_data(mad: &[u8]) -> usize {
        if mad[CLASS] == class::DIRECTED { 176 } else { 32 }
    }

    /// The 32 bits that stand for a LID in an attribute.
    pub fn widen(lid: Lid) -> u32 {
        match lid.0 {
            0xffff => u32::MAX,
            0xc000.. => FIRST_MLID | u32::from(lid.0 & 0x3fff),
            unicast => unicast.into(),
        }
    }

    /// The reverse. `None` for a LID that only 16B packets can carry, which no port here supports.
    pub fn narrow(lid: u32) -> Option<Lid> {
        let short = Lid(if lid >= FIRST_MLID { 0xc000 } else { 0 } | lid as u16);
        (widen(short) == lid).then_some(short)
    }
}

/// The most bytes that one packet carries of such a MAD.
pub fn segment_len(mad: &[u8]) -> usize {
    if opa::is_opa(mad) { opa::MAD_LEN } else { MAD_LEN }
}

pub mod class {
    pub const LID_ROUTED: u8 = 0x01;
    pub const ADMINISTRATION: u8 = 0x03;
    pub const PERFORMANCE: u8 = 0x04;
    pub const DIRECTED: u8 = 0x81;

    pub const fn is_subnet_management(class: u8) -> bool {
        matches!(class, LID_ROUTED | DIRECTED)
    }

    /// Whether its MADs name a vendor by OUI.
    pub const fn has_oui(class: u8) -> bool {
        matches!(class, 0x30..=0x4f)
    }

    /// The bytes that every segment repeats, if the class can use RMPP.
    pub const fn rmpp_header_len(class: u8) -> Option<usize> {
        match class {
            ADMINISTRATION => Some(56),
            0x06 | 0x10 | 0x12 => Some(64),
            _ if has_oui(class) => Some(40),
            _ => None,
        }
    }
}

pub mod method {
    pub const GET: u8 = 0x01;
    pub const SET: u8 = 0x02;
    pub const TRAP: u8 = 0x05;
    pub const REPORT: u8 = 0x06;
    pub const TRAP_REPRESS: u8 = 0x07;
    pub const GET_TABLE: u8 = 0x12;
    pub const GET_TRACE_TABLE: u8 = 0x13;
    pub const GET_MULTI: u8 = 0x14;
    pub const DELETE: u8 = 0x15;
    pub const RESPONSE: u8 = 0x80;
}

pub mod rmpp {
    use super::{Bits, CLASS, bits, class, segment_len};

    pub const VERSION: usize = 24;
    pub const TYPE: usize = 25;
    pub const LAST: Bits = bits(26, 5, 1);
    pub const FIRST: Bits = bits(26, 6, 1);
    pub const ACTIVE: Bits = bits(26, 7, 1);
    pub const SEGMENT: Bits = bits(28, 0, 32);
    /// In an acknowledgement, the last segment of the window.
    pub const PAYLOAD_LEN: Bits = bits(32, 0, 32);
    pub const HEADER_END: usize = 36;

    pub const DATA: u8 = 1;
    pub const ACK: u8 = 2;

    pub fn is_active(mad: &[u8]) -> bool {
        class::rmpp_header_len(mad[CLASS]).is_some_and(|len| len <= mad.len())
            && ACTIVE.get(mad) != 0
    }

    /// Gives a whole transfer the header of its first segment.
    pub fn seal(mad: &mut [u8]) {
        let header = class::rmpp_header_len(mad[CLASS]).unwrap_or(HEADER_END);
        let data = mad.len() - header;
        let segments = data.div_ceil(segment_len(mad) - header).max(1);
        mad[VERSION..HEADER_END].fill(0);
        (mad[VERSION], mad[TYPE]) = (1, DATA);
        [ACTIVE, FIRST, SEGMENT].iter().for_each(|field| field.set(mad, 1u8));
        LAST.set(mad, segments == 1);
        // The class's own header counts once for each segment.
        PAYLOAD_LEN.set(mad, (data + segments * (header - HEADER_END)) as u64);
    }
}

pub const OUI: Bits = bits(37, 0, 24);

pub(crate) const RETURNING: Bits = bits(4, 0, 1);
const DIRECTED_STATUS: Bits = bits(4, 1, 15);

/// Why an agent refuses a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u16);

impl Status {
    pub const BAD_VERSION: Self = Self(1 << 2);
    pub const BAD_METHOD: Self = Self(2 << 2);
    pub const UNSUPPORTED: Self = Self(3 << 2);
    pub const INVALID: Self = Self(7 << 2);

    pub fn write(self, mad: &mut [u8]) {
        (if mad[CLASS] == class::DIRECTED { DIRECTED_STATUS } else { STATUS }).set(mad, self.0);
    }
}

pub fn is_response(mad: &[u8]) -> bool {
    mad[METHOD] & method::RESPONSE != 0 || mad[METHOD] == method::TRAP_REPRESS
}

/// Makes a request's header that of its response.
pub(crate) fn turn_around(mad: &mut [u8]) {
    mad[METHOD] = method::RESPONSE
        | match mad[METHOD] {
            method::SET => method::GET,
            method::GET_TRACE_TABLE if mad[CLASS] == class::ADMINISTRATION => method::GET_TABLE,
            method => method,
        };
    STATUS.set(mad, 0u16);
    if mad[CLASS] == class::DIRECTED {
        RETURNING.set(mad, true);
    }
}

/// Fills in the start of a ClassPortInfo (IBA 13.4.8.1).
pub(crate) fn class_port_info(data: &mut [u8], version: u8, capabilities: u16, more: u32) {
    /// 4.096 µs × 2^18: about a second.
    const RESPONSE_TIME: u8 = 18;
    data[..2].copy_from_slice(&[1, version]);
    bits(2, 0, 16).set(data, capabilities);
    bits(4, 0, 27).set(data, more);
    bits(7, 3, 5).set(data, RESPONSE_TIME);
}
