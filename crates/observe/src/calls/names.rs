//! What the name of a call tells, and which call a thread is in.

use std::cell::Cell;

thread_local! {
    static LATEST: Cell<&'static str> = const { Cell::new("a call") };
}

/// The set-up call that this thread began last.
pub fn latest() -> &'static str {
    LATEST.get()
}

pub fn set_latest(name: &'static str) {
    LATEST.set(name);
}

/// Whether the call is one that a program makes on its way out.
pub fn is_teardown(name: &str) -> bool {
    is_destruction(name) || name.contains("detach") || name.contains("disconnect")
}

pub fn is_destruction(name: &str) -> bool {
    ["destroy", "dealloc", "dereg", "close", "free"].iter().any(|verb| name.contains(verb))
}
