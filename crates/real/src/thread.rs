//! Our one thread in the process, and the process's first and last steps on its fabric.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::time::Instant;

use softverbs_observe::calls;
use softverbs_observe::status::INQUIRY;
use softverbs_os::fork::{self, ProcessLocal};
use softverbs_os::mapping::SharedFile;
use softverbs_os::socket::{Connection, Received};
use softverbs_os::thread;

use crate::aside::aside;
use crate::careful::{held, refusals, waits};
use crate::explain::peers::{self, ABOUT_A_FAILURE};
use crate::objects::{Device, QPS};
use crate::process::Process;
use crate::status;

const LISTENER: u64 = 0;

static PROCESS: ProcessLocal<OnceLock<Option<&'static Process>>> = ProcessLocal::new();

/// Joins the fabric, the first time. If that fails, the program goes on unobserved, and is told so.
pub fn process() -> Option<&'static Process> {
    let start = || {
        let process = Process::join()?;
        process.poller.watch(&process.listener, LISTENER)?;
        thread::spawn("softverbs", move || aside(|| run(process)))
            .map_err(|_| softverbs_os::Errno::AGAIN)?;
        fork::at_exit(leave);
        Ok(process)
    };
    let unusable = |error: &_| calls::unusable("--real cannot watch this process".into(), error);
    *PROCESS.get_or_init(OnceLock::new).get_or_init(|| aside(|| start().inspect_err(unusable).ok()))
}

extern "C" fn leave() {
    let Some(&Some(process)) = PROCESS.get().and_then(OnceLock::get) else { return };
    aside(|| {
        held::release_at_exit();
        for requests in Device::all().into_iter().filter_map(|device| device.requests.as_ref()) {
            QPS.all().iter().for_each(|qp| qp.note_stop_if_failed());
            requests.finish();
        }
        process.fabric.forget(process.member);
        process.fabric.leave();
    });
}

fn run(process: &'static Process) {
    thread::wake_promptly();
    let (mut connections, mut last_token) = (BTreeMap::new(), LISTENER);
    let mut next_look = process.settings().strict.then(Instant::now);
    loop {
        let due = held::lock().first_due().into_iter().chain(next_look).min();
        process.poller.wait(
            due.map(|due| due.saturating_duration_since(Instant::now())),
            |token| {
                if token != LISTENER {
                    connections
                        .extract_if(token..=token, |_, it| serve(process, it))
                        .for_each(drop);
                    return;
                }
                while let Ok(Some(connection)) = process.listener.accept() {
                    last_token += 1;
                    if process.poller.watch(&connection, last_token).is_ok() {
                        connections.insert(last_token, connection);
                    }
                }
            },
        );
        let now = Instant::now();
        held::lock().release_due(now);
        if next_look.is_some_and(|time| time <= now) {
            waits::look();
            next_look = Some(Instant::now() + waits::INTERVAL);
        }
    }
}

/// A connection brings one question. Returns whether it is done with.
fn serve(process: &Process, connection: &Connection) -> bool {
    // Whoever changes the fabric's rules connects to each process.
    refusals::follow_rules(process);
    match connection.receive() {
        Received::Nothing => return false,
        Received::Message(word, _) if word >> 32 == INQUIRY => {
            let file = SharedFile::holding(status::report(process).to_string().as_bytes());
            let _ = connection.send(word, file.as_ref().map(AsFd::as_fd).ok().as_slice());
        }
        Received::Message(word, [Some(file), _]) if word >> 32 == ABOUT_A_FAILURE => {
            peers::serve(connection, file.into());
        }
        _ => {}
    }
    true
}
