//! What fits in a send queue of mlx5, which is a ring of basic blocks.
//!
//! The provider sets aside room for the largest request in every entry. The `max_qp_wr` that it
//! reports counts blocks, so few QPs can have that many requests.

use super::model::{Driver, Profile};
use crate::qp::{OverLimit, QpCap, Transport, within};
use crate::work::Opcode;

const BLOCK: u32 = 64;
const SEGMENT: u32 = 16;
/// The length that comes before inline data.
const INLINE_HEADER: u32 = 4;
const MAX_REQUEST: u32 = 1024;

/// The bytes before the data, in the largest request of an extended QP with these operations, or of
/// a plain QP. Bit N of `operations` stands for opcode N.
fn headers(transport: Transport, operations: Option<u64>) -> u32 {
    let has = |opcodes: &[Opcode]| {
        let may = |opcode: &Opcode| operations.is_none_or(|bits| bits >> *opcode as u32 & 1 == 1);
        opcodes.iter().any(|opcode| may(opcode) && opcode.runs_on(transport))
    };
    let operands = if has(&[Opcode::BindWindow, Opcode::LocalInvalidate]) {
        11 * SEGMENT
    } else if has(&[Opcode::CompareSwap, Opcode::FetchAdd]) {
        2 * SEGMENT
    } else if has(&[Opcode::Write, Opcode::WriteWithImm, Opcode::Read]) {
        SEGMENT
    } else {
        0
    };
    let address = match transport {
        Transport::Ud | Transport::Dci => 3 * SEGMENT,
        Transport::Rc | Transport::Uc => 0,
        _ => SEGMENT,
    };
    SEGMENT + address + operands
}

/// Refuses a send queue that mlx5 has no room for. Those of other adapters pass.
pub fn check_basic_blocks(
    profile: &Profile,
    transport: Transport,
    operations: Option<u64>,
    cap: QpCap,
) -> Result<(), OverLimit> {
    if profile.driver != Driver::Mlx5 || transport == Transport::Dct || cap.max_send_wr == 0 {
        return Ok(());
    }
    let (headers, limits) = (headers(transport, operations), &profile.limits);
    let most_inline = MAX_REQUEST - headers - INLINE_HEADER;
    let inline = within("max_inline_data", cap.max_inline_data.into(), most_inline)?;
    let sges = within("max_send_sge", cap.max_send_sge.into(), limits.max_sge)?;
    let data = (sges * SEGMENT).max(if inline == 0 { 0 } else { INLINE_HEADER + inline });
    let (what, blocks) = match (headers + data).div_ceil(BLOCK) {
        1 => ("max_send_wr", 1),
        blocks => {
            ("max_send_wr, with each request taking several of the max_qp_wr blocks,", blocks)
        }
    };
    within(what, cap.max_send_wr.into(), limits.max_qp_wr / blocks).map(drop)
}
