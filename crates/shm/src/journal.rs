//! What has gone wrong in a process, kept where others can read it while that is stopped or dead.
//!
//! Nothing but messages depends on it, so a text that is overwritten while it is read is let be.

use std::sync::atomic::AtomicU8;

use softverbs_os::mapping::{read_bytes, write_bytes};
use softverbs_os::shareable;
use softverbs_os::sync::{AtomicU32, AtomicU64, Ordering};

const PAGES: usize = 16;

shareable! {
    /// Up to this many bytes, and a zero after them if they are fewer.
    pub struct Text<const N: usize> {
        bytes: [AtomicU8; N],
    }

    /// The latest texts, each with a label that is not zero. Any process may write one.
    pub struct Notebook {
        written: AtomicU32,
        labels: [AtomicU64; PAGES],
        texts: [Text<640>; PAGES],
    }

    pub struct Journal {
        pub member: AtomicU32,
        /// As the process itself knows it.
        pub pid: AtomicU32,
        pub name: Text<16>,
        /// Its objects are on real adapters, so its segment holds nothing but this journal.
        pub is_real: AtomicU32,
        pub counters: [AtomicU64; 24],
        /// Labelled with the time.
        pub errors: Notebook,
        /// Why requests were refused, from whoever executed them, for the QP in the label.
        pub notes: Notebook,
    }
}

impl<const N: usize> Text<N> {
    pub fn set(&self, text: &[u8]) {
        write_bytes(&self.bytes, &[text, &[0]].concat());
    }

    pub fn get(&self) -> String {
        let mut bytes = [0; N];
        read_bytes(&mut bytes, &self.bytes);
        String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
    }
}

impl Notebook {
    pub fn write(&self, label: u64, text: &str) {
        let page = self.written.fetch_add(1, Ordering::Relaxed) as usize % PAGES;
        self.labels[page].store(0, Ordering::Relaxed);
        self.texts[page].set(text.as_bytes());
        self.labels[page].store(label, Ordering::Release); // Pairs with `labels`.
    }

    /// Each page in use, oldest first.
    fn labels(&self) -> impl DoubleEndedIterator<Item = (usize, u64)> {
        let next = self.written.load(Ordering::Relaxed) as usize;
        (next..next + PAGES)
            .map(|turn| (turn % PAGES, self.labels[turn % PAGES].load(Ordering::Acquire)))
            .filter(|&(_, label)| label != 0)
    }

    /// Oldest first.
    pub fn read(&self) -> impl Iterator<Item = (u64, String)> {
        self.labels().map(|(page, label)| (label, self.texts[page].get()))
    }

    /// Removes the latest text with this label.
    pub fn take(&self, label: u64) -> Option<String> {
        let (page, _) = self.labels().rfind(|&(_, found)| found == label)?;
        let text = self.texts[page].get();
        self.labels[page].compare_exchange(label, 0, Ordering::Relaxed, Ordering::Relaxed).ok()?;
        Some(text)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use softverbs_os::mapping::Shareable;

    use super::*;

    #[test]
    fn a_notebook_keeps_the_latest_and_gives_each_away_once() {
        let notebook = Notebook::zeroed();
        (1..=20).for_each(|label| notebook.write(label, &"x".repeat(1000 / label as usize)));
        assert!(notebook.read().map(|(label, _)| label).eq(5..=20));
        assert_eq!(notebook.take(10), Some("x".repeat(100)));
        assert_eq!(notebook.take(10), None);
    }
}
