//! Turns a fault in the guarded instructions into an error, and passes every other one on.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{mem, ptr};

use crate::guarded;

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// A program may put its own handler over ours and chain to it. Going on top again with the same
/// function would close a loop, so each layer is a function of its own, with its own predecessor.
const LAYERS: [Handler; 8] = [
    handle::<0>,
    handle::<1>,
    handle::<2>,
    handle::<3>,
    handle::<4>,
    handle::<5>,
    handle::<6>,
    handle::<7>,
];
static PREVIOUS: [OnceLock<libc::sigaction>; LAYERS.len()] =
    [const { OnceLock::new() }; LAYERS.len()];
static LAYERS_USED: AtomicUsize = AtomicUsize::new(0);

/// Makes sure that we see SIGSEGV and SIGBUS before the program does.
pub fn catch_faults() {
    for signal in [libc::SIGSEGV, libc::SIGBUS] {
        // SAFETY: zeroes are a valid `sigaction`.
        let mut current: libc::sigaction = unsafe { mem::zeroed() };
        // SAFETY: this only reads the disposition.
        unsafe { libc::sigaction(signal, ptr::null(), &mut current) };
        if LAYERS.iter().any(|&ours| ours as usize == current.sa_sigaction) {
            continue;
        }
        let Some(layer) = layer_over(&current) else { continue };
        let ours = libc::sigaction {
            sa_sigaction: layer as usize,
            sa_flags: (current.sa_flags | libc::SA_SIGINFO | libc::SA_ONSTACK)
                & !libc::SA_RESETHAND,
            ..current
        };
        // SAFETY: the handler is async-signal-safe, and its predecessor is recorded.
        unsafe { libc::sigaction(signal, &ours, ptr::null_mut()) };
    }
}

fn layer_over(current: &libc::sigaction) -> Option<Handler> {
    let is_current = |known: &libc::sigaction| {
        (known.sa_sigaction, known.sa_flags) == (current.sa_sigaction, current.sa_flags)
    };
    let known = PREVIOUS.iter().position(|previous| previous.get().is_some_and(is_current));
    let index = known.unwrap_or_else(|| LAYERS_USED.fetch_add(1, Ordering::Relaxed));
    PREVIOUS.get(index)?.get_or_init(|| *current);
    Some(LAYERS[index])
}

extern "C" fn handle<const LAYER: usize>(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    // SAFETY: the kernel passes both; a handler that chains to us passes them on, or null.
    let (details, interrupted) =
        unsafe { (info.as_ref(), context.cast::<libc::ucontext_t>().as_mut()) };
    let is_fault = details.is_some_and(|details| details.si_code > 0);
    if is_fault && interrupted.is_some_and(guarded::recover) {
        return;
    }
    let Some(previous) = PREVIOUS[LAYER].get() else { return };
    // SAFETY: these calls are async-signal-safe, and the program's handler has the type that its
    // flags say.
    unsafe {
        match previous.sa_sigaction {
            libc::SIG_IGN if !is_fault => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                // A fault repeats when we return, and ends the program at the right instruction.
                libc::signal(signal, libc::SIG_DFL);
                if !is_fault {
                    libc::raise(signal);
                }
            }
            handler => {
                if previous.sa_flags & libc::SA_RESETHAND != 0 {
                    libc::signal(signal, libc::SIG_DFL);
                }
                if previous.sa_flags & libc::SA_SIGINFO != 0 {
                    mem::transmute::<usize, Handler>(handler)(signal, info, context);
                } else {
                    mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal);
                }
            }
        }
    }
}
