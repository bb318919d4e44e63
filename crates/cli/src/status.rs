//! `softverbs status`.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::Duration;

use serde_json::{Value, json};
use softverbs_device::status::{self, Process};
use softverbs_management::Site;
use softverbs_os::settings::{FabricName, Settings, parse_link};
use softverbs_os::{fabric, redirect, say};
use softverbs_timing::{Rate, format_delay};

use crate::fabric::{find_or_restart, hardware_of};
use crate::faults::{self, Entry};
use crate::survey::{self, Target, items};
use crate::{Error, live_sysfs, loads};

/// A table for people stops here.
const MOST_ROWS: usize = 40;

pub fn run(name: Option<FabricName>, as_json: bool) -> Result<String, Error> {
    let target = Target::find(name)?;
    if as_json {
        target.warn_of_name();
    }
    let settings = &target.settings;
    let surveyed = status::survey(settings)?;
    let sysfs = as_json.then(|| sysfs(settings, &surveyed)).flatten();
    let mut processes: Vec<Value> = surveyed.iter().map(survey::parse).collect();
    name_peers(&mut processes);
    let rules = faults::present_rules(settings);
    let is_ruled = |action, port| rules.iter().any(|rule| rule.holds_for_all(&action, port));
    let adapters = survey::ports(settings, &processes, is_ruled);
    let name = settings.fabric.to_string();
    let others: Vec<_> = fabric::names(settings).into_iter().filter(|it| *it != name).collect();
    let status = json!({
        "fabric": name, "adapters": adapters, "processes": processes, "other_fabrics": others,
        "exists": target.exists,
        "rules": rules.iter().map(Entry::to_json).collect::<Value>(),
        "links": loads::survey(settings)?,
        "sysfs": sysfs,
    });
    Ok(if as_json { format!("{status:#}\n") } else { render(&status, &rules) })
}

/// The live sysfs tree of this host. Outside a run, that has the adapter of the fabric's programs.
fn sysfs(settings: &Settings, processes: &[Process]) -> Option<String> {
    if settings.real {
        return Some("/sys".into());
    }
    let of_process = |process: &Process| {
        let model = serde_json::from_str::<Value>(&process.report).ok()?["model"].take();
        let text = |key: &str| model[key].as_str();
        Some(Settings {
            hardware: text("adapter")?.parse().ok()?,
            link: parse_link(text("link")?).ok()?,
            devices: model["devices"].as_u64()?.try_into().ok()?,
            wire: text("wire").and_then(|address| address.parse().ok()),
            ..settings.clone()
        })
    };
    let published = || -> Result<_, Error> {
        let settings = match find_or_restart(settings, Site::created)? {
            _ if redirect::is_on() => settings.clone(),
            Some(_) => {
                let hardware = hardware_of(settings)?.unwrap_or(settings.hardware);
                Settings { hardware, ..settings.clone() }
            }
            None => processes.iter().find_map(of_process).unwrap_or_else(|| settings.clone()),
        };
        live_sysfs::publish(&settings).map_err(|error| Error::Io("write the sysfs tree", error))
    };
    let path = published().inspect_err(|error| say(format_args!("{error}"))).ok()?;
    Some(path.to_string_lossy().into())
}

fn name_peers(processes: &mut [Value]) {
    let mut owners = HashMap::new();
    for process in &*processes {
        owners
            .extend(items(&process["qps"]).map(|qp| (qp["qpn"].as_u64(), process["pid"].clone())));
    }
    for qp in processes.iter_mut().filter_map(|process| process["qps"].as_array_mut()).flatten() {
        qp["peer_pid"] = owners.get(&qp["peer_qpn"].as_u64()).cloned().unwrap_or_default();
    }
}

