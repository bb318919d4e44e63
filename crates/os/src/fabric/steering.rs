//! The BPF program that picks a socket of a shared UDP port by the packet's QP number.

use std::ops::Range;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_RSH,
    BPF_W,
};
use rustix::io::Errno;

use super::layout::{BLOCK_BITS, BLOCKS};
use crate::udp::Socket;

/// The opcodes of XRC, and its responses among them.
const XRC: Range<u32> = 0xa0..0xc0;
const XRC_RESPONSES: Range<u32> = 0xad..0xb3;
/// The words that end with the BTH's QP number, and with the XRCETH's SRQ number.
const QP_WORD: u32 = 4;
const SRQ_WORD: u32 = 12;

/// Has the kernel give each block's packets to its slot, and all others to `fallback`.
pub fn attach(socket: &Socket, routes: &[(u16, usize)], fallback: u32) -> Result<(), Errno> {
    // `jt` and `jf` are how many steps a jump skips if its condition is true, and if it is false.
    let jump = |code: u32, k, jt, jf| libc::sock_filter { code: code as u16, jt, jf, k };
    let step = |code, k| jump(code, k, 0, 0);
    let mut steps = vec![
        // An XRC request goes to the process that has its SRQ.
        step(BPF_LD | BPF_B | BPF_ABS, 0),
        jump(BPF_JMP | BPF_JGE, XRC.start, 0, 5),
        jump(BPF_JMP | BPF_JGE, XRC.end, 4, 0),
        jump(BPF_JMP | BPF_JGE, XRC_RESPONSES.end, 1, 0),
        jump(BPF_JMP | BPF_JGE, XRC_RESPONSES.start, 2, 0),
        step(BPF_LD | BPF_W | BPF_ABS, SRQ_WORD),
        step(BPF_JMP | BPF_JA, 1),
        step(BPF_LD | BPF_W | BPF_ABS, QP_WORD),
        step(BPF_ALU | BPF_RSH, BLOCK_BITS),
        step(BPF_ALU | BPF_AND, BLOCKS - 1),
    ];
    for &(block, slot) in routes {
        steps.extend([jump(BPF_JMP | BPF_JEQ, block.into(), 0, 1), step(BPF_RET, slot as u32)]);
    }
    if routes.is_empty() {
        // One process has all QPs, so the kernel need not read the packet.
        steps.clear();
    }
    steps.push(step(BPF_RET, fallback));
    // A little-endian `sock_fprog`. The struct itself has padding, which Valgrind would report.
    let program = [steps.len(), steps.as_ptr().expose_provenance()];
    socket.set(libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF, &program)
}
