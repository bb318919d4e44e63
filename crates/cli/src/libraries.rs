//! The libraries inside this binary, and a directory that holds them for the loader.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

struct Library {
    soname: &'static str,
    image: &'static [u8],
}

// DIGEST, which identifies this set of libraries; CORE; and FILTERS, each with its link name.
include!(concat!(env!("OUT_DIR"), "/libraries.rs"));

const MODE: u32 = 0o500;

/// The name for a directory that holds exactly these libraries.
pub fn directory_name() -> &'static str {
    DIGEST
}

/// The files in `dir` that a program must preload.
pub fn preloads(dir: &Path) -> impl Iterator<Item = PathBuf> {
    FILTERS.iter().map(|(_, filter)| dir.join(filter.soname))
}

/// Whether `dir` holds the libraries of some version of softverbs.
pub fn are_in(dir: &Path) -> bool {
    dir.is_absolute() && dir.join(CORE.soname).exists()
}

/// Puts in place whatever is missing from `dir`, or damaged.
pub fn unpack(dir: &Path) -> io::Result<()> {
    CORE.unpack(dir)?;
    for (link_name, filter) in FILTERS {
        filter.unpack(dir)?;
        let link = dir.join(link_name);
        if !fs::read_link(&link).is_ok_and(|target| target == Path::new(filter.soname)) {
            replace(&link, |draft| symlink(filter.soname, draft))?;
        }
    }
    Ok(())
}

impl Library {
    fn unpack(&self, dir: &Path) -> io::Result<()> {
        let path = dir.join(self.soname);
        if self.is_at(&path) {
            return Ok(());
        }
        replace(&path, |draft| {
            OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(MODE)
                .open(draft)?
                .write_all(self.image)
        })
    }

    fn is_at(&self, path: &Path) -> bool {
        let ours = |file: fs::Metadata| {
            file.is_file()
                && file.uid() == rustix::process::geteuid().as_raw()
                && file.mode() & 0o777 == MODE
                && file.len() == self.image.len() as u64
        };
        fs::symlink_metadata(path).is_ok_and(ours)
            && fs::read(path).is_ok_and(|bytes| bytes == self.image)
    }
}

/// Replaces `path` in one step, so that racing launchers and running programs see whole files.
fn replace(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_file_name(format!(".{:016x}", softverbs_os::random()));
    if fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()) {
        fs::remove_dir_all(path)?;
    }
    create(&draft).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| {
        // The first error is the one to report.
        let _ = fs::remove_file(&draft);
    })
}
