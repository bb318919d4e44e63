//! Keeping a file of the cache as it should be, while other launchers and programs use it.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

/// The time of modification that we give our files. Any write to one replaces it.
const SEAL: Duration = Duration::from_secs(1_000_000_000);

pub fn ensure_file(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    ensure(path, contents, mode, |_| fs::read(path).is_ok_and(|bytes| bytes == contents))
}

/// For a file whose path settles its contents. Reading megabytes would take most of a launch.
pub fn ensure_sealed_file(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    ensure(path, contents, mode, |file| file.modified().is_ok_and(|at| at == UNIX_EPOCH + SEAL))
}

fn ensure(
    path: &Path,
    contents: &[u8],
    mode: u32,
    is_intact: impl FnOnce(&fs::Metadata) -> bool,
) -> io::Result<()> {
    let is_right = |file: fs::Metadata| {
        file.is_file()
            && file.uid() == rustix::process::geteuid().as_raw()
            && file.mode() & 0o777 == mode
            && file.len() == contents.len() as u64
            && is_intact(&file)
    };
    if fs::symlink_metadata(path).is_ok_and(is_right) {
        return Ok(());
    }
    replace(path, |draft| {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(draft)?;
        file.write_all(contents)?;
        // Where that is refused, the file is only written again next time.
        let _ = file.set_modified(UNIX_EPOCH + SEAL);
        Ok(())
    })
}

pub fn ensure_link(path: &Path, target: &Path) -> io::Result<()> {
    if fs::read_link(path).is_ok_and(|found| found == target) {
        return Ok(());
    }
    replace(path, |draft| symlink(target, draft))
}

/// Replaces `path` in one step, so that racing launchers and running programs see whole files.
fn replace(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_file_name(format!(".{:016x}", softverbs_os::random()));
    if fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()) {
        fs::remove_dir_all(path)?;
    }
    if let Some(parent) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
    }
    create(&draft).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| {
        // The first error is the one to report.
        let _ = fs::remove_file(&draft);
    })
}
