//! The files that Linux would show for our adapters, in the kernel's formats. The libraries
//! redirect programs to them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::{Path, PathBuf};

use softverbs_management::statistics::PortStatistics;
use softverbs_management::sysfs::{
    counter_files, gid_files, in_groups, port_counter_files, port_files,
};
use softverbs_management::{Host, PortView, kept};
use softverbs_os::redirect::{
    ADAPTER_CLASS, BUS, IBACM_ADDRESSES, IBACM_OPTIONS, NODES, VERBS_CLASS,
};
use softverbs_os::settings::Settings;
use softverbs_os::udp::Interface;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::attributes::LOOPBACK_NAME;
use softverbs_timing::Rate;

use crate::files::{ensure_file, ensure_link};

/// Only root can make a device. Programs check that theirs is one, and leave the rest to us.
const ANY_DEVICE: &str = "/dev/null";
const VERBS_ABI_VERSION: u32 = 6;

/// Puts in place whatever is missing or damaged, and returns the machine's root. That is below
/// `cache`, unless the host is one of a fabric that was created.
pub fn unpack(cache: &Path, settings: &Settings, host: &Host) -> io::Result<PathBuf> {
    let interface = settings.interface().map_err(io::Error::other)?;
    let kind = match &interface {
        Some(Interface { name, uplink }) => format!("{}-{name}", uplink.address.ip()),
        None => format!("{:?}", settings.link),
    };
    // The files differ with the hardware and the rate, so each has a machine of its own.
    let differences = (settings.hardware, settings.cable.rate.map(Rate::to_word));
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(differences);
    let count = format!("{}-{digest:016x}", host.adapters.len());
    let root = Dir(match host.site.as_ref().zip(host.adapters.first()) {
        Some((site, first)) => {
            kept::dir(site).canonicalize()?.join(format!("hosts/{}-{count}", first.port.id))
        }
        None => cache.join(format!("machines/{kind}-{count}")),
    });
    write(&root, host, interface.as_ref())?;
    configure_ibacm(&root, host)?;
    Ok(root.0)
}

/// The same files at `root`, and those without which Prometheus's node exporter shows no adapter.
pub fn write_for_exporters(root: &Path, settings: &Settings, host: &Host) -> io::Result<()> {
    let root = Dir(root.into());
    write(&root, host, settings.interface().map_err(io::Error::other)?.as_ref())?;
    for &adapter in &host.adapters {
        let (device, identity) =
            (root.dir(ADAPTER_CLASS).dir(&adapter.name()), adapter.profile.identity);
        device.file("board_id", identity.board_id)?;
        let port = device.dir(&format!("ports/{}", adapter.port_num()));
        let counts = PortStatistics { all: None, port: adapter.port.id };
        port_counter_files(host.port(adapter), counts)
            .try_for_each(|(name, n)| port.file(name, n))?;
    }
    Ok(())
}

/// Tells ibacm what it would learn from the host's name and from IP over InfiniBand.
fn configure_ibacm(root: &Dir, host: &Host) -> io::Result<()> {
    /// ibacm reads no more of a name.
    const LONGEST: usize = 46;
    let mut lines = Vec::new();
    for &adapter in host.adapters.iter().filter(|it| it.link == LinkLayer::InfiniBand) {
        let is_created = host.site.as_ref().is_some_and(|site| !site.subnet().is_one_switch());
        let name = match is_created {
            true => host.port(adapter).description(),
            false => rustix::system::uname().nodename().to_string_lossy().into(),
        };
        let name =
            name.split_whitespace().next().filter(|it| lines.is_empty() && it.len() <= LONGEST);
        for address in name.into_iter().chain([&*adapter.ip().to_string()]) {
            lines.push(format!("{address} {} {} default", adapter.name(), adapter.port_num()));
        }
    }
    root.file(&IBACM_ADDRESSES[1..], lines.join("\n"))?;
    root.file(&IBACM_OPTIONS[1..], "support_ips_in_addr_cfg 1")
}

fn write(root: &Dir, host: &Host, interface: Option<&Interface>) -> io::Result<()> {
    root.dir(NODES).link("rdma_cm", ANY_DEVICE)?;
    root.dir(VERBS_CLASS).file("abi_version", VERBS_ABI_VERSION)?;
    let interface = interface.map_or(LOOPBACK_NAME, |it| &it.name);
    for &adapter in &host.adapters {
        if adapter.port_num() == 1 {
            add_device(root, adapter, host.port(adapter), interface)?;
        }
        add_port(root, host.port(adapter), interface)?;
    }
    Ok(())
}

