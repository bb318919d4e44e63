//! The file `stat` that `/proc` has for each process and thread.

use std::fs;
use std::path::Path;

/// What it says of one of them.
pub(crate) struct Stat(Vec<String>);

impl Stat {
    pub fn read(path: impl AsRef<Path>) -> Option<Self> {
        let stat = fs::read(path).ok()?;
        // The third field follows the name, which is in parentheses and may hold anything.
        let rest = &stat[stat.iter().rposition(|&byte| byte == b')')? + 1..];
        Some(Self(str::from_utf8(rest).ok()?.split_whitespace().map(Into::into).collect()))
    }

    /// By its number in `proc(5)`, from 3.
    pub fn field(&self, number: usize) -> Option<&str> {
        self.0.get(number - 3).map(String::as_str)
    }

    /// A letter, such as `T` for one that is stopped.
    pub fn state(&self) -> Option<&str> {
        self.field(3)
    }

    pub fn parent(&self) -> Option<u32> {
        self.field(4)?.parse().ok()
    }

    /// The first thread shows as a zombie while the others still run, which does not count.
    pub fn is_zombie(&self) -> bool {
        self.state() == Some("Z") && self.field(20) == Some("1")
    }
}
