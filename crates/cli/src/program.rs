//! What the command's file tells beforehand, above all that it will not load the libraries.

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
    let [name, search] = name_and_search_path(program);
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

/// `None` if there is no such program.
pub fn is_script(program: &OsStr) -> Option<bool> {
    let [name, search] = name_and_search_path(program);
    Program::Named(&name?, search.as_deref()).is_script()
}

fn name_and_search_path(program: &OsStr) -> [Option<CString>; 2] {
    [Some(program), env::var_os("PATH").as_deref()].map(|text| CString::new(text?.as_bytes()).ok())
}
