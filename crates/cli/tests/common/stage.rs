//! A temporary folder of programs that the test user can run.
//!
//! Under root, the checkout and the target folder may well be closed to other users.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::compile::{compile, sources_in};

const NOBODY: u32 = 65534;

/// The user and group to become, when the tests were started as root.
pub fn ordinary_user() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(NOBODY)
}

/// Makes a folder that is the test user's alone.
pub fn create_private(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    chown(folder, ordinary_user(), ordinary_user())
}

pub struct Stage {
    folder: TempDir,
}

impl Stage {
    /// A stage with `softverbs` and `confine` on it.
    pub fn new() -> io::Result<Self> {
        let stage = Self { folder: TempDir::with_prefix("softverbs-test-")? };
        fs::set_permissions(stage.root(), Permissions::from_mode(0o755))?;
        create_private(&stage.path("home"))?;
        stage.add("softverbs", Path::new(env!("CARGO_BIN_EXE_softverbs")))?;
        stage.add_program("confine", "confine/confine.c", &[])?;
        stage.add_program("undumpable.so", "confine/undumpable.c", &["-shared", "-fPIC"])?;
        Ok(stage)
    }

    /// Adds a file from the repository's `scripts` folder.
    pub fn add_script(&self, name: &str) -> io::Result<PathBuf> {
        self.add(name, &script(name))
    }

    /// Adds a file that the test user can read.
    pub fn add_file(&self, name: &str, contents: &[u8]) -> io::Result<PathBuf> {
        let path = self.path(name);
        fs::write(&path, contents)?;
        fs::set_permissions(&path, Permissions::from_mode(0o644))?;
        Ok(path)
    }

    /// Adds the program made of one file in `tests/c`.
    pub fn add_program(&self, name: &str, source: &str, flags: &[&str]) -> io::Result<PathBuf> {
        self.add(name, &compile(name, &[source.into()], flags)?)
    }

    /// Adds the program made of the files in `tests/c/<name>`.
    pub fn add_folder(&self, name: &str, flags: &[&str]) -> io::Result<PathBuf> {
        self.add(name, &compile(name, &sources_in(&[name])?, flags)?)
    }

    /// Adds the program made of the cases in `tests/c/<name>` and the test library.
    pub fn add_cases(&self, name: &str, libraries: &[&str]) -> io::Result<PathBuf> {
        // Exporting its symbols lets a case stand in for malloc.
        let link = [&["-pthread", "-rdynamic"], libraries].concat();
        self.add(name, &compile(name, &sources_in(&["lib", name])?, &link)?)
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    fn add(&self, name: &str, original: &Path) -> io::Result<PathBuf> {
        let copy = self.path(name);
        // By another process: one that a second thread forks meanwhile would keep our descriptor
        // for a moment, and a file that is open for writing cannot be run.
        if !Command::new("cp").arg(original).arg(&copy).status()?.success() {
            return Err(io::Error::other(format!("cannot copy {original:?}")));
        }
        fs::set_permissions(&copy, Permissions::from_mode(0o755))?;
        Ok(copy)
    }
}

/// The path of a file in the repository's `scripts` folder.
pub fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts").join(name)
}
