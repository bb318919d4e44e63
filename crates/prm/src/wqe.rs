//! Work queue elements (WQEs).
//!
//! A send queue is a ring of basic blocks of 64 bytes. A WQE starts a block, and is a series of
//! segments of 16 bytes: control, an address vector on UD and DC, a remote address, an atomic's
//! operands, and then data.

use softverbs_proto::address::LinkLayer;
use softverbs_proto::ids::{Key, Qpn};
use softverbs_proto::work::{Opcode, SendFlags, Sge};

use crate::av::Av;
use crate::field::{Field, field};

pub const BLOCK: usize = 64;
pub const SEGMENT: usize = 16;
/// The control segment has six bits for their number.
pub const MAX_SEGMENTS: usize = 63;
pub const MAX_LEN: usize = (MAX_SEGMENTS * SEGMENT).next_multiple_of(BLOCK);

const OPCODE_MODIFIER: Field = field(0, 8);
const INDEX: Field = field(8, 16);
const OPCODE: Field = field(0x18, 8);
const QPN: Field = field(0x20, 24);
const SEGMENTS: Field = field(0x3a, 6);
const FENCE_MODE: Field = field(0x58, 3);
const WANTS_CQE: Field = field(0x5c, 1);
const SOLICITED: Field = field(0x5e, 1);
const IMMEDIATE: Field = field(0x60, 32);

const IS_INLINE: Field = field(0, 1);
const BYTE_COUNT: Field = field(1, 31);
const INLINE_COUNT: Field = field(22, 10);
const LKEY: Field = field(0x20, 32);
const ADDRESS: Field = field(0x40, 64);

const NOP: u8 = 0;
/// With no bytes, it ends the list of a receive WQE.
const INVALID_LKEY: Key = Key(0x100);

const OPCODES: [(u8, Opcode); 8] = [
    (0x01, Opcode::SendWithInvalidate),
    (0x08, Opcode::Write),
    (0x09, Opcode::WriteWithImm),
    (0x0a, Opcode::Send),
    (0x0b, Opcode::SendWithImm),
    (0x10, Opcode::Read),
    (0x11, Opcode::CompareSwap),
    (0x12, Opcode::FetchAdd),
];

/// The adapter's number for an opcode that WQEs can have.
pub fn code_of(opcode: Opcode) -> Option<u8> {
    OPCODES.iter().find(|entry| entry.1 == opcode).map(|entry| entry.0)
}

/// Why a send WQE is not executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("its control segment names QP {0}; put the QP's own number there")]
    OtherQp(Qpn),
    #[error(
        "its control segment has the index {0}; give it the count of basic blocks before it, and \
         ring the doorbell only for WQEs that are written"
    )]
    WrongIndex(u16),
    #[error("its opcode {0:#04x} is unknown, or one that softverbs does not provide")]
    Opcode(u8),
    #[error("its opcode modifier is {0}, and must be 0")]
    Modifier(u8),
    #[error("ds is {0}, too few segments of 16 bytes for its {1}")]
    TooShort(u8, &'static str),
    #[error("its {0} bytes of inline data run past the {1} segments that ds counts")]
    InlineOverrun(u32, u8),
    #[error("a read or an atomic cannot have inline data")]
    InlineResult,
    #[error("it has inline data after a data pointer, which softverbs does not provide")]
    InlineAfterPointer,
    #[error("it takes {0} basic blocks, but the doorbell record counts only {1} more")]
    PastDoorbell(u16, u16),
    #[error("the doorbell record is {0} basic blocks ahead, in a queue of {1}")]
    Overrun(u16, u32),
}

/// The segment that every send WQE starts with.
#[derive(Clone, Copy, Debug)]
pub struct Control<'a>(pub &'a [u8]);

impl Control<'_> {
    pub fn opcode(self) -> u8 {
        OPCODE.get(self.0) as u8
    }

    fn segments(self) -> u8 {
        SEGMENTS.get(self.0) as u8
    }

    /// Even a WQE that claims to have no segment takes one.
    pub fn blocks(self) -> u16 {
        (usize::from(self.segments()) * SEGMENT).div_ceil(BLOCK).max(1) as u16
    }

    pub fn flags(self) -> SendFlags {
        let mut flags = SendFlags::empty();
        // The first mode waits only for local operations, which are over at once.
        flags.set(SendFlags::FENCE, FENCE_MODE.get(self.0) > 1);
        flags.set(SendFlags::SIGNALED, WANTS_CQE.is_set(self.0));
        flags.set(SendFlags::SOLICITED, SOLICITED.is_set(self.0));
        flags
    }
}

/// What decoding needs to know of the QP.
#[derive(Clone, Copy, Debug)]
pub struct Sender {
    pub qpn: Qpn,
    /// Present if its WQEs have an address vector.
    pub addresses: Option<LinkLayer>,
}

