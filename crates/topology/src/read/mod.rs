//! Reads topology files: ibnetdiscover's output, its `-p` listing, ibsim's network files, and
//! opareport's XML.
//!
//! Lines are gathered in a [`Draft`], since they refer to nodes that come later. Then the cables
//! are joined and the addresses checked. Each step takes time in proportion to the input.

mod addresses;
mod cabling;
mod draft;
mod limits;
mod listing;
#[cfg(feature = "xml")]
mod opareport;
mod problem;
mod records;
mod scan;

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use self::draft::Draft;
pub(crate) use self::draft::name_of;
pub use self::limits::MAX_BYTES;
use self::limits::{MAX_DEPTH, MAX_FILES};
use self::listing::Listing;
pub use self::problem::{Cause, Problem};
use self::problem::{Fault, Place, excerpt};
use self::records::Records;
use self::scan::Scanner;
use crate::Topology;

/// Starts of the lines that ibnetdiscover prints beside the topology: headings and progress.
const HEADINGS: [&str; 5] = ["#", "Non-Chassis Nodes", "Chassis ", "Hostname:", "DR path "];

#[derive(Debug)]
pub struct Loaded {
    pub topology: Topology,
    /// Whether the file's format is one of Omni-Path's.
    pub is_omni_path: bool,
    pub warnings: Vec<Problem>,
}

/// Reads the file at `path` and those that it includes, each of them through `open`.
pub fn read<R: Read>(
    path: &Path,
    mut open: impl FnMut(&Path) -> io::Result<R>,
) -> Result<Loaded, Problem> {
    let mut reader = Reader {
        load: &mut |path, limit| {
            let mut bytes = Vec::new();
            open(path)?.take(limit).read_to_end(&mut bytes)?;
            Ok(bytes)
        },
        budget: MAX_BYTES,
        stack: Vec::new(),
        draft: Draft::default(),
        records: Records::default(),
        listing: Listing::default(),
        is_omni_path: false,
    };
    let outcome = reader.read(path);
    let Reader { draft: Draft { topology, report, .. }, is_omni_path, .. } = reader;
    match outcome {
        Ok(()) => Ok(Loaded { topology, is_omni_path, warnings: report.into_warnings() }),
        Err(fault) => Err(report.problem(fault)),
    }
}

/// Reads a topology that includes no files. Problems call it `name`.
pub fn parse(name: &str, contents: &[u8]) -> Result<Loaded, Problem> {
    let mut contents = Some(contents);
    read(Path::new(name), |_| contents.take().ok_or(ErrorKind::NotFound.into()))
}

struct Reader<'a> {
    /// Returns at most so many bytes of a file.
    load: &'a mut dyn FnMut(&Path, u64) -> io::Result<Vec<u8>>,
    budget: u64,
    /// The files being read, outermost first.
    stack: Vec<PathBuf>,
    draft: Draft,
    records: Records,
    listing: Listing,
    is_omni_path: bool,
}

impl Reader<'_> {
    fn read(&mut self, path: &Path) -> Result<(), Fault> {
        let bytes = (self.load)(path, self.budget + 1).map_err(|error| {
            self.draft.report.files.push(path.into());
            Cause::Unreadable(error.to_string()).at(Place::default())
        })?;
        self.file(path, &bytes)?;
        std::mem::take(&mut self.listing).finish(&mut self.draft)?;
        if self.draft.records.is_empty() {
            return Err(Cause::Empty.at(Place::default()));
        }
        cabling::connect(&mut self.draft)?;
        addresses::settle(&mut self.draft)
    }

    fn file(&mut self, path: &Path, bytes: &[u8]) -> Result<(), Fault> {
        let file = self.draft.report.files.len() as u32;
        self.draft.report.files.push(path.into());
        let budget = self.budget.checked_sub(bytes.len() as u64);
        self.budget = budget.ok_or(Cause::TooLong.at(Place { file, line: 0 }))?;

        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        #[cfg(feature = "xml")]
        if let Some(xml) = (file == 0).then(|| opareport::extract(&text)).flatten() {
            self.is_omni_path = true;
            return opareport::read(&mut self.draft, &xml);
        }
        let line_end = if text.contains('\n') { '\n' } else { '\r' };
        self.stack.push(path.into());
        for (line, text) in (1..).zip(text.split(line_end)) {
            // Files that were joined with `cat` have their byte-order marks inside.
            self.line(path, text.trim_start_matches('\u{feff}').trim(), Place { file, line })?;
        }
        self.stack.pop();
        Ok(())
    }

    fn line(&mut self, path: &Path, line: &str, place: Place) -> Result<(), Fault> {
        if line.is_empty() || HEADINGS.iter().any(|start| line.starts_with(start)) {
            return Ok(());
        }
        let mut scanner = Scanner(line);
        if scanner.word() == "include" {
            let name = scanner.quoted("").unwrap_or(scanner.rest());
            return self.include(path, name, place);
        }
        let at = |cause: Cause| cause.at(place);
        if !self.listing.line(&self.draft, line, place).map_err(at)?
            && !self.records.line(&mut self.draft, line, place).map_err(at)?
        {
            self.draft.report.skip(place, line);
        }
        Ok(())
    }

    /// Looks beside the including file, and then, as ibsim does, in the working directory.
    fn include(&mut self, from: &Path, name: &str, place: Place) -> Result<(), Fault> {
        if self.stack.len() >= MAX_DEPTH || self.draft.report.files.len() > MAX_FILES {
            return Err(Cause::TooManyIncludes.at(place));
        }
        let mut path = from.parent().unwrap_or(Path::new("")).join(name);
        let mut bytes = (self.load)(&path, self.budget + 1);
        if bytes.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            path = name.into();
            bytes = (self.load)(&path, self.budget + 1);
        }
        if self.stack.contains(&path) {
            return Err(Cause::IncludeLoop(excerpt(name)).at(place));
        }
        let bytes =
            bytes.map_err(|error| Cause::Include(excerpt(name), error.to_string()).at(place))?;
        let module = self.records.module.clone();
        self.file(&path, &bytes)?;
        self.records.module = module;
        Ok(())
    }
}
