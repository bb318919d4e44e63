//! The environment variables that put a program on softverbs.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use softverbs_management::{Host, Site};
use softverbs_os::dirs::PrivateDir;
use softverbs_os::fabric::{self, Fabric};
use softverbs_os::redirect;
use softverbs_os::settings::Settings;
use softverbs_os::udp::Interface;
use softverbs_wire::packet::UDP_PORT;

use crate::cache::Unpacked;
use crate::fabric::find_or_restart;
use crate::{Error, cache, faults, libraries, real, shell};

/// Our thread makes a process multi-threaded, which would forbid its children to open a device.
const FORK_OPTION: &str = "die_after_fork=0";

pub struct Environment(Vec<(&'static str, OsString)>);

impl Environment {
    /// Unpacks the libraries and tries the fabric, so that trouble is told here in plain words
    /// and not later, by the program, as an error number.
    pub fn prepare(settings: &Settings) -> Result<Self, Error> {
        let interface = settings.interface()?;
        let host = Host::new(find_or_restart(settings, Site::created)?, settings)?;
        let Unpacked { libraries: dir, machine } = cache::unpack(settings, &host)?;
        fabric::sweep(settings);
        faults::warn_of_fabric_rules(settings);
        let fabric = Fabric::join(settings)?;
        if let Some(Interface { uplink, .. }) = &interface {
            fabric.check_port(Interface::socket_address(uplink, UDP_PORT))?;
        }

        // An outer run's libraries, perhaps of another version, give way to ours.
        let preload = inherited("LD_PRELOAD", b": ")
            .filter(|file| !file.parent().is_some_and(libraries::are_in));
        let search = inherited("LD_LIBRARY_PATH", b":").filter(|dir| !libraries::are_in(dir));

        let tsan_options = thread_sanitizer_options(&dir);
        let mut variables = settings.to_env();
        // Preloading beats a program's RPATH. Ours go last: sanitizers and tracers must be first.
        if settings.real {
            variables.push(("LD_PRELOAD", joined(preload.chain([libraries::real(&dir)]))));
            let search = joined(search);
            real::check_machine(&search)
                .map_err(|error| Error::Io("look for an adapter", error))??;
            variables.extend(env::var_os("LD_LIBRARY_PATH").map(|_| ("LD_LIBRARY_PATH", search)));
        } else {
            variables.push((
                "LD_PRELOAD",
                joined(preload.chain(libraries::preloads(&dir, settings.hardware))),
            ));
            // The search path serves children that are started without the preloads.
            let search = libraries::search_path(&dir, settings.hardware).chain(search);
            variables.push(("LD_LIBRARY_PATH", joined(search)));
            variables.push((
                redirect::IBACM_VARIABLE,
                ibacm_directory(settings, &host, &machine)?.into(),
            ));
            variables.push((redirect::VARIABLE, machine.into()));
        }
        variables.push(("ASAN_OPTIONS", sanitizer_options()));
        variables.push(("TSAN_OPTIONS", tsan_options));
        Ok(Self(variables))
    }

    pub fn variables(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        self.0.iter().map(|(name, value)| (*name, value.as_os_str()))
    }

    /// Commands that set the variables in a POSIX shell.
    pub fn shell_exports(&self) -> Vec<u8> {
        let export = |(name, value): (&str, &OsStr)| {
            [b"export ", name.as_bytes(), b"=", &shell::quoted(value.as_bytes()), b"\n"].concat()
        };
        self.variables().flat_map(export).collect()
    }
}

/// Where this host's ibacm has its socket. A fabric that was not created has only one host.
fn ibacm_directory(settings: &Settings, host: &Host, machine: &Path) -> Result<PathBuf, Error> {
    if host.site.is_none() {
        return Ok(fabric::path_of(settings));
    }
    let dir = PrivateDir::create(&machine.join("run")).map_err(fabric::JoinError::Dir)?;
    Ok(dir.path().into())
}

/// AddressSanitizer refuses to start behind a preloaded library, unless it is told not to mind.
fn sanitizer_options() -> OsString {
    let ours = Path::new("verify_asan_link_order=0");
    let theirs = inherited("ASAN_OPTIONS", b":").filter(|option| option != ours);
    joined([ours.into()].into_iter().chain(theirs))
}

/// The core has the same defaults, which a sanitizer that is linked statically does not see. The
/// user's own options come later, and so win.
fn thread_sanitizer_options(dir: &Path) -> OsString {
    let is_ours = |option: &PathBuf| {
        let file = option.as_os_str().as_bytes().strip_prefix(b"suppressions=\"");
        let dir = file.and_then(|file| Path::new(OsStr::from_bytes(file)).parent());
        option == Path::new(FORK_OPTION) || dir.is_some_and(libraries::are_in)
    };
    let mut suppressions = OsString::from("suppressions=\"");
    suppressions.extend([libraries::tsan_suppressions(dir).as_os_str(), "\"".as_ref()]);
    let theirs = inherited("TSAN_OPTIONS", b":").filter(|option| !is_ours(option));
    joined([suppressions.into(), FORK_OPTION.into()].into_iter().chain(theirs))
}

/// The entries of one of the loader's lists, as this process got it.
fn inherited(name: &str, separators: &[u8]) -> impl Iterator<Item = PathBuf> + use<> {
    let list = env::var_os(name).filter(|list| !list.is_empty());
    let entries =
        list.iter().flat_map(|list| list.as_bytes().split(|byte| separators.contains(byte)));
    let entries: Vec<_> = entries.map(|entry| Path::new(OsStr::from_bytes(entry)).into()).collect();
    entries.into_iter()
}

fn joined(entries: impl Iterator<Item = PathBuf>) -> OsString {
    let entries: Vec<_> = entries.map(|entry| entry.into_os_string().into_vec()).collect();
    OsString::from_vec(entries.join(&b':'))
}
