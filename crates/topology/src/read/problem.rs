//! What can be wrong with a file, and where.

use std::fmt;
use std::path::PathBuf;

use super::limits::{MAX_BYTES, MAX_FILES, MAX_STATEMENTS, MAX_XML_NODES};
use crate::{MAX_PORTS, MAX_UNICAST_LID};

const MAX_WARNINGS: usize = 50;
/// Fewer, so that a noisy file leaves room for the warnings that matter.
const MAX_SKIPPED: usize = 10;

/// An error or a warning. It prints as `file:line: cause`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {cause}", Located(file, *line))]
pub struct Problem {
    pub file: PathBuf,
    /// Counted from 1; 0 stands for the whole file.
    pub line: u32,
    pub cause: Cause,
}

/// The `String`s are ready to print: text from the file has been through [`excerpt`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    #[error("{0}")]
    Unreadable(String),
    #[error("a topology may be at most {} MiB long", MAX_BYTES >> 20)]
    TooLong,
    #[error("more than {MAX_STATEMENTS} lines of records, ports and settings")]
    TooManyLines,
    #[error("more than {MAX_XML_NODES} elements and texts")]
    TooManyElements,
    #[error("malformed XML: {0}")]
    Xml(String),
    #[error("the XML ends before its root element does; the file was cut short")]
    CutShort,
    #[error("{0} is given twice")]
    Repeated(String),
    #[error("several nodes have the description {0}; name this one by its NodeGUID")]
    Ambiguous(String),
    #[error("cannot include {0}: {1}")]
    Include(String, String),
    #[error("include loop: {0} includes itself")]
    IncludeLoop(String),
    #[error("includes nest too deeply (a loop?), or there are more than {MAX_FILES}")]
    TooManyIncludes,
    #[error(
        "no nodes: expected the output of ibnetdiscover or `opareport -o topology`, or ibsim's input"
    )]
    Empty,
    #[error("more nodes and ports than a subnet has LIDs ({MAX_UNICAST_LID})")]
    TooManyNodes,
    #[error("expected {0}, found {1}")]
    Expected(&'static str, String),
    #[error("a node has 1 to {MAX_PORTS} ports, not {0}")]
    PortCount(u64),
    #[error("a port line comes before any Switch, Ca or Rt record")]
    NoRecordYet,
    #[error("{0} was already defined at {1}")]
    Redefined(String, String),
    #[error("{node} has ports 1 to {count}, and no port {port}")]
    NoSuchPort { node: String, port: u8, count: u8 },
    #[error("{0} has no free port")]
    NoFreePort(String),
    #[error("{0} is cabled to itself")]
    SelfLink(String),
    #[error("{port} is already cabled to {peer} at {at}")]
    PortTaken { port: String, peer: String, at: String },
    #[error("{port} has GUID {here:#x} here, but {there:#x} at {at}")]
    GuidDiffers { port: String, here: u64, there: u64, at: String },
    #[error("GUID {guid:#x} is also that of {owner} at {at}")]
    GuidTaken { guid: u64, owner: String, at: String },
    #[error("LID {lid} is also that of {owner} at {at}; write `lid 0` to have one assigned")]
    LidTaken { lid: u16, owner: String, at: String },
    #[error("{0} has no record; the link to it is left out")]
    NoRecord(String),
    #[error("{0} is not among the file's nodes; it is added")]
    Unlisted(String),
    #[error("a link of {0}g has three lanes; it runs on two")]
    ThreeLanes(&'static str),
    #[error("{0} has no record; the command is skipped")]
    NoTarget(String),
    #[error("the two ends of this cable disagree; it runs at {0}")]
    RatesDiffer(String),
    #[error("LID {lid} with LMC {lmc} is no range of unicast LIDs; the port starts without one")]
    BadLid { lid: u32, lmc: u8 },
    #[error("skipped {0}, which is not part of a topology")]
    Skipped(String),
    #[error("{0} more warnings")]
    MoreWarnings(usize),
}

impl Cause {
    pub(super) fn at(self, place: Place) -> Fault {
        Fault { place, cause: self }
    }
}

/// A line of one of the files read.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Place {
    pub file: u32,
    pub line: u32,
}

/// A [`Problem`] whose file is still an index.
pub(super) struct Fault {
    place: Place,
    cause: Cause,
}

/// The files read so far, and the warnings about them.
#[derive(Default)]
pub(super) struct Report {
    pub files: Vec<PathBuf>,
    warnings: Vec<Problem>,
    left_out: usize,
}

impl Report {
    pub fn warn(&mut self, place: Place, cause: impl FnOnce() -> Cause) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(self.problem(cause().at(place)));
        } else {
            self.left_out += 1;
        }
    }

    pub fn skip(&mut self, place: Place, line: &str) {
        if self.warnings.len() < MAX_SKIPPED {
            self.warn(place, || Cause::Skipped(excerpt(line)));
        } else {
            self.left_out += 1;
        }
    }

    pub fn problem(&self, Fault { place, cause }: Fault) -> Problem {
        Problem { file: self.files[place.file as usize].clone(), line: place.line, cause }
    }

    pub fn locate(&self, place: Place) -> String {
        Located(&self.files[place.file as usize], place.line).to_string()
    }

    pub fn into_warnings(mut self) -> Vec<Problem> {
        if self.left_out > 0 {
            let rest = Cause::MoreWarnings(self.left_out).at(Place::default());
            self.warnings.push(self.problem(rest));
        }
        self.warnings
    }
}

struct Located<'a>(&'a PathBuf, u32);

impl fmt::Display for Located<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_string_lossy().replace(char::is_control, "?"))?;
        if self.1 > 0 { write!(f, ":{}", self.1) } else { Ok(()) }
    }
}

/// The start of a file's text, quoted so that a terminal shows it and does not obey it.
pub(super) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(70) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
