//! What softverbs cannot provide of a file's adapters, and what it had to assume.

use std::fmt;

/// One sentence, and the devices that it is true of. It has none if it is about the file.
#[derive(Debug, PartialEq, Eq)]
pub struct Note {
    pub devices: Vec<String>,
    pub text: String,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.devices.as_slice() {
            [] => f.write_str(&self.text),
            devices => write!(f, "{}: {}", devices.join(", "), self.text),
        }
    }
}

/// Those of one device.
#[derive(Default)]
pub struct Remarks {
    lowered: Vec<String>,
    pub lacking: Vec<&'static str>,
    others: Vec<String>,
}

impl Remarks {
    pub fn say(&mut self, remark: String) {
        if !self.others.contains(&remark) {
            self.others.push(remark);
        }
    }

    pub fn lower(&mut self, key: &str, ours: u64) {
        let remark = format!("{key} {ours}");
        if !self.lowered.contains(&remark) {
            self.lowered.push(remark);
        }
    }

    /// A machine's adapters are mostly alike, so each sentence is said once for all of them.
    pub fn add_to(self, notes: &mut Vec<Note>, device: &str) {
        let list = |start, items: String| (!items.is_empty()).then(|| format!("{start} {items}"));
        let lists = [
            list("lowered to softverbs' limits:", self.lowered.join(", ")),
            list("not provided, and so not advertised:", self.lacking.join(", ")),
        ];
        for text in self.others.into_iter().chain(lists.into_iter().flatten()) {
            match notes.iter_mut().find(|note| note.text == text) {
                Some(note) => note.devices.push(device.into()),
                None => notes.push(Note { devices: vec![device.into()], text }),
            }
        }
    }
}
