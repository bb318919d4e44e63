//! The `softverbs` command.

#![forbid(unsafe_code)]

mod adapters;
mod bench;
mod cache;
mod capture;
mod environment;
mod error;
mod explore;
mod fabric;
mod faults;
mod files;
mod keeper;
mod libraries;
mod live_sysfs;
mod loads;
mod machine;
mod misplaced;
mod options;
mod package;
mod program;
mod real;
#[cfg(test)]
mod reference;
mod run;
mod shell;
mod status;
mod survey;
mod wire;

use std::io::{self, Write};
use std::process::ExitCode;

use softverbs_os::say;
use softverbs_os::settings::Settings;

use crate::capture::Stream;
use crate::environment::Environment;
use crate::error::Error;
use crate::options::Invocation;
use crate::run::Duties;

softverbs_os::remember_sigpipe!();

fn main() -> ExitCode {
    let invocation = match Invocation::from_command_line() {
        Ok(invocation) => invocation,
        Err(error) => {
            // Anything else is the help text or the version.
            let text = error.to_string();
            let Some(mistake) = text.strip_prefix("error: ") else { error.exit() };
            say(format_args!(
                "{}",
                misplaced::explain(&error).as_deref().unwrap_or(mistake.trim_end())
            ));
            return ExitCode::from(2);
        }
    };
    match execute(invocation) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(format_args!("{error}"));
            ExitCode::from(error.exit_status())
        }
    }
}

fn execute(invocation: Invocation) -> Result<(), Error> {
    match invocation {
        Invocation::Run { mut options, isolate, strict, command } => {
            let stream = Stream::take_over(&mut options.capture)?;
            let duties = Duties {
                isolate,
                collect: strict,
                tally: options.has_faults(),
                capture: options.has_capture(),
                tell_seed: options.chaos().is_some(),
            };
            let mut settings = options.settings()?;
            settings.strict |= strict;
            match run::run(settings, duties, stream, &command[0], &command[1..])? {}
        }
        Invocation::Explore { search, options, strict, command, .. } => {
            let report = explore::explore(search, &options, strict, command)?;
            print(&if search.json { report.to_json() } else { report.to_text() })?;
            if report.has_failed() { std::process::exit(1) } else { Ok(()) }
        }
        Invocation::Supervise { timeout, run } => match explore::supervise(timeout, &run)? {},
        Invocation::Fault { fabric, command } => {
            print(faults::execute(fabric, command)?.as_bytes())
        }
        Invocation::Adapters => print(adapters::list().as_bytes()),
        Invocation::Bench { json } => print(bench::run(Settings::from_env()?, json)?.as_bytes()),
        Invocation::Status { fabric, json } => print(status::run(fabric, json)?.as_bytes()),
        Invocation::Fabric(action) => {
            print(fabric::execute(action, Settings::from_env()?)?.as_bytes())
        }
        Invocation::Keep { options, strict } => {
            // A runner that cannot be answered has ended, which the keeper notices by itself.
            keeper::keep(options, strict, |answer| _ = print(format!("{answer}\n").as_bytes()))
        }
        Invocation::KeepEnv { program } => {
            print(keeper::environment(program.as_deref())?.to_string().as_bytes())
        }
        Invocation::PackageFiles { prefix } => {
            package::write(&prefix).map_err(|error| Error::Io("write the package's files", error))
        }
        Invocation::FindAdapter => {
            let why_not = softverbs_os::system_verbs::find_adapter().err();
            print(why_not.map(|it| it.to_string()).unwrap_or_default().as_bytes())
        }
        Invocation::BenchPeer => Ok(bench::serve(&Settings::from_env()?)?),
        Invocation::Env { isolate: true, .. } => Err(Error::NobodyToWatch),
        Invocation::Env { strict: true, .. } => Err(Error::NobodyToJudge),
        Invocation::Env { options, .. } => {
            print(&Environment::prepare(&options.settings()?)?.shell_exports())
        }
    }
}

fn print(text: &[u8]) -> Result<(), Error> {
    match io::stdout().write_all(text) {
        // The reader has had enough, as `head` does.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.map_err(|error| Error::Io("write to standard output", error)),
    }
}
