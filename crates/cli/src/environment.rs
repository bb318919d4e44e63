//! The environment variables that put a program on softverbs.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use softverbs_exec::inherit::{ASAN_OPTIONS, List, OFF, PRELOAD, SEARCH_PATH, TSAN_OPTIONS};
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

type Variable = (&'static str, OsString);

pub struct Environment {
    variables: Vec<Variable>,
    /// The directory that the libraries have been unpacked in.
    pub cache: PathBuf,
}

impl Environment {
    /// Unpacks the libraries and tries the fabric, so that trouble is told here in plain words
    /// and not later, by the program, as an error number.
    pub fn prepare(settings: &Settings) -> Result<Self, Error> {
        let interface = settings.interface()?;
        let host = Host::new(find_or_restart(settings, Site::created)?, settings)?;
        let Unpacked { cache, libraries: dir, machine } = cache::unpack(settings, &host)?;
        fabric::sweep(settings);
        faults::warn_of_fabric_rules(settings);
        let fabric = Fabric::join(settings)?;
        if let Some(Interface { uplink, .. }) = &interface {
            fabric.check_port(Interface::socket_address(uplink, UDP_PORT))?;
        }

        let mut variables = settings.to_env();
        let (preloads, folders) = match settings.real {
            true => (vec![libraries::real(&dir)], Vec::new()),
            false => (
                libraries::preloads(&dir, settings.hardware).collect(),
                // The search path serves children that are started without the preloads.
                libraries::search_path(&dir, settings.hardware).collect(),
            ),
        };
        // An outer run's libraries, perhaps of another version, give way to ours.
        let is_our_file = |file: &Path| file.parent().is_some_and(libraries::are_in);
        variables.extend(merged(PRELOAD, preloads, is_our_file));
        variables.extend(merged(SEARCH_PATH, folders, libraries::are_in));
        variables.extend(address_sanitizer_options());
        variables.extend(thread_sanitizer_options(&dir));
        variables.extend(env::var_os(OFF).map(|_| (OFF, OsString::new())));
        if settings.real {
            real::check_machine(&joined(inherited(SEARCH_PATH, libraries::are_in)))
                .map_err(|error| Error::Io("look for an adapter", error))??;
        } else {
            let ibacm = ibacm_directory(settings, &host, &machine)?;
            variables.push((redirect::IBACM_VARIABLE, ibacm.into()));
            variables.push((redirect::VARIABLE, machine.into()));
        }
        Ok(Self { variables, cache })
    }

    pub fn variables(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        self.variables.iter().map(|(name, value)| (*name, value.as_os_str()))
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
fn address_sanitizer_options() -> Vec<Variable> {
    let ours = Path::new("verify_asan_link_order=0");
    merged(ASAN_OPTIONS, vec![ours.into()], |option| option == ours)
}

/// The core has the same defaults, which a sanitizer that is linked statically does not see.
fn thread_sanitizer_options(dir: &Path) -> Vec<Variable> {
    let is_ours = |option: &Path| {
        let file = option.as_os_str().as_bytes().strip_prefix(b"suppressions=\"");
        let dir = file.and_then(|file| Path::new(OsStr::from_bytes(file)).parent());
        option == Path::new(FORK_OPTION) || dir.is_some_and(libraries::are_in)
    };
    let mut suppressions = OsString::from("suppressions=\"");
    suppressions.extend([libraries::tsan_suppressions(dir).as_os_str(), "\"".as_ref()]);
    merged(TSAN_OPTIONS, vec![suppressions.into(), FORK_OPTION.into()], is_ours)
}

/// The list with our entries in it, and those by themselves, from which a child's list is mended.
fn merged(list: List, ours: Vec<PathBuf>, is_ours: impl Fn(&Path) -> bool) -> Vec<Variable> {
    let theirs = inherited(list, is_ours);
    let whole = if list.ours_lead { [&ours[..], &theirs] } else { [&theirs[..], &ours] }.concat();
    let is_needed = !whole.is_empty() || env::var_os(list.name()).is_some();
    let whole = is_needed.then(|| (list.name(), joined(whole)));
    whole.into_iter().chain([(list.ours, joined(ours))]).collect()
}

/// The user's entries of a list, as this process got it.
fn inherited(list: List, is_ours: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let value = env::var_os(list.name()).unwrap_or_default();
    let entries = list.entries(value.as_bytes()).map(|entry| Path::new(OsStr::from_bytes(entry)));
    entries.filter(|entry| !is_ours(entry)).map(Into::into).collect()
}

fn joined(entries: Vec<PathBuf>) -> OsString {
    let entries = entries.into_iter().map(|entry| entry.into_os_string().into_vec());
    OsString::from_vec(Vec::from_iter(entries).join(&b':'))
}
