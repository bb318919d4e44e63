//! Lets Valgrind's memcheck and AddressSanitizer see what the adapter does to a program's memory.
//!
//! A buffer in flight gets a [`Mark`], so that the checker stops at the line of the program that
//! touches it. The adapter's own copies pass through [`access`], which exempts them from the marks,
//! and has them reported if they reach memory that is not allocated.

mod asan;
mod valgrind;

use std::collections::BTreeMap;
use std::ops::Range;

use crate::fork::ProcessLocal;
use crate::memory::is_under_memcheck;
use crate::sync::Lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checker {
    Valgrind,
    AddressSanitizer,
}

impl Checker {
    pub fn present() -> Option<Self> {
        let valgrind = is_under_memcheck().then_some(Self::Valgrind);
        valgrind.or(asan::is_present().then_some(Self::AddressSanitizer))
    }
}

/// The marked ranges, by their starts. No two overlap.
#[derive(Default)]
struct Marks(BTreeMap<u64, (u64, Option<valgrind::Marked>)>);

fn marks() -> &'static Lock<Marks> {
    static MARKS: ProcessLocal<Lock<Marks>> = ProcessLocal::new();
    MARKS.get_or_init(Lock::default)
}

impl Marks {
    fn overlapping(&self, bytes: Range<u64>) -> impl Iterator<Item = Option<&valgrind::Marked>> {
        let before_end = self.0.range(..bytes.end).rev();
        before_end
            .take_while(move |(_, (end, _))| *end > bytes.start)
            .map(|(_, (_, it))| it.as_ref())
    }

    fn has(&self, address: u64) -> bool {
        self.overlapping(address..address + 1).next().is_some()
    }
}

/// While it lives, the checker reports the program's accesses to some bytes.
pub struct Mark(u64);

impl Mark {
    /// `None` if there is no checker, or if any of the bytes is marked already or not allocated.
    pub fn new(bytes: Range<u64>) -> Option<Self> {
        let checker = Checker::present().filter(|_| !bytes.is_empty())?;
        let marks = &mut *marks().lock();
        if marks.overlapping(bytes.clone()).next().is_some() {
            return None;
        }
        let marked = match checker {
            Checker::Valgrind => Some(valgrind::Marked::new(&bytes, |address| marks.has(address))?),
            Checker::AddressSanitizer => asan::mark(&bytes).then_some(None)?,
        };
        marks.0.insert(bytes.start, (bytes.end, marked));
        Some(Self(bytes.start))
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        let marks = &mut *marks().lock();
        match marks.0.remove(&self.0) {
            Some((end, Some(marked))) => {
                marked.unmark(&(self.0..end), |address| marks.has(address))
            }
            Some((end, None)) => asan::unmark(&(self.0..end)),
            None => {}
        }
    }
}

/// Runs `copy`, in which the adapter reads or writes these bytes. `explain` is called before
/// AddressSanitizer's report, which ends the process.
pub fn access<T>(
    bytes: Range<u64>,
    writes: bool,
    explain: impl FnOnce(),
    copy: impl FnOnce() -> T,
) -> T {
    match Checker::present() {
        None => copy(),
        Some(Checker::AddressSanitizer) => {
            // It does not see our instructions.
            if let Some(address) = asan::first_unallocated(&bytes) {
                explain();
                asan::report(address, bytes.end - address, writes);
            }
            copy()
        }
        Some(Checker::Valgrind) => {
            // It does see them. The lock keeps another thread from marking the bytes meanwhile.
            let marks = marks().lock();
            let marked = || marks.overlapping(bytes.clone()).flatten();
            if marked().next().is_some() && marked().all(|it| it.is_allocated(|at| marks.has(at))) {
                return valgrind::unreported(copy);
            }
            marked().for_each(valgrind::Marked::discard_name);
            if !writes && valgrind::read_overrun(&bytes) {
                valgrind::unreported(copy)
            } else {
                copy()
            }
        }
    }
}

/// Runs `read`, which looks at a program's memory for a check of our own.
pub fn unreported<T>(read: impl FnOnce() -> T) -> T {
    valgrind::unreported(read)
}
