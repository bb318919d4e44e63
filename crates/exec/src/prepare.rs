//! What comes between a process's call and the C library's, when it starts a program or a shell.

use std::ffi::CStr;

use rustix::io::Errno;
use softverbs_os::cancellation;
use softverbs_os::settings::environ::Environ;
use softverbs_os::settings::{QUIET, REAL};

use crate::inherit::{Inheritance, PRELOAD, is_set};
use crate::reach::{Program, is_readable};
use crate::scratch::with_text;

/// Whether a child could load the libraries of this list. The last stands for all.
fn can_load(preloads: &CStr) -> bool {
    let separator = preloads.to_bytes().iter().rposition(|&byte| byte == b':');
    is_readable(&preloads[separator.map_or(0, |at| at + 1)..])
}

/// Calls `start` with the environment that the program is to have in place of `given`. The settings
/// come from `own`, the process's, which is not read if `given` has them.
///
/// Most programs that are started have nothing to do with RDMA, so only one whose file shows that it
/// does is told to be out of reach.
pub fn prepare<'a, T>(
    program: Program,
    given: Environ<'a>,
    own: Environ<'a>,
    start: impl FnOnce(Environ) -> T,
) -> Result<T, Errno> {
    let child = Inheritance::new(given, || own.settings());
    let Some(preloads) = child.get(PRELOAD.ours).filter(|_| !child.leaves()) else {
        return child.with_environ(start);
    };
    let can_load = can_load(preloads);
    // Closing the program's file would be a cancellation point, which these calls are not.
    let finding = cancellation::postponed(|| program.inspect(can_load)).filter(|it| it.uses_rdma);
    let is_on = |switch| child.get(switch).is_some_and(is_set);
    finding.iter().filter(|_| !is_on(QUIET)).for_each(|it| it.tell(program, is_on(REAL)));
    match finding {
        Some(finding) if finding.forbids_preloading() => child.leaving().with_environ(start),
        // The loader would only complain of each library.
        _ if !can_load => Ok(start(given)),
        _ => child.with_environ(start),
    }
}

/// Calls `start` with the line for `system` or `popen`, whose shell gets the process's own environment.
///
/// Other threads may be reading that. So it stays as it is, and the line puts the variables back and
/// then runs the command in a second shell.
pub fn prepare_shell<T>(
    command: &CStr,
    own: Environ,
    start: impl FnOnce(&CStr) -> T,
) -> Result<T, Errno> {
    let child = Inheritance::new(own, || own.settings());
    // A shell that is to leave has our library, which sees to that for the shell's own children.
    if child.leaves() || child.is_unchanged() || !child.get(PRELOAD.ours).is_some_and(can_load) {
        return Ok(start(command));
    }
    let write = |put: &mut dyn FnMut(&[u8])| {
        put(b"export");
        let _ = child.with_changes(|entries| entries.for_each(|entry| write_word(entry, put)));
        put(b"; exec /bin/sh -c --");
        write_word(command, put);
        put(b" sh\0");
    };
    with_text(write, |line| CStr::from_bytes_with_nul(line).map(start).or(Err(Errno::NOMEM)))?
}

/// Writes a space, and then `text` in quotes that make it one word to a shell.
fn write_word(text: &CStr, put: &mut dyn FnMut(&[u8])) {
    put(b" '");
    for byte in text.to_bytes().chunks(1) {
        put(if byte == b"'" { br"'\''" } else { byte });
    }
    put(b"'");
}
