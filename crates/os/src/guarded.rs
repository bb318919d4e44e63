//! The only instructions that touch registered memory, or bytes that other processes share.
//!
//! They are leaf functions that use no stack and lie side by side, so a fault in any of them is
//! recognised by its program counter alone, and undone by resuming at `softverbs_guarded_fault`.
//! Each returns true, or false from there.

use std::arch::global_asm;

unsafe extern "C" {
    /// On x86-64 it changes no register but `rax`, `rcx`, `xmm0` and those of its arguments.
    fn softverbs_guarded_copy(to: *mut u8, from: *const u8, len: usize) -> bool;
    /// Needs AVX, and at least 128 bytes.
    #[cfg(target_arch = "x86_64")]
    fn softverbs_guarded_copy_wide(to: *mut u8, from: *const u8, len: usize) -> bool;
    /// Needs AVX. Copies twice `half` bytes; `to` and `half` are multiples of 64, and not zero.
    #[cfg(target_arch = "x86_64")]
    fn softverbs_guarded_copy_halves(to: *mut u8, from: *const u8, half: usize) -> bool;
    /// Needs AVX-512 and VPCLMULQDQ. Copies `len` bytes, which is a multiple of 256 and not zero, and
    /// moves four zeros and then them through a CRC-32's register. See [`crate::memory::load_with_crc`].
    #[cfg(target_arch = "x86_64")]
    pub(crate) fn softverbs_guarded_copy_folding(
        to: *mut u8,
        from: *const u8,
        len: usize,
        register: &mut u32,
        factors: &[[u64; 2]; 9],
    ) -> bool;
    /// Goes around the caches. `to` and `len` are multiples of 64, and `len` is not zero.
    pub(crate) fn softverbs_guarded_stream(to: *mut u8, from: *const u8, len: usize) -> bool;
    /// One string instruction, which moves each aligned word in one piece. `len` is a multiple of 8.
    pub(crate) fn softverbs_guarded_string(to: *mut u8, from: *const u8, len: usize) -> bool;
    /// `*old` gets what `*at` held.
    pub(crate) fn softverbs_guarded_swap(
        at: *mut u64,
        expected: u64,
        new: u64,
        old: *mut u64,
    ) -> bool;
    pub(crate) fn softverbs_guarded_add(at: *mut u64, add: u64, old: *mut u64) -> bool;
    fn softverbs_guarded_fault() -> bool;
}

/// If `len` is under 16 or a multiple of 8, every move starts and ends a multiple of 8 bytes into the
/// range, except for those of the last few bytes.
///
/// # Safety
/// The ranges do not overlap, and each is ours to use in that way or else faults.
#[inline(always)]
pub(crate) unsafe fn copy(to: *mut u8, from: *const u8, len: usize) -> bool {
    #[cfg(target_arch = "x86_64")]
    if len < 128 {
        let done: u32;
        // SAFETY: the caller's promise. Unlike an ordinary call, this one names the few registers
        // that change, so the caller need not save the others.
        unsafe {
            std::arch::asm!(
                "call {}", sym softverbs_guarded_copy, out("eax") done, out("rcx") _, out("xmm0") _,
                inout("rdi") to => _, inout("rsi") from => _, inout("rdx") len => _,
            );
        }
        return done != 0;
    }
    // SAFETY: the caller's promise.
    unsafe { copy_long(to, from, len) }
}

/// # Safety
/// As for [`copy`]. On x86-64, `len` is at least 128.
#[cold]
unsafe fn copy_long(to: *mut u8, from: *const u8, len: usize) -> bool {
    // Not `rep movsb`, which is ten times slower on some processors when the two are misaligned.
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx") {
        // SAFETY: the caller's promise, and the checks above.
        return unsafe { softverbs_guarded_copy_wide(to, from, len) };
    }
    // SAFETY: the caller's promise.
    unsafe { softverbs_guarded_copy(to, from, len) }
}

/// As [`copy`], for kilobytes whose cache lines another processor has. They come a quarter faster
/// when there are two runs of them to fetch at once.
///
/// # Safety
/// As for [`copy`], and `len` is at least 256.
#[cold]
pub(crate) unsafe fn copy_from_afar(to: *mut u8, from: *const u8, len: usize) -> bool {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx") {
        let head = to.addr().wrapping_neg() % 64;
        let half = (len - head) / 128 * 64;
        let tail = head + 2 * half;
        // SAFETY: the three parts make up the caller's ranges, and the middle one is aligned.
        return unsafe {
            copy(to, from, head)
                && softverbs_guarded_copy_halves(to.wrapping_add(head), from.add(head), half)
                && copy(to.wrapping_add(tail), from.add(tail), len - tail)
        };
    }
    // SAFETY: the caller's promise.
    unsafe { copy(to, from, len) }
}

macro_rules! function {
    ($name:literal) => {
        concat!(
            ".globl ",
            $name,
            "\n.hidden ",
            $name,
            "\n.type ",
            $name,
            ", %function\n",
            $name,
            ":"
        )
    };
}

