//! Making a fabric, from the subnet or from a cache file, and saving one.

use std::ffi::{OsStr, c_char, c_int, c_uint};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use softverbs_ibmad::PortId;
use softverbs_ibmad::format::Format;
use softverbs_ibmad::packet::class;
use softverbs_ibnetdisc::{Config, Event, Fabric, cache, chassis, discover};

use super::graph::Graph;
use super::sys::ibnd_config;
use crate::c::{self, Outcome};
use crate::umad::Port;

const ASK_FOR_VENDOR_INFO: u32 = 1;
const NO_OVERWRITE: c_uint = 1;
const DEFAULT_WINDOW: usize = 2;

fn publish(fabric: &Fabric) -> Box<Graph> {
    Graph::new(fabric, &chassis::group(fabric))
}

fn tell(event: Event, show_progress: bool) {
    match event {
        Event::Reached { route, node, port, is_new } if show_progress => {
            let age = if is_new { "new" } else { "known" };
            let kind = Format::NodeType.of_int(node.kind.into());
            let (guid, lid, last) =
                (node.guid, node.lid, u32::from(node.lid) + (1 << node.lmc) - 1);
            let start = format!(
                "{route} -> {age} {kind} {{{guid:016x}}} portnum {port} lid {lid}-{last} \""
            );
            let description = Format::Text.text(&node.description, node.description.len());
            c::print(&[start.as_bytes(), &description, b"\"\n"].concat());
        }
        Event::Reached { .. } => {}
        Event::Failed { route, attribute, modifier, error } => {
            let message = format_args!("{error} ({route} Attr {attribute:#x}:{modifier})");
            c::warn("ibnd_discover_fabric", message);
        }
    }
}

pub unsafe extern "C" fn ibnd_discover_fabric(
    adapter: *const c_char,
    number: c_int,
    from: Option<&PortId>,
    config: Option<&ibnd_config>,
) -> Option<Box<Graph>> {
    let given = config.copied().unwrap_or_default();
    let config = Config {
        window: if given.max_smps == 0 { DEFAULT_WINDOW } else { given.max_smps as usize },
        max_hops: Some(given.max_hops).filter(|&hops| hops != 0),
        vendor_info: given.flags & ASK_FOR_VENDOR_INFO != 0,
    };
    c::attempt("ibnd_discover_fabric", || {
        let classes = [class::SUBNET.into(), class::DIRECTED.into()];
        // SAFETY: the name is null or a string.
        let port = unsafe { Port::open(adapter, number, &classes) }?;
        port.timeout_ms.store(given.timeout_ms as c_int, Relaxed);
        port.tries.store(given.retries as c_int, Relaxed);
        port.m_key.store(given.mkey, Relaxed);
        let start = from.copied().unwrap_or_default();
        let report = |event: Event| tell(event, given.show_progress != 0);
        Ok(publish(&discover(&*port, start, &config, report)?))
    })
}

pub extern "C" fn ibnd_destroy_fabric(_: Option<Box<Graph>>) {}

/// Runs the body of `function` on the file named `name`. A failure is told, and left in `errno`.
unsafe fn with_file<T>(
    function: &str,
    name: *const c_char,
    body: impl FnOnce(&Path) -> io::Result<T>,
) -> Option<T> {
    // SAFETY: the name is null or a string.
    let path =
        Path::new(OsStr::from_bytes(unsafe { c::string(name) }.unwrap_or_default().to_bytes()));
    let report = |error: io::Error| {
        c::warn(function, format_args!("{path:?}: {error}"));
        c::set_errno(error.raw_os_error().unwrap_or(libc::EINVAL));
    };
    body(path).map_err(report).ok()
}

pub unsafe extern "C" fn ibnd_load_fabric(
    name: *const c_char,
    _flags: c_uint,
) -> Option<Box<Graph>> {
    let load = |path: &Path| {
        let mut bytes = Vec::new();
        File::open(path)?.take(cache::MAX_BYTES).read_to_end(&mut bytes)?;
        Ok(publish(&cache::decode(&bytes).map_err(io::Error::other)?))
    };
    // SAFETY: the name is passed on as it came.
    unsafe { with_file("ibnd_load_fabric", name, load) }
}

pub unsafe extern "C" fn ibnd_cache_fabric(
    graph: Option<&Graph>,
    name: *const c_char,
    flags: c_uint,
) -> c_int {
    let save = |path: &Path| {
        let bytes = cache::encode(&graph.ok_or(io::Error::other(c::NULL))?.read_back());
        if flags & NO_OVERWRITE == 0 {
            return fs::write(path, bytes);
        }
        File::create_new(path)?.write_all(&bytes).inspect_err(|_| _ = fs::remove_file(path))
    };
    // SAFETY: the name is passed on as it came.
    unsafe { with_file("ibnd_cache_fabric", name, save) }.or_minus_one()
}