/// A request's own bytes: those that were inline, and then those that the pointers lead to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Data {
    pub inline: Vec<u8>,
    pub pointers: Vec<Sge>,
}

/// A send WQE, less its data. Fields that the opcode has no use for are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub opcode: Opcode,
    /// An immediate with its bytes in the order that they came in, or the key to invalidate.
    pub imm: u32,
    pub av: Option<Av>,
    pub remote_addr: u64,
    pub rkey: Key,
    pub compare_add: u64,
    pub swap: u64,
}

/// Decodes the WQE that starts at the block with this index. `None` for a NOP.
pub fn decode(
    wqe: &[u8],
    index: u16,
    sender: Sender,
    data: &mut Data,
) -> Result<Option<Request>, Malformed> {
    let (code, count) = (Control(wqe).opcode(), Control(wqe).segments());
    let (qpn, its_index) = (Qpn::new(QPN.get(wqe)), INDEX.get(wqe) as u16);
    let short = |what| Malformed::TooShort(count, what);
    let mut rest =
        wqe.get(SEGMENT..usize::from(count) * SEGMENT).ok_or(short("control segment"))?;
    if qpn != sender.qpn {
        return Err(Malformed::OtherQp(qpn));
    } else if its_index != index {
        return Err(Malformed::WrongIndex(its_index));
    } else if code == NOP {
        return Ok(None);
    }
    let opcode = OPCODES.iter().find(|entry| entry.0 == code).ok_or(Malformed::Opcode(code))?.1;
    if OPCODE_MODIFIER.is_set(wqe) {
        return Err(Malformed::Modifier(OPCODE_MODIFIER.get(wqe) as u8));
    }
    let av = sender.addresses.map(|link| Av::parse(rest, link).ok_or(short("address vector")));
    let av = av.transpose()?;
    rest = &rest[av.map_or(0, |(_, len)| len)..];
    let mut take = |is_there, what| match is_there {
        true => rest.split_off(..SEGMENT).ok_or(short(what)),
        false => Ok(&[][..]),
    };
    let remote = take(!opcode.is_send(), "remote address")?;
    let operands = take(opcode.is_atomic(), "atomic operands")?;
    let [first, second] = [0, 64].map(|bit| field(bit, 64).get64(operands));
    let (compare_add, swap) =
        if opcode == Opcode::CompareSwap { (second, first) } else { (first, 0) };
    decode_data(rest, count, data)?;
    if opcode.returns_data() && !data.inline.is_empty() {
        return Err(Malformed::InlineResult);
    }
    let imm = match opcode {
        Opcode::SendWithInvalidate => IMMEDIATE.get(wqe),
        _ if opcode.has_immediate() => IMMEDIATE.get(wqe).to_be(),
        _ => 0,
    };
    let (remote_addr, rkey) = (field(0, 64).get64(remote), Key(field(64, 32).get(remote)));
    Ok(Some(Request { opcode, imm, av: av.map(|it| it.0), remote_addr, rkey, compare_add, swap }))
}

fn decode_data(mut rest: &[u8], segments: u8, data: &mut Data) -> Result<(), Malformed> {
    data.inline.clear();
    data.pointers.clear();
    while !rest.is_empty() {
        let mut len = SEGMENT;
        if IS_INLINE.is_set(rest) {
            let count = INLINE_COUNT.get(rest);
            let bytes = rest.get(4..4 + count as usize);
            let bytes = bytes.ok_or(Malformed::InlineOverrun(count, segments))?;
            if count > 0 && !data.pointers.is_empty() {
                return Err(Malformed::InlineAfterPointer);
            }
            data.inline.extend_from_slice(bytes);
            len = (4 + bytes.len()).next_multiple_of(SEGMENT);
        } else {
            data.pointers.push(pointer(rest));
        }
        rest = rest.get(len..).unwrap_or_default();
    }
    Ok(())
}

/// A count of zero stands for 2 GiB, so an empty buffer must be left out.
fn pointer(segment: &[u8]) -> Sge {
    let length = Some(BYTE_COUNT.get(segment)).filter(|&count| count != 0).unwrap_or(1 << 31);
    Sge { addr: ADDRESS.get64(segment), length, lkey: Key(LKEY.get(segment)) }
}

/// The buffers of a receive WQE. That of an SRQ has them after its first segment.
pub fn receive_buffers(segments: &[u8]) -> impl Iterator<Item = Sge> {
    let is_end =
        |segment: &[u8]| !BYTE_COUNT.is_set(segment) && LKEY.get(segment) == INVALID_LKEY.0;
    segments.chunks_exact(SEGMENT).take_while(move |segment| !is_end(segment)).map(pointer)
}

/// In the first segment of an SRQ's WQE, the index of the one that is used after it.
pub const NEXT_INDEX: Field = field(0x10, 16);
