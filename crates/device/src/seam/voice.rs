//! Says things on standard error, once for each distinct cause.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use softverbs_os::fork::ProcessLocal;
use softverbs_os::settings::Settings;
use softverbs_os::sync::Lock;

use super::journal::{self, Who};
use crate::node::Node;

/// A process is silent about further causes.
const MOST_CAUSES: usize = 256;
/// How often one cause enters the last errors, so that a flood leaves room for others.
const JOURNAL_INTERVAL: Duration = Duration::from_secs(1);

/// What happened, and why. The two read as one sentence.
pub struct Finding {
    /// Findings with one topic, whose causes differ only in their numbers, are the same.
    pub topic: &'static str,
    pub what: String,
    pub why: String,
}

/// How long ago a finding's cause was last met.
#[derive(PartialEq, Eq)]
enum Met {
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

    fn meet(&self) -> Met {
        static CAUSES: ProcessLocal<Lock<BTreeMap<u64, Instant>>> = ProcessLocal::new();
        let (fingerprint, now) = (self.fingerprint(), Instant::now());
        let causes = &mut *CAUSES.get_or_init(Lock::default).lock();
        let met = match causes.get(&fingerprint) {
            None if causes.len() < MOST_CAUSES => Met::Never,
            Some(&last) if now - last >= JOURNAL_INTERVAL => Met::Earlier,
            _ => return Met::JustNow,
        };
        causes.insert(fingerprint, now);
        met
    }

    /// Enters it among the node's last errors, and says whether its cause is new.
    pub(crate) fn record(&self, node: Option<&Node>) -> bool {
        let met = self.meet();
        if let Some(node) = node.filter(|_| met != Met::JustNow) {
            journal::record_error(&node.segment, &self.to_string());
        }
        met == Met::Never
    }

    /// Says it, whatever the settings.
    pub(crate) fn say(&self) {
        softverbs_os::say(format_args!("{}: {self}", Who::this_process()));
    }

    pub(crate) fn tell(&self, node: &Node) {
        if self.record(Some(node)) && !node.settings.quiet {
            self.say();
        }
    }

    /// For what happens where no node is at hand.
    pub fn tell_anywhere(&self) {
        match Node::any() {
            Some(node) => self.tell(&node),
            None if self.record(None) && Settings::from_env().is_ok_and(|it| !it.quiet) => {
                self.say();
            }
            None => {}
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
