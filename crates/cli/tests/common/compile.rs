//! Builds the C under `tests/c`, once for each version of its sources.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c");
const FLAGS: &[&str] =
    &["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-g", "-Wall", "-Wextra", "-Werror", "-Ilib"];

/// The C files and headers in these folders of `tests/c`, relative to it.
pub fn sources_in(folders: &[&str]) -> io::Result<Vec<PathBuf>> {
    let mut sources = Vec::new();
    for folder in folders {
        for entry in fs::read_dir(Path::new(ROOT).join(folder))? {
            sources.push(Path::new(folder).join(entry?.file_name()));
        }
    }
    sources.sort();
    Ok(sources)
}

/// Compiles and links `sources`, unless that was done before, and returns the result's path.
pub fn compile(name: &str, sources: &[PathBuf], link: &[&str]) -> io::Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    (FLAGS, sources, link).hash(&mut hasher);
    for source in sources {
        fs::read(Path::new(ROOT).join(source))?.hash(&mut hasher);
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let output = folder.join(format!("{name}-{:016x}", hasher.finish()));

    // Some runners start a process for each test, all at once.
    fs::create_dir_all(folder)?;
    let lock = File::create(folder.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !output.exists() {
        let unfinished = output.with_extension("part");
        let status = Command::new("cc")
            .current_dir(ROOT)
            .args(FLAGS)
            .args(sources.iter().filter(|source| source.extension() == Some("c".as_ref())))
            .args(link)
            .arg("-o")
            .arg(&unfinished)
            .status()?;
        if !status.success() {
            return Err(io::Error::other(format!("cc could not build {name}")));
        }
        fs::rename(unfinished, &output)?;
    }
    Ok(output)
}
