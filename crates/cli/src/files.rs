//! Keeping a file of the cache as it should be, while other launchers and programs use it.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::Path;

pub fn ensure_file(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let ours = |file: fs::Metadata| {
        file.is_file()
            && file.uid() == rustix::process::geteuid().as_raw()
            && file.mode() & 0o777 == mode
            && file.len() == contents.len() as u64
    };
    if fs::symlink_metadata(path).is_ok_and(ours)
        && fs::read(path).is_ok_and(|bytes| bytes == contents)
    {
        return Ok(());
    }
    replace(path, |draft| {
        OpenOptions::new().write(true).create_new(true).mode(mode).open(draft)?.write_all(contents)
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
