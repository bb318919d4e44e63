//! What a created fabric keeps while no program is on it.
//!
//! Its definition makes it exist, and every release can read that. Its state is shared memory, which
//! only one layout version can use, and another makes anew from the definition.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use softverbs_os::dirs::{DirError, PrivateDir};
use softverbs_os::fabric::{self, Draft, Fabric, JoinError, sysfs_trees};
use softverbs_os::mapping::write_bytes;
use softverbs_os::settings::Settings;
use softverbs_os::{Errno, thread};
use softverbs_subnet::{Plan, link};

use crate::files::{DEFINITION, KEPT, STATE_PREFIX, draft, failed, state_name};
use crate::{Site, SiteError};

/// Makes a fabric that lasts until it is destroyed. `definition` is kept with it.
pub fn create(settings: &Settings, definition: &str, plan: &Plan) -> Result<(), SiteError> {
    let (fabric, name) = (Fabric::join(settings)?, settings.fabric.clone());
    let exists = || definition_path(settings).exists();
    if exists() {
        return Err(SiteError::Exists(name));
    }
    let failed = |errno| failed(&fabric, errno);
    let definition = draft_text(&fabric, definition).map_err(failed)?;
    let state = draft(&fabric, plan)?;
    // A launcher that is passing through holds the fabric for a moment.
    let pause = |_| thread::sleep(Duration::from_millis(5));
    if !(fabric.monopolise() || (0..100).map(pause).any(|()| fabric.monopolise())) {
        return Err(if exists() { SiteError::Exists(name) } else { SiteError::InUse(name) });
    }
    PrivateDir::create(&fabric.dir().path().join(KEPT)).map_err(JoinError::Dir)?;
    match definition.publish(DEFINITION) {
        Err(Errno::EXIST) => return Err(SiteError::Exists(name)),
        outcome => outcome.map_err(failed)?,
    }
    remove_states(&fabric, |_| true);
    sysfs_trees::remove(settings);
    state.publish(&state_name()).map_err(failed)
}

pub fn definition_path(settings: &Settings) -> PathBuf {
    fabric::path_of(settings).join(DEFINITION)
}

/// Gives a [dormant](SiteError::Dormant) fabric a state, unless another process is quicker.
pub fn restart(settings: &Settings, plan: &Plan) -> Result<(), SiteError> {
    // Since we could join, nobody uses the state of another version.
    let fabric = Fabric::join(settings)?;
    remove_states(&fabric, |name| name != state_name());
    match draft(&fabric, plan)?.publish(&state_name()) {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(errno) => Err(failed(&fabric, errno)),
    }
}

/// Removes a fabric that was created. Programs that are still on it see their links go down.
pub fn destroy(settings: &Settings) -> Result<(), SiteError> {
    let dir = fabric::path_of(settings);
    match Site::created(settings) {
        Ok(None) => return Err(SiteError::NotCreated(settings.fabric.clone())),
        Ok(Some(site)) if !site.fabric.monopolise() => site.change(link::switch_off),
        // Its directory is checked before anything in it is removed.
        Err(error @ SiteError::Join(JoinError::Dir(_))) => return Err(error),
        Ok(Some(_)) | Err(_) => {}
    }
    sysfs_trees::remove(settings);
    match fs::remove_file(dir.join(DEFINITION)).and_then(|()| fs::remove_dir_all(&dir)) {
        // The fabric's last user may have removed the files at the same time.
        Err(error) if error.kind() != io::ErrorKind::NotFound && dir.join(KEPT).exists() => {
            Err(JoinError::Dir(DirError::io(&dir, error)).into())
        }
        _ => Ok(()),
    }
}

/// A place for files that last as long as a created fabric does.
pub fn dir(site: &Site) -> PathBuf {
    site.fabric.dir().path().join(KEPT)
}

fn draft_text<'a>(fabric: &'a Fabric, text: &str) -> Result<Draft<'a>, Errno> {
    let (draft, mapping) = fabric.draft(text.len())?;
    write_bytes(mapping.slice(0, text.len()).ok_or(Errno::INVAL)?, text.as_bytes());
    Ok(draft)
}

fn remove_states(fabric: &Fabric, is_stale: impl Fn(&str) -> bool) {
    let names = PrivateDir::open(&fabric.dir().path().join(KEPT)).map_or(vec![], |it| it.names());
    let states = names.iter().filter(|name| name.starts_with(STATE_PREFIX));
    for name in states.map(|name| format!("{KEPT}/{name}")).filter(|name| is_stale(name)) {
        fabric.remove(&name);
    }
}
