//! The error counters that Linux shows for an adapter's ports.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use softverbs_os::sync::Lock;
use softverbs_os::thread;

/// Each driver has its own names. Those that count trouble have a word that starts with one of these.
const TROUBLE: [&str; 14] = [
    "err", "drop", "discard", "nak", "rnr", "retr", "timeout", "seq", "oos", "dup", "out_of",
    "exceed", "down", "bad",
];
/// Linux shows a reading of `hw_counters` again for 10 ms, which it rounds up to its timer's tick.
const LIFESPAN: Duration = Duration::from_millis(25);

/// By port and name.
type Reading = BTreeMap<(u8, String), u64>;

fn counts_trouble(name: &str) -> bool {
    let (bytes, lowercase) = (name.as_bytes(), name.to_ascii_lowercase());
    // Names are written as `rcv_seq_err`, `RcvSeqErr` or `RxSEQErr`.
    let starts_word = |at: usize| match (&bytes[..at], &bytes[at..]) {
        ([] | [.., b'_'], _) => true,
        ([.., before], [first, rest @ ..]) if first.is_ascii_uppercase() => {
            !before.is_ascii_uppercase() || rest.first().is_some_and(u8::is_ascii_lowercase)
        }
        _ => false,
    };
    TROUBLE.iter().flat_map(|stem| lowercase.match_indices(stem)).any(|(at, _)| starts_word(at))
}

pub struct ErrorCounters {
    /// The device's folder in sysfs.
    folder: PathBuf,
    latest: Lock<Option<(Instant, Reading)>>,
}

impl ErrorCounters {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, latest: Lock::default() }
    }

    /// Takes the first reading, unless there is one.
    pub fn start(&self) {
        self.latest.lock().get_or_insert_with(|| self.read());
    }

    /// Those of this port that have risen since the latest reading, each as in `name +2`.
    pub fn risen(&self, port: u8) -> Vec<String> {
        let latest = &mut *self.latest.lock();
        let Some((time, before)) = latest.take() else { return Vec::new() };
        thread::sleep(LIFESPAN.saturating_sub(time.elapsed()));
        let rise = |(key, now): (&(u8, String), &u64)| {
            let rise = now.checked_sub(*before.get(key)?).filter(|&rise| rise > 0 && key.0 == port);
            Some(format!("{} +{}", key.1, rise?))
        };
        latest.insert(self.read()).1.iter().filter_map(rise).collect()
    }

    fn read(&self) -> (Instant, Reading) {
        let entries = |folder: PathBuf| {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
        };
        let mut reading = Reading::new();
        for (port, folder) in entries(self.folder.join("ports")) {
            let files =
                ["hw_counters", "counters"].into_iter().flat_map(|it| entries(folder.join(it)));
            let troubles = files.filter(|(name, _)| counts_trouble(name));
            reading.extend(troubles.filter_map(|(name, file)| {
                let value = fs::read_to_string(file).ok()?.trim().parse().ok()?;
                Some(((port.parse().ok()?, name), value))
            }));
        }
        (Instant::now(), reading)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_counters_of_trouble_are_read() {
        let troubles = "rcvd_rnr_err RnrNak RxSEQErr port_xmit_discards ip4InDiscards out_of_buffer \
                        link_downed max_retry_exceeded to_retransmits rq_num_oos";
        let others = "ack_deferred sent_pkts InterruptCount subsequent_reads shutdown_requests";
        for (names, expected) in [(troubles, true), (others, false)] {
            for name in names.split(' ') {
                assert_eq!(counts_trouble(name), expected, "{name}");
            }
        }
    }
}
