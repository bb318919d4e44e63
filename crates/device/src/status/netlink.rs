//! This host as the kernel would describe it over `NETLINK_RDMA`.

use std::cell::OnceCell;
use std::sync::atomic::{AtomicBool, Ordering};

use softverbs_management::statistics::{PortStatistics, Statistics};
use softverbs_management::{Host, Site};
use softverbs_netlink::{Device, Entry, Port, ResourceList};
use softverbs_observe::faults::is_ruled_down;
use softverbs_os::settings::Settings;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::attributes::{LOOPBACK_INDEX, LOOPBACK_NAME};

use super::resources;
use super::survey::{Finding, ask_all};
use crate::carrier::shm::Topic;

/// What has been found out for one datagram. Nothing of it holds the fabric once that is answered.
struct Facts<'a> {
    settings: &'a Settings,
    adapters: Vec<Adapter>,
    devices: Vec<Device>,
    resources: OnceCell<Vec<Entry>>,
}

/// The datagrams that answer one from the socket with this port id.
pub fn answer_netlink(settings: &Settings, request: &[u8], port_id: u32) -> Vec<Vec<u8>> {
    if softverbs_netlink::asks_for_node(request) && !settings.quiet {
        tell_of_own_rdma_core();
    }
    let host = Site::existing(settings).and_then(|site| Host::new(site, settings));
    // A host that the fabric lacks has no device, here as for verbs.
    let (devices, adapters) =
        host.map(|it| (devices(settings, &it), it.adapters)).unwrap_or_default();
    let facts = Facts { settings, adapters, devices, resources: OnceCell::new() };
    softverbs_netlink::answer(&facts, request, port_id)
}

/// No file shows beforehand that a library which will be opened has rdma-core hidden in it.
fn tell_of_own_rdma_core() {
    static IS_TOLD: AtomicBool = AtomicBool::new(false);
    if !IS_TOLD.swap(true, Ordering::Relaxed) {
        softverbs_os::say(format_args!(
            "\"{}\" or one of its libraries has rdma-core linked in statically, so it will find no \
             adapter; link it dynamically, or with libsoftverbs.a",
            softverbs_os::process::name(None).escape_ascii()
        ));
    }
}

fn protocol(adapter: Adapter) -> Option<&'static str> {
    const IWARP: u8 = 1;
    match adapter.link {
        _ if adapter.is_efa() => None,
        _ if adapter.profile.is_omni_path() => Some("opa"),
        LinkLayer::InfiniBand => Some("ib"),
        LinkLayer::Ethernet if adapter.profile.identity.transport_type == IWARP => Some("iw"),
        LinkLayer::Ethernet => Some("roce"),
    }
}

fn devices(settings: &Settings, host: &Host) -> Vec<Device> {
    let statistics = Statistics::existing(settings, host.site.as_deref());
    let interface = match settings.interface().ok().flatten() {
        Some(interface) => (interface.uplink.ifindex, interface.name),
        None => (LOOPBACK_INDEX, LOOPBACK_NAME.into()),
    };
    let port = |&adapter: &Adapter| {
        let view = host.port(adapter);
        let counts = PortStatistics { all: statistics.as_ref(), port: adapter.port.id };
        let has_interface = adapter.link == LinkLayer::Ethernet && !adapter.is_efa();
        Port {
            attr: if is_ruled_down(settings, adapter) {
                view.attr().unplugged()
            } else {
                view.attr()
            },
            gid: view.gid(0).unwrap_or_default(),
            interface: has_interface.then(|| interface.clone()),
            counters: counts.named(adapter.profile).collect(),
        }
    };
    let device = |ports: &[Adapter]| Device {
        adapter: ports[0],
        protocol: protocol(ports[0]),
        ports: ports.iter().map(port).collect(),
    };
    host.adapters.chunk_by(|a, b| a.device_index() == b.device_index()).map(device).collect()
}

impl softverbs_netlink::Host for Facts<'_> {
    fn devices(&self) -> &[Device] {
        &self.devices
    }

    fn resources(&self) -> &[Entry] {
        self.resources.get_or_init(|| {
            let mut entries = Vec::new();
            // Without the fabric there is no process to ask.
            let _ = ask_all(self.settings, Topic::Resources, |process, finding| {
                let list = match finding {
                    Finding::Answer(list) => list,
                    Finding::Segment(segment) => {
                        resources::of_stopped(process.member, &segment, &self.adapters)
                    }
                    Finding::Nothing => Vec::new(),
                };
                entries.extend(ResourceList::read(&list, process.pid));
            });
            entries
        })
    }

    fn is_privileged(&self) -> bool {
        softverbs_os::netlink::is_privileged()
    }
}
