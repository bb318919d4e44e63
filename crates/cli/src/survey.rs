//! What a fabric's processes say of themselves, for `status` and for `fault add`.

use serde_json::{Value, json};
use softverbs_device::status::{self, Condition, Process};
use softverbs_fault::Action;
use softverbs_os::settings::{FabricName, Settings};
use softverbs_os::{fabric, say};
use softverbs_proto::adapter::Adapter;

use crate::Error;

/// The fabric that a command is about.
pub struct Target {
    pub settings: Settings,
    /// It was created, some program is on it, or it has rules that wait for one.
    pub exists: bool,
    /// Programs that are started here join it, so its name is no mistake.
    is_usual: bool,
}

impl Target {
    /// Without a name, it is that of the enclosing run, or the default one.
    pub fn find(name: Option<FabricName>) -> Result<Self, Error> {
        let outer = Settings::from_env()?;
        let name = name.unwrap_or(outer.fabric.clone());
        let is_usual = name == outer.fabric || name == FabricName::default();
        let settings = Settings { fabric: name, ..outer };
        fabric::sweep(&settings);
        Ok(Self { exists: fabric::path_of(&settings).exists(), is_usual, settings })
    }

    /// Whether its name is likely to be mistyped.
    pub fn is_unknown(&self) -> bool {
        !self.exists && !self.is_usual
    }

    pub fn warn_of_name(&self) {
        if self.is_unknown() {
            say(format_args!("{}", self.absence()));
        }
    }

    pub fn absence(&self) -> Error {
        let others = match fabric::names(&self.settings).join(", ") {
            names if names.is_empty() => "a fabric and its rules end with its last program".into(),
            names => format!("these do: {names}"),
        };
        Error::NoSuchFabric(self.settings.fabric.clone(), others)
    }
}

/// Every process has every key, with null for what is not known.
pub fn parse(process: &Process) -> Value {
    let report: Value = serde_json::from_str(&process.report).unwrap_or_default();
    let state = match process.condition {
        Condition::Running => "running",
        Condition::Stopped => "stopped",
        Condition::Unresponsive => "unresponsive",
    };
    let mut whole = json!({ "pid": process.pid, "state": state });
    for key in ["name", "adapters", "qps", "cqs", "listeners", "regions", "counters", "errors"] {
        whole[key] = report[key].clone();
    }
    whole
}

/// Each port that the processes have, once. If none tells, those that a program would have: `is_ruled`
/// then says whether a rule with the action holds for one.
///
/// A rule may take a port down for some processes only. `state_in` then lists those.
pub fn ports(
    settings: &Settings,
    processes: &[Value],
    is_ruled: impl Fn(Action, Adapter) -> bool,
) -> Vec<Value> {
    let mut views: Vec<_> = (processes.iter())
        .flat_map(|process| {
            items(&process["adapters"]).map(|it| (it.clone(), process["pid"].clone()))
        })
        .collect();
    if views.is_empty() && !settings.real {
        let own = serde_json::from_str(&status::adapters(settings, is_ruled)).unwrap_or_default();
        views.extend(items(&own).map(|port| (port.clone(), Value::Null)));
    }
    let mut ports: Vec<(Value, Vec<(Value, Value)>)> = Vec::new();
    for (mut port, pid) in views {
        let view = (port["state"].take(), pid);
        match ports.iter_mut().find(|(known, _)| *known == port) {
            Some((_, views)) => views.push(view),
            None => ports.push((port, vec![view])),
        }
    }
    let merge = |(mut port, views): (Value, Vec<(Value, Value)>)| {
        let state = &views.iter().find(|(state, _)| state != "ACTIVE").unwrap_or(&views[0]).0;
        let pids: Vec<_> = views.iter().filter(|it| it.0 == *state).map(|it| &it.1).collect();
        port["state_in"] = if pids.len() < views.len() { json!(pids) } else { Value::Null };
        port["state"] = state.clone();
        port
    };
    ports.into_iter().map(merge).collect()
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}