fn add_device(root: &Dir, adapter: Adapter, view: PortView<'_>, interface: &str) -> io::Result<()> {
    // Shaped like a PCI address, whose last digits NCCL clears to find ports of one card; but in no
    // domain of the real bus, lest a program find another device there. libfabric parses a vendor's.
    let domain = if adapter.profile.identity.kernel_driver.is_empty() { "soft" } else { "ffff" };
    let slot = format!("{domain}:{:02x}:00.0", adapter.index);
    let card = root.dir(BUS).dir(&slot);
    let identity = &adapter.profile.identity;
    card.file("numa_node", -1)?;
    if !identity.kernel_driver.is_empty() {
        card.file("vendor", format!("{:#06x}", identity.pci_vendor))?;
        card.file("device", format!("{:#06x}", identity.pci_device))?;
        let driver = format!("drivers/{}", identity.kernel_driver);
        root.dir(BUS).dir(&driver).link(&slot, format!("../../{slot}"))?;
        card.link("driver", format!("../{driver}"))?;
    }
    card.dir("net").link(interface, format!("/sys/class/net/{interface}"))?;

    // As in sysfs, a class only has links to directories below the card.
    let member = |class: &str, name: &str| {
        let place = format!("{}/{name}", class.trim_start_matches("/sys/class/"));
        let bus = BUS.trim_start_matches("/sys/");
        root.dir(class).link(name, format!("../../{bus}/{slot}/{place}"))?;
        let dir = card.dir(&place);
        dir.link("device", format!("../../../{slot}")).map(|()| dir)
    };

    root.dir(NODES).link(adapter.verbs_name(), ANY_DEVICE)?;
    member(VERBS_CLASS, &adapter.verbs_name())?.file("ibdev", adapter.name())?;

    let (dir, attr) = (member(ADAPTER_CLASS, &adapter.name())?, adapter.attr());
    let node_type = match identity.node_type {
        1 => "CA",
        4 => "RNIC",
        _ => "unspecified",
    };
    dir.file("node_type", format!("{}: {node_type}", identity.node_type))?;
    if !identity.board_id.is_empty() {
        dir.file("board_id", identity.board_id)?;
    }
    if !identity.hca_type.is_empty() {
        dir.file("hca_type", identity.hca_type)?;
        dir.file("hw_rev", format!("{:#x}", identity.hardware_version))?;
    }
    if adapter.profile.is_omni_path() {
        add_hfi1_files(&dir, adapter)?;
    }
    dir.file("node_desc", view.description())?;
    dir.file("node_guid", in_groups(&attr.guid.to_be_bytes()))?;
    dir.file("sys_image_guid", in_groups(&attr.system_guid.to_be_bytes()))?;
    dir.file("fw_ver", identity.firmware)
}

/// It has no contexts for PSM2, whose device is not there.
fn add_hfi1_files(dir: &Dir, adapter: Adapter) -> io::Result<()> {
    let (revision, guid) = (adapter.profile.identity.hardware_version, adapter.port.node_guid);
    dir.file("hw_rev", format!("{revision:x}"))?;
    dir.file("boardversion", format!("ChipABI 3.0, ChipRev 7.{revision}, SW Compat 3"))?;
    dir.file("serial", format!("{:#010x}", guid & 0xff_ffff | guid >> 11 & 0xf00_0000))?;
    // The temperature, its three limits, and whether each is passed.
    dir.file("tempsense", "40.00 0.00 105.00 105.00 0 0 0")?;
    ["nctxts", "nfreectxts"].into_iter().try_for_each(|name| dir.file(name, 0))
}

fn add_port(root: &Dir, view: PortView<'_>, interface: &str) -> io::Result<()> {
    let adapter = view.adapter;
    let port =
        root.dir(ADAPTER_CLASS).dir(&adapter.name()).dir(&format!("ports/{}", adapter.port_num()));
    // The libraries answer with what these say at the time; this is for who goes round them.
    port_files(view, &view.attr())
        .into_iter()
        .chain(counter_files(view, None))
        .try_for_each(|(name, line)| port.file(name, line))?;
    port.file("link_layer", adapter.link_name())?;
    if adapter.link == LinkLayer::InfiniBand {
        root.dir(NODES).link(adapter.issm_name(), ANY_DEVICE)?;
    }
    // An entry's attributes must exist beforehand, for a fault rule to move it there.
    let moved = PortView::new(Adapter { has_moved_gids: true, ..adapter }, None);
    let later = moved.adapter.gids().flat_map(|entry| gid_files(moved, entry.index, interface));
    let mut files: BTreeMap<_, _> = later.collect();
    files.extend((0..adapter.gid_table_len()).flat_map(|index| gid_files(view, index, interface)));
    files.into_iter().try_for_each(|(name, line)| port.file(name, line))
}

/// A directory of the machine. It comes to exist with its first entry.
struct Dir(PathBuf);

impl Dir {
    fn dir(&self, path: &str) -> Self {
        Self(self.0.join(path.trim_start_matches('/')))
    }

    fn file(&self, name: impl Display, line: impl Display) -> io::Result<()> {
        ensure_file(&self.0.join(name.to_string()), format!("{line}\n").as_bytes(), 0o400)
    }

    fn link(&self, name: impl AsRef<Path>, target: impl AsRef<Path>) -> io::Result<()> {
        ensure_link(&self.0.join(name), target.as_ref())
    }
}
