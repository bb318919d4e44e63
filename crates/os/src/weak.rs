//! References to functions that only some programs have.

/// Declares a static for each C function, which is `None` unless the program started with that
/// function. Stable Rust has no weak references, so the assembler makes them.
macro_rules! weak {
    ($($name:ident = $symbol:literal: $type:ty;)+) => {$(
        std::arch::global_asm!(
            concat!(".pushsection .data.rel.ro.softverbs_weak", $symbol, ",\"aw\""),
            ".balign 8",
            concat!(".weak ", $symbol),
            concat!(".globl softverbs_weak", $symbol),
            concat!(".hidden softverbs_weak", $symbol),
            concat!("softverbs_weak", $symbol, ": .quad ", $symbol),
            ".popsection",
        );

        // SAFETY: the assembly above defines it so, and nothing changes it after loading.
        unsafe extern "C" {
            #[link_name = concat!("softverbs_weak", $symbol)]
            safe static $name: Option<$type>;
        }
    )+};
}

pub(crate) use weak;
