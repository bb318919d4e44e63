//! The libraries inside this binary, and a directory that holds them for the loader.

use std::io;
use std::path::{Path, PathBuf};

use crate::files::{ensure_link, ensure_sealed_file};

struct Library {
    soname: &'static str,
    image: &'static [u8],
}

// DIGEST, which identifies this set of libraries; CORE; and FILTERS, each with its link name.
// MAD_CORE and MAD_FILTERS are found through the search path, by the programs that need them.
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

/// The file in `dir` that tells ThreadSanitizer to ignore the core's calls of the C library.
pub fn tsan_suppressions(dir: &Path) -> PathBuf {
    dir.join("tsan.supp")
}

/// Whether `dir` holds the libraries of some version of softverbs.
pub fn are_in(dir: &Path) -> bool {
    dir.is_absolute() && dir.join(CORE.soname).exists()
}

/// Puts in place whatever is missing from `dir`, or damaged.
pub fn unpack(dir: &Path) -> io::Result<()> {
    CORE.unpack(dir)?;
    MAD_CORE.unpack(dir)?;
    let suppression = format!("called_from_lib:{}\n", CORE.soname);
    ensure_sealed_file(&tsan_suppressions(dir), suppression.as_bytes(), 0o400)?;
    for (link_name, filter) in FILTERS.iter().chain(MAD_FILTERS) {
        filter.unpack(dir)?;
        ensure_link(&dir.join(link_name), Path::new(filter.soname))?;
    }
    Ok(())
}

impl Library {
    fn unpack(&self, dir: &Path) -> io::Result<()> {
        ensure_sealed_file(&dir.join(self.soname), self.image, MODE)
    }
}
