//! The libraries inside this binary, and a directory that holds them for the loader.

use std::io;
use std::path::{Path, PathBuf};

use softverbs_proto::profile::{Driver, Hardware};

use crate::files::{ensure_link, ensure_sealed_file};

struct Library {
    soname: &'static str,
    image: &'static [u8],
}

// DIGEST, which identifies this set of libraries; CORE; and FILTERS, each with its link name.
// MAD_CORE and MAD_FILTERS are found through the search path, by the programs that need them.
// REAL_FILTER is preloaded in the place of all the others under `--real`, and brings in REAL.
// VENDORS each have a folder of their own, which is searched only with an adapter of their driver.
include!(concat!(env!("OUT_DIR"), "/libraries.rs"));

const MODE: u32 = 0o500;

/// The name for a directory that holds exactly these libraries.
pub fn directory_name() -> &'static str {
    DIGEST
}

/// The files in `dir` that a program must preload.
pub fn preloads(dir: &Path, hardware: Hardware) -> impl Iterator<Item = PathBuf> {
    let vendors =
        vendors(hardware).map(|(folder, _, library)| dir.join(folder).join(library.soname));
    // Before glibc 2.32, `dlopen` of a filter runs the library behind it without relocating that.
    let is_old = softverbs_os::glibc::minor_version().is_some_and(|minor| minor < 32);
    let filters = FILTERS.iter().chain(if is_old { MAD_FILTERS } else { &[] });
    filters.map(|(_, filter)| dir.join(filter.soname)).chain(vendors)
}

/// The one that it preloads under `--real`.
pub fn real(dir: &Path) -> PathBuf {
    dir.join(REAL_FILTER.soname)
}

/// The folders, `dir` first, in which the loader must look.
pub fn search_path(dir: &Path, hardware: Hardware) -> impl Iterator<Item = PathBuf> {
    [dir.to_owned()].into_iter().chain(vendors(hardware).map(|(folder, ..)| dir.join(folder)))
}

fn vendors(
    hardware: Hardware,
) -> impl Iterator<Item = &'static (&'static str, &'static str, Library)> {
    let drivers = [(Driver::Mlx5, "mlx5"), (Driver::Efa, "efa")];
    let present = drivers.into_iter().filter(move |(driver, _)| hardware.has_driver(*driver));
    present.filter_map(|(_, name)| VENDORS.iter().find(|(folder, ..)| *folder == name))
}

/// The file in `dir` that tells ThreadSanitizer to ignore the core's calls of the C library.
pub fn tsan_suppressions(dir: &Path) -> PathBuf {
    dir.join("tsan.supp")
}

/// Whether `dir` holds the libraries of some version of softverbs, or a vendor library among them.
pub fn are_in(dir: &Path) -> bool {
    let is_vendor = VENDORS.iter().any(|(folder, ..)| dir.ends_with(folder));
    let mut folders = dir.ancestors().take(if is_vendor { 2 } else { 1 });
    dir.is_absolute() && folders.any(|dir| dir.join(CORE.soname).exists())
}

/// Puts in place whatever is missing from `dir`, or damaged.
pub fn unpack(dir: &Path) -> io::Result<()> {
    CORE.unpack(dir)?;
    MAD_CORE.unpack(dir)?;
    REAL.unpack(dir)?;
    REAL_FILTER.unpack(dir)?;
    let suppression = format!("called_from_lib:{}\ncalled_from_lib:{}\n", CORE.soname, REAL.soname);
    ensure_sealed_file(&tsan_suppressions(dir), suppression.as_bytes(), 0o400)?;
    for (link_name, filter) in FILTERS.iter().chain(MAD_FILTERS) {
        filter.unpack(dir)?;
        ensure_link(&dir.join(link_name), Path::new(filter.soname))?;
    }
    for (folder, link_name, library) in VENDORS {
        library.unpack(&dir.join(folder))?;
        ensure_link(&dir.join(folder).join(link_name), Path::new(library.soname))?;
    }
    Ok(())
}

impl Library {
    fn unpack(&self, dir: &Path) -> io::Result<()> {
        ensure_sealed_file(&dir.join(self.soname), self.image, MODE)
    }
}