#[cfg(target_arch = "x86_64")]
global_asm!(
    ".pushsection .text.softverbs_guarded, \"ax\", @progbits",
    ".p2align 6",
    function!("softverbs_guarded_copy"),
    "mov eax, 1",
    "cmp rdx, 16",
    "jae 4f",
    // Under 16 bytes: 8, 4, 2 and 1 of them, each moved once.
    "test dl, 8",
    "jz 2f",
    "mov rcx, [rsi]",
    "mov [rdi], rcx",
    "test dl, 7",
    "jz 3f",
    "add rsi, 8",
    "add rdi, 8",
    "2: test dl, 4",
    "jz 2f",
    "mov ecx, [rsi]",
    "mov [rdi], ecx",
    "add rsi, 4",
    "add rdi, 4",
    "2: test dl, 2",
    "jz 2f",
    "movzx ecx, word ptr [rsi]",
    "mov [rdi], cx",
    "add rsi, 2",
    "add rdi, 2",
    "2: test dl, 1",
    "jz 3f",
    "movzx ecx, byte ptr [rsi]",
    "mov [rdi], cl",
    "3: ret",
    "4: xor ecx, ecx",
    "sub rdx, 16",
    "5: movups xmm0, [rsi + rcx]",
    "movups [rdi + rcx], xmm0",
    "add rcx, 16",
    "cmp rcx, rdx",
    "jb 5b",
    "movups xmm0, [rsi + rdx]",
    "movups [rdi + rdx], xmm0",
    "ret",
    function!("softverbs_guarded_copy_wide"),
    // The first and the last 64 bytes as they lie, and those between with stores that are as well
    // aligned as a step of whole words allows.
    "vmovups ymm0, [rsi]",
    "vmovups ymm1, [rsi + 32]",
    "vmovups [rdi], ymm0",
    "vmovups [rdi + 32], ymm1",
    "mov ecx, edi",
    "not ecx",
    "and ecx, 63",
    "inc ecx",
    "and ecx, -8",
    "sub rdx, 64",
    "6: vmovups ymm0, [rsi + rcx]",
    "vmovups ymm1, [rsi + rcx + 32]",
    "vmovups [rdi + rcx], ymm0",
    "vmovups [rdi + rcx + 32], ymm1",
    "add rcx, 64",
    "cmp rcx, rdx",
    "jb 6b",
    "vmovups ymm0, [rsi + rdx]",
    "vmovups ymm1, [rsi + rdx + 32]",
    "vmovups [rdi + rdx], ymm0",
    "vmovups [rdi + rdx + 32], ymm1",
    "vzeroupper",
    "mov eax, 1",
    "ret",
    function!("softverbs_guarded_copy_halves"),
    "lea rcx, [rsi + rdx]",
    ".p2align 5",
    "8: vmovups ymm0, [rsi]",
    "vmovups ymm1, [rsi + 32]",
    "vmovaps [rdi], ymm0",
    "vmovaps [rdi + 32], ymm1",
    "vmovups ymm0, [rsi + rdx]",
    "vmovups ymm1, [rsi + rdx + 32]",
    "vmovaps [rdi + rdx], ymm0",
    "vmovaps [rdi + rdx + 32], ymm1",
    "add rsi, 64",
    "add rdi, 64",
    "cmp rsi, rcx",
    "jb 8b",
    "vzeroupper",
    "mov eax, 1",
    "ret",
    // Its wide registers are those from zmm16 up, which need no `vzeroupper`.
    function!("softverbs_guarded_copy_folding"),
    ".macro softverbs_fold sum, next",
    r"vpclmulqdq zmm22, \sum, zmm20, 0x00",
    r"vpclmulqdq \sum, \sum, zmm20, 0x11",
    r"vpternlogq \sum, zmm22, \next, 0x96",
    ".endm",
    // Multiplies the first four bytes of `from` by one of the two factors at `at`.
    ".macro softverbs_multiply from, at, which",
    r"vpmovzxdq xmm1, \from",
    r"vpclmulqdq xmm1, xmm1, [r8 + \at], \which << 4",
    ".endm",
    ".macro softverbs_move line, register",
    r"prefetcht0 [rsi + 64 * (\line) + 1024]",
    r"prefetchw [rdi + 64 * (\line) + 1024]",
    r"vmovdqu64 \register, [rsi + 64 * (\line)]",
    r"vmovdqu64 [rdi + 64 * (\line)], \register",
    ".endm",
    ".irp sum, 16, 17, 18, 19",
    r"softverbs_move \sum-16, zmm\sum",
    ".endr",
    "vmovd xmm0, [rcx]",
    "softverbs_multiply xmm0, 112, 0",
    "vpxorq zmm16, zmm16, zmm1",
    "vbroadcasti32x4 zmm20, [r8]",
    "jmp 3f",
    ".p2align 5",
    "2: add rsi, 256",
    "add rdi, 256",
    ".irp sum, 16, 17, 18, 19",
    r"softverbs_move \sum-16, zmm21",
    r"softverbs_fold zmm\sum, zmm21",
    ".endr",
    "3: sub rdx, 256",
    "jnz 2b",
    "vbroadcasti32x4 zmm20, [r8 + 16]",
    "softverbs_fold zmm16, zmm18",
    "softverbs_fold zmm17, zmm19",
    "vbroadcasti32x4 zmm20, [r8 + 32]",
    "softverbs_fold zmm16, zmm17",
    "vpclmulqdq zmm17, zmm16, [r8 + 48], 0x00",
    "vpclmulqdq zmm16, zmm16, [r8 + 48], 0x11",
    "vpxorq zmm16, zmm16, zmm17",
    "vextracti32x4 xmm1, zmm16, 1",
    "vextracti32x4 xmm2, zmm16, 2",
    "vextracti32x4 xmm3, zmm16, 3",
    "vextracti32x4 xmm0, zmm16, 0",
    "vpxor xmm0, xmm0, xmm1",
    "vpxor xmm2, xmm2, xmm3",
    "vpxor xmm0, xmm0, xmm2",
    "softverbs_multiply xmm0, 112, 0",
    "vpsrldq xmm0, xmm0, 4",
    "vpxor xmm0, xmm0, xmm1",
    // Barrett's reduction: find the quotient, and subtract that many times the polynomial.
    "softverbs_multiply xmm0, 128, 0",
    "softverbs_multiply xmm1, 128, 1",
    "vpxor xmm0, xmm0, xmm1",
    "vpextrd [rcx], xmm0, 1",
    "mov eax, 1",
    "ret",
    function!("softverbs_guarded_stream"),
    "xor ecx, ecx",
    ".p2align 5",
    "7:",
    ".irp at, 0, 16, 32, 48",
    r"movups xmm0, [rsi + rcx + \at]",
    r"movntps [rdi + rcx + \at], xmm0",
    ".endr",
    "add rcx, 64",
    "cmp rcx, rdx",
    "jb 7b",
    // No release store orders these.
    "sfence",
    "mov eax, 1",
    "ret",
    function!("softverbs_guarded_string"),
    "mov rcx, rdx",
    "shr rcx, 3",
    "rep movsq",
    "mov eax, 1",
    "ret",
    function!("softverbs_guarded_swap"),
    "mov rax, rsi",
    "lock cmpxchg [rdi], rdx",
    "mov [rcx], rax",
    "mov eax, 1",
    "ret",
    function!("softverbs_guarded_add"),
    "lock xadd [rdi], rsi",
    "mov [rdx], rsi",
    "mov eax, 1",
    "ret",
    function!("softverbs_guarded_fault"),
    "xor eax, eax",
    "ret",
    ".popsection",
);

