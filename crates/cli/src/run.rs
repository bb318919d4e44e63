//! `softverbs run`.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::process::Command;

use softverbs_os::child::{self, Watched};
use softverbs_os::fabric;
use softverbs_os::settings::{FabricName, Settings};

use crate::Error;
use crate::environment::Environment;

/// Becomes the command, so that whoever started us holds its process id.
pub fn shared(
    settings: Settings,
    program: &OsStr,
    arguments: &[OsString],
) -> Result<Infallible, Error> {
    let mut command = command(&settings, program, arguments)?;
    Err(not_started(program, child::exec(&mut command)))
}

/// Runs the command on a fabric of its own, and stays to clear that away.
pub fn isolated(
    settings: Settings,
    program: &OsStr,
    arguments: &[OsString],
) -> Result<Infallible, Error> {
    let settings = Settings { fabric: FabricName::unique(), ..settings };
    let mut command = command(&settings, program, arguments)?;
    let child = Watched::spawn(&mut command).map_err(|error| not_started(program, error))?;
    let status = child.wait().map_err(|error| Error::Io("wait for the command", error))?;
    fabric::sweep(&settings);
    child::exit_like(status)
}

fn command(settings: &Settings, program: &OsStr, arguments: &[OsString]) -> Result<Command, Error> {
    let mut command = Command::new(program);
    command.args(arguments).envs(Environment::prepare(settings)?.variables());
    Ok(command)
}

fn not_started(program: &OsStr, cause: io::Error) -> Error {
    let program = program.to_owned();
    match cause.kind() {
        ErrorKind::NotFound => Error::NotFound(program),
        ErrorKind::PermissionDenied => Error::NotExecutable(program),
        _ => Error::NotStarted(program, cause),
    }
}
