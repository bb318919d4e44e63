//! Asks each process of a fabric for its report.
//!
//! A process is asked over its socket, and its progress thread answers, whatever the program is
//! doing. One that is stopped cannot, so its segment is read instead.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use softverbs_fault::{Action, Rule};
use softverbs_management::{Host, Site};
use softverbs_observe::json::Json;
use softverbs_os::fabric::{Fabric, JoinError, MemberId};
use softverbs_os::settings::Settings;
use softverbs_os::socket::{Connection, Received};
use softverbs_os::{process, thread};
use softverbs_proto::adapter::Adapter;
use softverbs_shm::segment::Segment;

use super::report;
use crate::carrier::shm::{Message, Topic};

/// How long processes that are running get to answer.
const ANSWER_TIME: Duration = Duration::from_secs(5);
/// How many are asked together.
const BATCH: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Running,
    Stopped,
    Unresponsive,
}

pub struct Process {
    /// `None` if it is in another PID namespace.
    pub pid: Option<u32>,
    pub condition: Condition,
    /// A JSON object, which has at least its name.
    pub report: String,
}

/// A process that has been asked.
pub(super) struct Asked {
    pub member: MemberId,
    pub pid: Option<u32>,
    pub condition: Condition,
}

/// What could be learnt of it.
pub(super) enum Finding {
    Answer(Vec<u8>),
    Segment(Box<Segment>),
    Nothing,
}

/// Every process on the fabric.
pub fn survey(settings: &Settings) -> Result<Vec<Process>, JoinError> {
    let mut processes = Vec::new();
    ask_all(settings, Topic::Status, |Asked { pid, condition, .. }, finding| {
        processes.push(Process { pid, condition, report: report_of(pid, finding) });
    })?;
    processes.sort_by_key(|process| process.pid);
    Ok(processes)
}

/// Returns once the fabric's running processes follow a rule that has been added. Most rules need no
/// wait, since each call looks for them.
pub fn await_rule(settings: &Settings, rule: &Rule) -> Result<(), JoinError> {
    // A process brings its rules up to date before it answers.
    match rule.action.is_timed() || rule.action.fails_polling() {
        true => ask_all(settings, Topic::Status, |_, _| {}),
        false => Ok(()),
    }
}

pub(super) fn ask_all(
    settings: &Settings,
    topic: Topic,
    mut take: impl FnMut(Asked, Finding),
) -> Result<(), JoinError> {
    let fabric = Fabric::join(settings)?;
    let members: Vec<_> = fabric.members().collect();
    for batch in members.chunks(BATCH) {
        let ask = |&member: &MemberId| {
            let connection = fabric.connect(member).ok()?;
            Message::Inquiry(topic).send(&connection, &[]).ok().map(|()| (member, connection))
        };
        let asked: Vec<_> = batch.iter().filter_map(ask).collect();
        let deadline = Instant::now() + ANSWER_TIME;
        for (member, connection) in &asked {
            if let Some((process, finding)) = await_answer(*member, connection, deadline) {
                take(process, finding);
            }
        }
    }
    Ok(())
}

/// The adapters that a program would have with these settings, as a JSON array. `is_ruled` says whether
/// a rule with the action holds for a port.
pub fn adapters(settings: &Settings, is_ruled: impl Fn(Action, Adapter) -> bool) -> String {
    let Ok(host) = Site::existing(settings).and_then(|site| Host::new(site, settings)) else {
        return "[]".into();
    };
    let state = |adapter| {
        let [is_down, has_failed] =
            [Action::PortDown, Action::DeviceFatal].map(|action| is_ruled(action, adapter));
        report::port_state(host.port(adapter).attr(), is_down, has_failed)
    };
    report::adapters(settings, state).to_string()
}

/// `None` if the process has ended.
fn await_answer(
    member: MemberId,
    connection: &Connection,
    deadline: Instant,
) -> Option<(Asked, Finding)> {
    let pid = connection.pid();
    let condition = loop {
        match connection.receive() {
            Received::Closed => return None,
            Received::Message(_, [file, _]) => match file.as_ref().and_then(read) {
                Some(answer) => {
                    let condition = Condition::Running;
                    return Some((Asked { member, pid, condition }, Finding::Answer(answer)));
                }
                None => break Condition::Running,
            },
            Received::Nothing if pid.and_then(thread::is_stopped) == Some(true) => {
                break Condition::Stopped;
            }
            Received::Nothing if Instant::now() > deadline => break Condition::Unresponsive,
            Received::Nothing => thread::sleep(Duration::from_millis(1)),
        }
    };
    let is_its_own =
        |segment: &Segment| segment.journal.member.load(Ordering::Relaxed) == member.raw();
    let files = pid.into_iter().flat_map(process::shared_files);
    let segment = files.filter_map(|file| Segment::open(file).ok()).find(is_its_own);
    let finding = segment.map_or(Finding::Nothing, |segment| Finding::Segment(segment.into()));
    Some((Asked { member, pid, condition }, finding))
}

fn report_of(pid: Option<u32>, finding: Finding) -> String {
    let report = match finding {
        Finding::Answer(report) => return String::from_utf8_lossy(&report).into(),
        Finding::Segment(segment) if segment.journal.is_real.load(Ordering::Relaxed) != 0 => {
            softverbs_observe::status::process(&segment, Json::Object(Vec::new()))
        }
        Finding::Segment(segment) => report::process(&segment, None),
        Finding::Nothing => {
            let name =
                pid.map(|pid| String::from_utf8_lossy(&process::name(Some(pid))).into_owned());
            Json::Object(vec![("name", name.into())])
        }
    };
    report.to_string()
}

fn read(file: &impl AsFd) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    File::from(file.as_fd().try_clone_to_owned().ok()?).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
