//! Whether the adapter and the port that a rule names exist.

use std::fs;
use std::path::Path;

use serde_json::Value;
use softverbs_fault::Rule;
use softverbs_os::redirect;
use softverbs_os::settings::Settings;

/// Each port's adapter and number. It is empty if they are not known.
pub struct Ports(Vec<(String, u8)>);

impl Ports {
    pub fn of_run(settings: &Settings) -> Self {
        if settings.real {
            return Self::of_machine();
        }
        let ports = softverbs_management::adapters(settings).into_iter().flatten();
        Self(ports.map(|port| (port.name(), port.port_num())).collect())
    }

    fn of_machine() -> Self {
        let names = |dir: &Path| {
            let entries = fs::read_dir(dir).into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().into_string().ok())
        };
        let class = Path::new("/sys/class/infiniband");
        let ports = |name: String| {
            let numbers = names(&class.join(&name).join("ports"));
            numbers.filter_map(move |number| Some((name.clone(), number.parse().ok()?)))
        };
        // Inside a simulated run, that folder shows the simulated adapters.
        Self(names(class).filter(|_| !redirect::is_on()).flat_map(ports).collect())
    }

    /// From the list of `status --json`.
    pub fn listed(ports: &[Value]) -> Self {
        let read = |port: &Value| {
            Some((port["name"].as_str()?.into(), port["port"].as_u64()?.try_into().ok()?))
        };
        Self(ports.iter().filter_map(read).collect())
    }

    /// What the rule names that is not there, in words that follow "has".
    pub fn lack(&self, rule: &Rule) -> Option<String> {
        let is_named = |name: &str| rule.device().is_none_or(|it| it.eq_ignore_ascii_case(name));
        let most = self.0.iter().filter(|(name, _)| is_named(name)).map(|&(_, port)| port).max();
        match (most, rule.port()) {
            (None, _) if !self.0.is_empty() => {
                let mut names: Vec<_> = self.0.iter().map(|(name, _)| name.as_str()).collect();
                names.sort_unstable();
                names.dedup();
                Some(format!("no {}, only {}", rule.device()?, names.join(", ")))
            }
            (Some(most), Some(port)) if port > most => Some(match rule.device() {
                Some(name) => format!("no port {port} on {name}, whose last is {most}"),
                None => format!("no adapter with a port {port}"),
            }),
            _ => None,
        }
    }
}
