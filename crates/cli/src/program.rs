//! Telling beforehand that the command will not load the libraries.

use std::env;
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;

use softverbs_exec::inherit::PRELOAD;
use softverbs_exec::reach::Program;
use softverbs_os::settings::Settings;

/// Says so if the command is out of reach. Returns whether it is to get our environment all the same.
///
/// The user named this program, so it is told of even if its file shows no sign of RDMA.
pub fn check_reach(program: &OsStr, settings: &Settings) -> bool {
    let text = |text: &OsStr| CString::new(text.as_bytes()).ok();
    let (name, search) = (text(program), env::var_os("PATH").and_then(|path| text(&path)));
    let program = Program::Named(name.as_deref().unwrap_or_default(), search.as_deref());
    // Inside another run this process has our library, which does the same for these programs.
    let is_inner = env::var_os(PRELOAD.ours).is_some();
    let Some(finding) = program.inspect(true).filter(|it| !(is_inner && it.uses_rdma)) else {
        return true;
    };
    if !settings.quiet {
        finding.tell(program, settings.real);
    }
    !finding.forbids_preloading()
}
