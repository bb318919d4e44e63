//! Says things on standard error, once for each distinct cause.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use softverbs_os::fork::ProcessLocal;
use softverbs_os::run;
use softverbs_os::settings::Settings;
use softverbs_os::sync::Lock;
use softverbs_shm::segment::Segment;

use crate::journal::{self, ProcessName};

/// A process is silent about further causes.
const MOST_CAUSES: usize = 256;
/// How often one cause enters the last errors, so that a flood leaves room for others.
const JOURNAL_INTERVAL: Duration = Duration::from_secs(1);

/// A wait counts as a hang after this long.
pub const HANG: Duration = Duration::from_secs(3);

/// Where the findings of a process on one fabric go: to its journal, and to standard error.
pub struct Log {
    pub settings: Settings,
    /// The process's own segment, which holds its journal.
    pub segment: Arc<Segment>,
}

fn logs() -> &'static Lock<Vec<Weak<Log>>> {
    static LOGS: ProcessLocal<Lock<Vec<Weak<Log>>>> = ProcessLocal::new();
    LOGS.get_or_init(Lock::default)
}

impl Log {
    pub fn new(settings: &Settings, segment: &Arc<Segment>) -> Arc<Self> {
        let log = Arc::new(Self { settings: settings.clone(), segment: segment.clone() });
        let logs = &mut *logs().lock();
        logs.retain(|log| log.strong_count() > 0);
        logs.push(Arc::downgrade(&log));
        log
    }

    /// The latest log that is still in use. Most processes have only one.
    pub(crate) fn any() -> Option<Arc<Self>> {
        logs().try_lock()?.iter().rev().find_map(Weak::upgrade)
    }

    /// Says something that is about no particular call or request.
    pub fn say(&self, message: fmt::Arguments<'_>) {
        Finding { topic: "process", what: String::new(), why: message.to_string() }.tell(self);
    }
}

/// What happened, and why. The two read as one sentence.
pub struct Finding {
    /// Findings with one topic, whose causes differ only in their numbers, are the same.
    pub topic: &'static str,
    pub what: String,
    pub why: String,
}

/// How long ago a finding's cause was last seen.
#[derive(PartialEq, Eq)]
enum Seen {
    Never,
    Earlier,
    JustNow,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.what.is_empty() { "" } else { ": " };
        write!(f, "{}{separator}{}", self.what, self.why)
    }
}

impl Finding {
    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.topic.hash(&mut hasher);
        (self.why.split(|letter: char| !letter.is_alphanumeric() && letter != '_'))
            .filter(|word| word.starts_with(|first: char| !first.is_ascii_digit()))
            .for_each(|word| word.hash(&mut hasher));
        hasher.finish()
    }

    /// Causes are forgotten when a later [`run::round`] has begun.
    fn note(&self, round: u64) -> Seen {
        static CAUSES: ProcessLocal<Lock<(u64, BTreeMap<u64, Instant>)>> = ProcessLocal::new();
        let (fingerprint, now) = (self.fingerprint(), Instant::now());
        let (latest_round, causes) = &mut *CAUSES.get_or_init(Lock::default).lock();
        if round > *latest_round {
            *latest_round = round;
            causes.clear();
        }
        let seen = match causes.get(&fingerprint) {
            None if causes.len() < MOST_CAUSES => Seen::Never,
            Some(&last) if now - last >= JOURNAL_INTERVAL => Seen::Earlier,
            _ => return Seen::JustNow,
        };
        causes.insert(fingerprint, now);
        seen
    }

    /// Enters it among the journal's last errors, and says whether its cause is new.
    pub(crate) fn record(&self, log: Option<&Log>) -> bool {
        let seen = self.note(log.map_or(0, |log| run::round(&log.settings)));
        if let Some(log) = log.filter(|_| seen != Seen::JustNow) {
            journal::record_error(&log.segment, &self.to_string());
        }
        seen == Seen::Never
    }

    /// Says it, whatever the settings.
    pub(crate) fn say(&self, settings: &Settings) {
        self.say_with(settings, "");
    }

    fn say_with(&self, settings: &Settings, lines: &str) {
        let process = ProcessName::this_process();
        run::say(settings.run_dir.as_deref(), format_args!("{process}: {self}{lines}"));
    }

    pub fn tell(&self, log: &Log) {
        if self.record(Some(log)) && !log.settings.quiet {
            self.say(&log.settings);
        }
    }

    /// The same with further lines, which are looked for only if it is said.
    pub fn tell_with(&self, log: &Log, details: impl FnOnce() -> Vec<String>) {
        if self.record(Some(log)) && !log.settings.quiet {
            let lines: String = details().iter().map(|it| format!("\nsoftverbs:   {it}")).collect();
            self.say_with(&log.settings, &lines);
        }
    }

    /// For what happens where no log is at hand.
    pub fn tell_anywhere(&self) {
        if let Some(log) = Log::any() {
            self.tell(&log);
        } else if let Ok(settings) = Settings::from_env()
            && self.note(run::round(&settings)) == Seen::Never
            && !settings.quiet
        {
            self.say(&settings);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn causes_differ_in_words_and_not_in_numbers() {
        let of = |why: &str| Finding { topic: "", what: "".into(), why: why.into() }.fingerprint();
        assert_eq!(of("key 0xab of a[12] lacks READ"), of("key 0x1f00 of a[3] lacks READ"));
        assert_ne!(of("key 0xab lacks READ"), of("key 0xab lacks WRITE"));
    }
}