#[cfg(target_arch = "aarch64")]
global_asm!(
    ".pushsection .text.softverbs_guarded, \"ax\", @progbits",
    ".p2align 6",
    function!("softverbs_guarded_copy"),
    "2: cmp x2, 32",
    "b.lo 3f",
    "ldp q0, q1, [x1], 32",
    "stp q0, q1, [x0], 32",
    "sub x2, x2, 32",
    "b 2b",
    "3: cmp x2, 8",
    "b.lo 4f",
    "ldr x3, [x1], 8",
    "str x3, [x0], 8",
    "sub x2, x2, 8",
    "b 3b",
    "4: tbz x2, 2, 4f",
    "ldr w3, [x1], 4",
    "str w3, [x0], 4",
    "4: tbz x2, 1, 4f",
    "ldrh w3, [x1], 2",
    "strh w3, [x0], 2",
    "4: tbz x2, 0, 5f",
    "ldrb w3, [x1]",
    "strb w3, [x0]",
    "5: mov w0, 1",
    "ret",
    // Arm cores switch to streaming by themselves, and few have string instructions.
    function!("softverbs_guarded_stream"),
    function!("softverbs_guarded_string"),
    "b 2b",
    function!("softverbs_guarded_swap"),
    "6: ldaxr x4, [x0]",
    "cmp x4, x1",
    "b.ne 7f",
    "stlxr w5, x2, [x0]",
    "cbnz w5, 6b",
    "7: str x4, [x3]",
    "mov w0, 1",
    "ret",
    function!("softverbs_guarded_add"),
    "8: ldaxr x3, [x0]",
    "add x4, x3, x1",
    "stlxr w5, x4, [x0]",
    "cbnz w5, 8b",
    "str x3, [x2]",
    "mov w0, 1",
    "ret",
    function!("softverbs_guarded_fault"),
    "mov w0, 0",
    "ret",
    ".popsection",
);

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("softverbs runs on x86-64 and AArch64");

/// If `context` was interrupted in one of the functions above, makes that return false.
pub(crate) fn recover(context: &mut libc::ucontext_t) -> bool {
    #[cfg(target_arch = "x86_64")]
    let pc = &mut context.uc_mcontext.gregs[libc::REG_RIP as usize];
    #[cfg(target_arch = "aarch64")]
    let pc = &mut context.uc_mcontext.pc;
    let first = softverbs_guarded_copy as *const () as usize;
    let fault = softverbs_guarded_fault as *const () as usize;
    let ours = (first..fault).contains(&(*pc as usize));
    if ours {
        *pc = fault as _;
    }
    ours
}
