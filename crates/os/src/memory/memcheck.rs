//! Valgrind's client requests, and telling memcheck about writes that it cannot see: those of other
//! processes.

use std::arch::asm;

const MEMCHECK: u64 = u32::from_be_bytes([b'M', b'C', 0, 0]) as u64;

#[derive(Clone, Copy)]
#[repr(u64)]
pub(crate) enum ClientRequest {
    RunningOnValgrind = 0x1001,
    ChangeErrorDisablement = 0x1801,
    MakeNoAccess = MEMCHECK,
    MakeDefined = MEMCHECK + 2,
    Discard = MEMCHECK + 3,
    CheckAddressable = MEMCHECK + 4,
    CreateBlock = MEMCHECK + 10,
    MakeDefinedIfAddressable = MEMCHECK + 11,
}

/// The bytes count as initialised from now on.
#[inline]
pub fn mark_initialised(address: u64, len: u64) {
    ask(ClientRequest::MakeDefinedIfAddressable, [address, len, 0]);
}

pub fn is_under_valgrind() -> bool {
    ask(ClientRequest::RunningOnValgrind, [0; 3]) != 0
}

/// Valgrind's other tools do not answer this request.
pub fn is_under_memcheck() -> bool {
    ask(ClientRequest::MakeDefined, [0; 3]) != 0
}

/// Without Valgrind, it is five idle instructions, and the answer is zero.
#[inline(always)]
pub(crate) fn ask(request: ClientRequest, [first, second, third]: [u64; 3]) -> u64 {
    let request = [request as u64, first, second, third, 0, 0];
    let mut answer = 0;
    // SAFETY: the rotations make two full turns, and the last instruction does nothing. Valgrind
    // recognises them, reads the request, and writes only the register that is declared.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &request, inout("rdx") answer, options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "ror x12, x12, 3", "ror x12, x12, 13", "ror x12, x12, 51", "ror x12, x12, 61",
            "orr x10, x10, x10",
            in("x4") &request, inout("x3") answer, options(nostack),
        );
    }
    answer
}

/// For a ring's payload, whose place the peer writes next. A program may well send padding.
#[inline]
pub fn mark_payload_initialised(payload: &[std::sync::atomic::AtomicU8]) {
    mark_initialised(payload.as_ptr() as u64, payload.len() as u64);
}
