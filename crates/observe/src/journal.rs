//! A process's name, counters and last errors, as kept in its segment.

use std::fmt;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use softverbs_os::fabric::MemberId;
use softverbs_os::process;
use softverbs_shm::journal::Journal;
use softverbs_shm::segment::Segment;

/// A process, as messages name it.
#[derive(Clone, Debug)]
pub struct ProcessName {
    pub name: String,
    pub pid: u32,
}

impl ProcessName {
    pub fn this_process() -> Self {
        let name = String::from_utf8_lossy(&process::name(None)).into();
        Self { name, pid: std::process::id() }
    }

    pub fn unnamed(pid: u32) -> Self {
        Self { name: "process".into(), pid }
    }

    pub fn owner_of(segment: &Segment) -> Self {
        Self { name: segment.journal.name.get(), pid: segment.journal.pid.load(Ordering::Relaxed) }
    }
}

impl fmt::Display for ProcessName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.name.escape_debug(), self.pid)
    }
}

/// Says whose the journal is.
pub fn open(journal: &Journal, member: MemberId) {
    let ProcessName { name, pid } = ProcessName::this_process();
    journal.name.set(name.as_bytes());
    journal.pid.store(pid, Ordering::Relaxed);
    journal.member.store(member.raw(), Ordering::Relaxed);
}

#[derive(Clone, Copy)]
pub enum Counter {
    RefusedCalls,
    SendErrors,
    ReceiveErrors,
    /// Peers' requests that broke one of this process's QPs.
    RefusedRequests,
    RnrRetries,
    Timeouts,
    /// Unreliable messages that reached this process, or found no way to any.
    DroppedMessages,
    CqOverruns,
    /// The rest count packets.
    WireSent,
    WireReceived,
    WireResent,
    WireMalformed,
    WireBadIcrc,
    WireMisaddressed,
    WireOutOfSequence,
    WireDuplicates,
}

impl Counter {
    /// In the order of the variants.
    const NAMES: [&str; 16] = [
        "refused_calls",
        "send_errors",
        "receive_errors",
        "refused_requests",
        "rnr_retries",
        "timeouts",
        "dropped_messages",
        "cq_overruns",
        "wire_sent",
        "wire_received",
        "wire_resent",
        "wire_malformed",
        "wire_bad_icrc",
        "wire_misaddressed",
        "wire_out_of_sequence",
        "wire_duplicates",
    ];

    pub fn add_to(self, segment: &Segment) {
        self.raise(segment, 1);
    }

    /// Returns the count before.
    pub fn raise(self, segment: &Segment, by: u64) -> u64 {
        segment.journal.counters[self as usize].fetch_add(by, Ordering::Relaxed)
    }

    pub fn all(segment: &Segment) -> impl Iterator<Item = (&'static str, u64)> {
        let counts = segment.journal.counters.iter().map(|count| count.load(Ordering::Relaxed));
        Self::NAMES.into_iter().zip(counts)
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn record_error(segment: &Segment, text: &str) {
    segment.journal.errors.write(now().as_millis() as u64, text);
}

/// Oldest first, each with its age.
pub fn last_errors(segment: &Segment) -> impl Iterator<Item = (Duration, String)> {
    let age = |millis| now().saturating_sub(Duration::from_millis(millis));
    segment.journal.errors.read().map(move |(time, text)| (age(time), text))
}
