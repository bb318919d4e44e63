//! The error counters that Linux shows for an adapter's ports.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use softverbs_os::sync::Lock;
use softverbs_os::thread;

/// Each driver has its own names. Those that count trouble have one of these in them.
const TROUBLE: [&str; 14] = [
    "err", "drop", "discard", "nak", "rnr", "retry", "retrans", "timeout", "seq", "dup", "out_of",
    "exceed", "down", "bad",
];
/// Linux shows a reading of `hw_counters` again for 10 ms, which it rounds up to its timer's tick.
const LIFESPAN: Duration = Duration::from_millis(25);

/// By port and name.
type Reading = BTreeMap<(u8, String), u64>;

fn counts_trouble(name: &str) -> bool {
    // These words have "err" in them, and mean no error.
    let name = name.to_lowercase().replace("ferred", "").replace("interrupt", "");
    TROUBLE.iter().any(|it| name.contains(it))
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
        let names = ["rcvd_rnr_err", "ack_deferred", "RnrNak", "sent_pkts", "port_xmit_discards"];
        assert_eq!(names.map(counts_trouble), [true, false, true, false, true]);
    }
}