/// A value as harmless text: programs choose their names, and so parts of the messages.
fn plain(value: &Value) -> String {
    let escape = |letter: char| match letter {
        '\'' | '"' | '\\' => letter.to_string(),
        _ => letter.escape_debug().to_string(),
    };
    match value {
        Value::Null => "-".into(),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.into(),
        Value::String(text) => text.chars().map(escape).collect(),
        Value::Array(list) => list.iter().map(plain).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

fn hex(value: &Value) -> String {
    value.as_u64().map_or("-".into(), |number| format!("{number:#08x}"))
}

/// How much of a queue is in use.
fn share(queue: &Value, used: &str) -> String {
    match queue {
        Value::Null => "-".into(),
        _ => format!("{}/{}", plain(&queue[used]), plain(&queue["depth"])),
    }
}

fn render(status: &Value, rules: &[Entry]) -> String {
    let count = items(&status["processes"]).count();
    let noun = if count == 1 { "process" } else { "processes" };
    let mut text = format!("fabric {}: {count} {noun}\n", plain(&status["fabric"]));
    if status["exists"] == false {
        text +=
            "  this fabric does not exist; a program that joined it would find these adapters\n";
    }
    let headings = ["ADAPTER", "PORT", "STATE", "LINK", "LID", "GID", "ADDRESS"];
    table(&mut text, &status["adapters"], headings, |adapter| {
        let keys = ["name", "port", "state", "link", "lid", "gid", "address"];
        keys.map(|key| match (key, &adapter["state_in"]) {
            ("state", pids @ Value::Array(_)) => {
                format!("{} in {}", plain(&adapter[key]), plain(pids))
            }
            _ => plain(&adapter[key]),
        })
    });
    let headings = ["FROM", "TO", "RATE", "DELAY", "CARRYING", "LOAD", "WAITING"];
    table(&mut text, &status["links"], headings, link_row);
    rules.iter().for_each(|rule| _ = writeln!(text, "  fault rule {rule}"));
    items(&status["processes"]).for_each(|process| render_process(&mut text, process));
    if items(&status["other_fabrics"]).next().is_some() {
        let _ =
            writeln!(text, "\nother fabrics, for --fabric: {}", plain(&status["other_fabrics"]));
    }
    text
}

fn render_process(text: &mut String, process: &Value) {
    let [name, pid, state] = ["name", "pid", "state"].map(|key| plain(&process[key]));
    let limit = match (&process["qps"], &process["cqs"]) {
        (Value::Null, _) => "; its memory cannot be read from here",
        (_, Value::Null) => "; its send queues and CQs cannot be seen",
        _ => "",
    };
    let _ = writeln!(text, "\n{name}[{pid}]: {state}{limit}");
    for listener in items(&process["listeners"]).take(MOST_ROWS) {
        let _ = writeln!(text, "  listens at {}", plain(listener));
    }
    let headings =
        ["QP", "TYPE", "STATE", "ADAPTER", "PD", "PEER", "SENDS", "RECEIVES", "SENT", "RECEIVED"];
    table(text, &process["qps"], headings, qp_row);
    table(text, &process["cqs"], ["CQ", "ENTRIES", "ARMED"], |cq| {
        [plain(&cq["cq"]), share(cq, "entries"), plain(&cq["armed"])]
    });
    table(
        text,
        &process["regions"],
        ["KEY", "TYPE", "PD", "ADDRESS", "LENGTH", "ACCESS"],
        |region| {
            ["key", "type", "pd", "address", "length", "access"]
                .map(|key| if key == "key" { hex(&region[key]) } else { plain(&region[key]) })
        },
    );
    let counters = process["counters"].as_object().into_iter().flatten();
    let counted: Vec<_> =
        counters.filter(|(_, n)| **n != 0).map(|(name, n)| format!("{name} {n}")).collect();
    if !counted.is_empty() {
        let _ = writeln!(text, "  counters: {}", counted.join(", "));
    }
    let waits = items(&process["qps"]).map(|qp| &qp["waiting"]).filter(|wait| !wait.is_null());
    for wait in waits.take(MOST_ROWS) {
        let _ = writeln!(text, "  now: {}", plain(wait));
    }
    for error in items(&process["errors"]) {
        let _ =
            writeln!(text, "  {} s ago: {}", plain(&error["seconds_ago"]), plain(&error["text"]));
    }
}

fn link_row(link: &Value) -> [String; 7] {
    let or_dash = |text: Option<String>| text.unwrap_or("-".into());
    let percent = |key| or_dash(link[key].as_f64().map(|part| format!("{:.0}%", 100.0 * part)));
    [
        plain(&link["from"]),
        plain(&link["to"]),
        or_dash(link["rate"].as_u64().map(|bits| Rate::Bits(bits).to_string())),
        or_dash(link["delay_ns"].as_u64().map(|time| format_delay(Duration::from_nanos(time)))),
        or_dash(link["carrying"].as_f64().map(|bits| Rate::rounded(bits).to_string())),
        percent("load"),
        percent("waiting"),
    ]
}

fn qp_row(qp: &Value) -> [String; 10] {
    let (sends, receives) = (&qp["send_queue"], &qp["receive_queue"]);
    let peer = match (&qp["peer_qpn"], &qp["peer_pid"]) {
        (qpn, Value::Null) => hex(qpn),
        (qpn, pid) => format!("{} in {pid}", hex(qpn)),
    };
    [
        hex(&qp["qpn"]),
        plain(&qp["type"]),
        plain(&qp["state"]),
        plain(&qp["adapter"]),
        plain(&qp["pd"]),
        peer,
        share(sends, "used"),
        share(receives, "posted") + if receives["shared"] == true { " SRQ" } else { "" },
        plain(&sends["completed"]),
        plain(&receives["consumed"]),
    ]
}

/// Adds a row for each item of `list`, in aligned columns; nothing if there is none.
fn table<const N: usize>(
    text: &mut String,
    list: &Value,
    headings: [&str; N],
    row: impl Fn(&Value) -> [String; N],
) {
    let count = items(list).count();
    if count == 0 {
        return;
    }
    let mut rows = vec![headings.map(String::from)];
    rows.extend(items(list).take(MOST_ROWS).map(row));
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
    for row in rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}"));
        let _ = writeln!(text, "{}", cells.collect::<String>().trim_end());
    }
    if count > MOST_ROWS {
        let _ = writeln!(text, "  and {} more, which --json lists", count - MOST_ROWS);
    }
}
