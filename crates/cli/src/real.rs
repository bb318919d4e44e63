//! What `--real` cannot do, and whether the machine has what it needs.

use std::ffi::OsStr;
use std::io;
use std::process::{Command, Stdio};

use softverbs_chaos::{Freedoms, wrapper_freedoms};
use softverbs_exec::inherit::OFF;
use softverbs_fault::Rule;
use softverbs_os::say;
use softverbs_os::settings::Settings;

#[derive(Debug, thiserror::Error)]
pub enum RealError {
    #[error("{0} does not work with --real: {1}")]
    Conflict(String, &'static str),
    #[error("--real needs an RDMA adapter of this machine, but {0}")]
    NoAdapter(String),
}

/// Says why only the simulated adapter can follow the option.
pub fn conflict(option: &str) -> RealError {
    let why = match option {
        "--wire" => "a real adapter has a network of its own",
        "--capture" => {
            "a real adapter's packets never pass through the process; use ibdump, or tcpdump on the adapter"
        }
        "--memlock" => "Linux applies its own limit there; lower that with `ulimit -l`",
        "--rate" | "--delay" => {
            "a real adapter has cables of its own; a `delay` rule holds requests back"
        }
        _ => "it describes a simulated adapter, and the machine's own are what they are",
    };
    RealError::Conflict(option.into(), why)
}

/// Those of `asked` that can be taken in front of a real adapter. It says which are left out.
pub fn freedoms(asked: Freedoms, is_quiet: bool) -> Result<Freedoms, RealError> {
    const WHY: &str = "only an adapter itself can take them";
    let left_out = asked.without(wrapper_freedoms().iter());
    if left_out == asked && !asked.is_empty() {
        return Err(RealError::Conflict(format!("--chaos={asked}"), WHY));
    } else if !left_out.is_empty() && !is_quiet {
        say(format_args!("--real leaves out the freedoms {left_out}: {WHY}"));
    }
    Ok(asked.without(left_out.iter()))
}

/// What is left of `settings` on real adapters. An outer run's simulated ones give way.
pub fn settings(settings: Settings) -> Result<Settings, RealError> {
    let Settings { dir, fabric, faults, fault_tally, chaos, seed, quiet, strict, run_dir, .. } =
        settings;
    let obstacle = |rule: &Rule| {
        Some(RealError::Conflict(format!("the rule {rule}"), rule.action.why_not_real()?))
    };
    faults.iter().find_map(obstacle).map_or(Ok(()), Err)?;
    let (real, chaos) = (true, freedoms(chaos, quiet)?);
    Ok(Settings {
        real,
        dir,
        fabric,
        faults,
        fault_tally,
        chaos,
        seed,
        quiet,
        strict,
        run_dir,
        ..Settings::default()
    })
}

/// Looks for an adapter in another process, since this one may have ours preloaded.
pub fn check_machine(search_path: &OsStr) -> io::Result<Result<(), RealError>> {
    let mut probe = Command::new(std::env::current_exe()?);
    let probe = probe
        .arg("find-adapter")
        .env("LD_LIBRARY_PATH", search_path)
        .env_remove("LD_PRELOAD")
        .env(OFF, "1")
        .stdin(Stdio::null())
        .output()?;
    let why = match String::from_utf8_lossy(&probe.stdout) {
        _ if !probe.status.success() => format!("looking for one ended with {}", probe.status),
        why => why.into_owned(),
    };
    Ok(if why.is_empty() { Ok(()) } else { Err(RealError::NoAdapter(why)) })
}
