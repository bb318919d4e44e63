//! Checks that what a new rule names is there, since the rule would otherwise wait in silence.

use softverbs_device::status;
use softverbs_fault::Rule;
use softverbs_os::lineage::Pid;
use softverbs_os::say;
use softverbs_os::settings::{self, FabricName, Settings};

use super::ports::Ports;
use crate::Error;
use crate::survey::{self, items};

/// For the rules of `--fault`. They are not refused, since an inner run may have more adapters.
pub fn warn_of_missing_ports(settings: &Settings) {
    let ports = Ports::of_run(settings);
    for rule in settings.faults.iter().filter(|_| !settings.quiet) {
        if let Some(missing) = ports.lack(rule) {
            say(format_args!("the rule {rule} cannot fire: the run has {missing}"));
        }
    }
}

/// The fabric of the process that the rule names, if that is surely another than `usual`. A user cannot
/// know the name of the fabric of `run --isolate`.
pub fn other_fabric(rule: &Rule, usual: &FabricName) -> Option<FabricName> {
    let (id, launcher) = (rule.process()?, std::env::current_exe().ok());
    let family = Pid::all().filter(|it| it.0 == id || it.ancestors().any(|it| it.0 == id));
    // A launcher's own variables are those of the run around it.
    let programs = family.filter(|it| it.program() != launcher);
    let mut names = programs.filter_map(|it| it.variable(settings::FABRIC)?.to_str()?.parse().ok());
    let first: FabricName = names.next().filter(|first| first != usual)?;
    names.all(|name| name == first).then_some(first)
}

/// Refuses a process that does not exist. It only warns of the rest, which programs may yet bring.
pub fn check(rule: &Rule, settings: &Settings) -> Result<(), Error> {
    let warn = |missing: String| {
        let fabric = &settings.fabric;
        say(format_args!("fabric {fabric} has {missing}; the rule waits until that changes"));
    };
    if let Some(why) = rule.action.why_not_real().filter(|_| settings.real) {
        say(format_args!("programs under --real leave out the rule {rule}: {why}"));
    }
    let names_adapter = rule.device().is_some() || rule.port().is_some();
    if !names_adapter && !rule.names_processes() && rule.qpn().is_none() {
        return Ok(());
    }
    let surveyed = status::survey(settings)?;
    let processes: Vec<_> = surveyed.iter().map(survey::parse).collect();
    Ports::listed(&survey::ports(settings, &processes, |_, _| false)).lack(rule).map(warn);

    let mut qps = processes.iter().flat_map(|process| items(&process["qps"]));
    if let Some(qpn) = rule.qpn().filter(|qpn| !qps.any(|qp| qp["qpn"] == qpn.get())) {
        warn(format!("no QP {qpn} among those that `softverbs status` lists"));
    }

    // A process in another PID namespace has ids that cannot be checked from here.
    let Some(pids) = surveyed.iter().map(|it| it.pid).collect::<Option<Vec<_>>>() else {
        return Ok(());
    };
    let has_own_id = |id| softverbs_os::fabric::member_pids(settings).contains(&id);
    match (rule.process(), rule.program()) {
        (None, None) => {}
        _ if pids.iter().any(|&pid| rule.is_for(&Pid(pid).identify(settings))) => {}
        (Some(id), None) if has_own_id(id) => {}
        (Some(id), _) if !Pid(id).is_alive() && !has_own_id(id) => {
            return Err(Error::NoSuchProcess(id));
        }
        (Some(id), None) => warn(format!("no program in process {id} or its children")),
        (Some(id), Some(name)) => warn(format!("no program {name} in process {id}")),
        (None, Some(name)) => warn(format!("no program {name}")),
    }
    Ok(())
}
