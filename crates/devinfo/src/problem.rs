//! What can be wrong with a file, and where.

use softverbs_proto::limits::MAX_ADAPTERS;

/// Many times what a machine with the most ports prints.
pub const MAX_BYTES: usize = 4 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct Problem {
    /// Counted from 1; 0 stands for the whole file.
    pub line: u32,
    pub cause: Cause,
}

/// The `String`s are ready to print: text from the file has been checked, or is quoted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("the file is longer than {} MiB, which no output of ibv_devinfo is", MAX_BYTES >> 20)]
    TooLong,
    #[error("no line starts an adapter with `hca_id:`; save the whole output of `ibv_devinfo -v`")]
    Empty,
    #[error("{key} must be {expected}, not {found}")]
    Expected { key: &'static str, expected: &'static str, found: String },
    #[error("{key} has a name and a code that disagree, in {found}; correct or remove the code")]
    CodeDiffers { key: &'static str, found: String },
    #[error("{key} of {owner} differs from line {first}; keep the output of one machine only")]
    Differs { key: &'static str, owner: String, first: u32 },
    #[error("{0} belongs to a port, but no line with `port:` comes before it")]
    NoPortYet(&'static str),
    #[error("{key} is 0, and {owner} could do nothing")]
    Zero { key: &'static str, owner: String },
    #[error("there are more than {MAX_ADAPTERS} ports; keep the adapters that the program uses")]
    TooManyPorts,
}

impl Cause {
    pub(crate) fn at(self, line: u32) -> Problem {
        Problem { line, cause: self }
    }
}

/// Quotes the start of `text`, with no control character left in it.
pub(crate) fn excerpt(text: &str) -> String {
    format!("{:?}", text.chars().take(40).collect::<String>())
}
