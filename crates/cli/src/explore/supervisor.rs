//! The process between `explore` and one run. It ends all that the run has started, however that ends.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use softverbs_os::child::{self, Ending};
use softverbs_os::fabric;
use softverbs_os::settings::Settings;

use crate::Error;

/// What it writes to its standard output if the run has hung.
pub const HUNG: &[u8] = b"hung";

/// Runs `softverbs run` with these arguments, whose output all goes to our standard error, and then
/// ends as that did.
pub fn supervise(timeout: Duration, arguments: &[OsString]) -> Result<Infallible, Error> {
    let run = || {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("run").args(arguments).stdin(Stdio::null()).stdout(io::stderr());
        child::run_with_descendants(&mut command, timeout)
    };
    let ending = run().map_err(|error| Error::Io("supervise a run", error))?;
    fabric::sweep(&Settings::from_env()?);
    match ending {
        Ending::Exited(status) => child::exit_like(status),
        Ending::TimedOut => {
            let told = io::stdout().write_all(HUNG).and_then(|()| io::stdout().flush());
            told.map_err(|error| Error::Io("report a hang", error))?;
            std::process::exit(1)
        }
    }
}
