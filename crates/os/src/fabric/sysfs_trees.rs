//! The directory that has a fabric's live sysfs trees.
//!
//! It lies beside the fabric's own, because an exporter goes on reading while no program is running.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::files;
use crate::dirs::PrivateDir;
use crate::settings::{FabricName, Settings};

const SUFFIX: &str = ".sysfs";
/// How long the trees of a named fabric outlast their last use.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Whether or not it exists.
pub fn path_of(settings: &Settings) -> PathBuf {
    settings.runtime_dir().join(format!("{}{SUFFIX}", settings.fabric))
}

pub fn remove(settings: &Settings) {
    let _ = fs::remove_dir_all(path_of(settings));
}

/// Removes those of fabrics that have ended, and that nobody is likely to start again.
pub(super) fn sweep(settings: &Settings) {
    let names = PrivateDir::open(&settings.runtime_dir()).map_or(Vec::new(), |dir| dir.names());
    for fabric in names.iter().filter_map(|name| name.strip_suffix(SUFFIX)?.parse().ok()) {
        let settings = Settings { fabric, ..settings.clone() };
        let age = |tree: fs::DirEntry| tree.metadata().ok()?.modified().ok()?.elapsed().ok();
        let is_old = || {
            let trees = fs::read_dir(path_of(&settings)).into_iter().flatten().flatten();
            trees.map(age).min().flatten().is_some_and(|age| age > LIFETIME)
        };
        if settings.fabric != FabricName::default()
            && !files::path_of(&settings).exists()
            && (settings.fabric.to_string().starts_with(FabricName::UNIQUE_PREFIX) || is_old())
        {
            remove(&settings);
        }
    }
}
