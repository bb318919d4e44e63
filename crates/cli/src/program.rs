//! What the command's file tells beforehand, above all that it will not load the libraries.

use std::env;
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;

use softverbs_exec::inherit::PRELOAD;
use softverbs_exec::reach::{Finding, Program};
use softverbs_os::settings::Settings;

/// Says so if the command is out of reach. Returns whether it is to get our environment all the same.
///
/// The user named this program, so it is told of even if its file shows no sign of RDMA.
pub fn check_reach(program: &OsStr, settings: &Settings) -> bool {
    // Inside another run this process has our library, which does the same for programs that use RDMA.
    let is_inner = env::var_os(PRELOAD.ours).is_some();
    check(program, settings, |finding| !(is_inner && finding.uses_rdma))
}

/// The same for a program that another process will start, which need not have our library.
pub fn check_reach_for_other(program: &OsStr, settings: &Settings) -> bool {
    check(program, settings, |_| true)
}

fn check(program: &OsStr, settings: &Settings, is_our_task: impl Fn(&Finding) -> bool) -> bool {
    let [name, search] = name_and_search_path(program);
    let program = Program::Named(name.as_deref().unwrap_or_default(), search.as_deref());
    let Some(finding) = program.inspect(true).filter(is_our_task) else { return true };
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
