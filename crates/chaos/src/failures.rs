//! The freedom `failed-wc`.

use softverbs_proto::ids::{Lid, Qpn};
use softverbs_proto::work::{Completion, CompletionFlags, CompletionOpcode, Status};

use crate::freedom::Freedom;
use crate::plan::{Question, Schedule};

/// Of a failed completion, only `wr_id`, `status`, `qp_num` and `vendor_err` are valid (IBA 11.4.2.1).
pub fn scramble(schedule: Schedule, place: u64, completion: &mut Completion) {
    use CompletionOpcode::{Read, Receive, ReceiveWriteWithImm, Send, Write};
    let draw = schedule.draw(Question::FailedFields, place) as u32;
    if completion.status == Status::Success
        || !schedule.has(Freedom::FailedWc)
        || draw.is_multiple_of(4)
    {
        return;
    }
    let was_receive = completion.opcode as u32 >= Receive as u32;
    let opcodes: &[_] =
        if was_receive { &[Send, Write, Read] } else { &[Receive, ReceiveWriteWithImm] };
    *completion = Completion {
        opcode: opcodes[(draw / 4) as usize % opcodes.len()],
        flags: CompletionFlags::from_bits_retain((draw >> 8) as u8 & 3),
        sl: (draw >> 12) as u8 & 15,
        byte_len: draw.rotate_left(7),
        imm: !draw,
        src_qpn: Qpn::new(draw >> 8),
        slid: Lid((draw >> 16) as u16),
        ..*completion
    };
}
