//! Lets `program=` name the script that is a run's command, whatever that goes on to `exec`.

use std::ffi::{OsStr, OsString};
use std::path;

use softverbs_fault::script_of;
use softverbs_os::lineage::SCRIPT_VARIABLE;

use crate::program::is_script;

/// The variable for a command that is a script, or an interpreter with one.
pub fn script_variable(program: &OsStr, arguments: &[OsString]) -> Option<(&'static str, String)> {
    let words = [program].into_iter().chain(arguments.iter().map(OsString::as_os_str));
    let words: Vec<_> = words.map(OsStr::to_string_lossy).collect();
    let script = script_of(&words).or_else(|| is_script(program)?.then_some(&words[0]))?;
    let path = path::absolute(script).ok()?;
    Some((SCRIPT_VARIABLE, format!("{}:{}", std::process::id(), path.display())))
}
