//! A shell script that uses the `softverbs` command as a person would.

use std::io;
use std::path::Path;

use super::{Conditions, Sandbox, Stage};

/// Runs the script, in which `softverbs` is the launcher, and checks that it prints these texts, in
/// order. Without options for the run around it, it is on the default fabric.
pub fn check(options: &[&'static str], script: &str, expected: &[&str]) -> io::Result<String> {
    let stage = Stage::new()?;
    let sandbox = Sandbox::new(&stage)?;
    let shared_fabric = options.is_empty();
    let conditions = Conditions { options: options.into(), shared_fabric, ..Conditions::default() };
    let outcome =
        sandbox.run(&conditions, "sh", &["-c", &format!("PATH=$PWD/..:$PATH; {script}")])?;
    let mut rest = outcome.output.as_str();
    for text in expected {
        rest = rest.split_once(text).unwrap_or_else(|| panic!("no {text:?} in: {outcome}")).1;
    }
    assert_eq!(sandbox.leftovers()?, [] as [&Path; 0]);
    Ok(outcome.output)
}
