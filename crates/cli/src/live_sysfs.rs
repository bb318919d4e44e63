//! The sysfs tree that `softverbs status --json` names, for programs that bypass the C library.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::{fs, io};

use softverbs_management::{Host, Site, live};
use softverbs_os::dirs::PrivateDir;
use softverbs_os::fabric::sysfs_trees;
use softverbs_os::settings::Settings;

use crate::{libraries, machine};

/// Makes the tree of the host that `settings` describe, unless that is there, and gives its `/sys`.
pub fn publish(settings: &Settings) -> io::Result<PathBuf> {
    let host = Site::existing(settings).and_then(|site| Host::new(site, settings));
    let host = host.map_err(io::Error::other)?;
    // Another version may have other files.
    let kind = (settings.hardware, settings.link as u8, libraries::directory_name());
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(kind);
    let first = host.adapters.first().map_or(0, |adapter| adapter.port.id);
    let tree = live::tree_path(settings, &format!("{first}-{}-{digest:016x}", host.adapters.len()));
    if !tree.exists() {
        let all = PrivateDir::create(&sysfs_trees::path_of(settings)).map_err(io::Error::other)?;
        let draft = all.path().join(format!(".{:016x}", softverbs_os::random()));
        let made = machine::write_for_exporters(&draft, settings, &host)
            .and_then(|()| live::describe_tree(&draft, settings, &host))
            .and_then(|()| fs::rename(&draft, &tree));
        // Another process may have been quicker.
        if let Err(error) = made {
            let _ = fs::remove_dir_all(&draft);
            tree.exists().then_some(()).ok_or(error)?;
        }
    }
    live::update_trees(settings, host.site.as_deref())?;
    Ok(tree.join("sys"))
}
