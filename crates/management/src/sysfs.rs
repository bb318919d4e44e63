//! The files of a port that can change, in the kernel's formats.

use softverbs_os::settings::Settings;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::address::Mtu;
use softverbs_proto::attributes::{LOOPBACK_NAME, PortAttr};
use softverbs_proto::gids::GidType;
use softverbs_proto::hardware_counters::has_port_counters_on_ethernet;
use softverbs_proto::statistics::Statistic::{Bytes, MulticastPackets, Packets};
use softverbs_proto::statistics::Way::{Rx, Tx};
use softverbs_subnet::Channels;
use softverbs_subnet::Counter::{self, *};

use crate::statistics::{PortStatistics, Statistics};
use crate::{Host, PortView, Site};

/// Those without a counter count what cannot happen on a perfect cable.
const COUNTERS: [(&str, Option<Counter>); 21] = [
    ("VL15_dropped", None),
    ("excessive_buffer_overrun_errors", None),
    ("link_downed", Some(LinkDowned)),
    ("link_error_recovery", None),
    ("local_link_integrity_errors", None),
    ("multicast_rcv_packets", Some(MulticastRcvPackets)),
    ("multicast_xmit_packets", Some(MulticastXmitPackets)),
    ("port_rcv_constraint_errors", Some(RcvConstraintErrors)),
    ("port_rcv_data", Some(RcvData)),
    ("port_rcv_errors", None),
    ("port_rcv_packets", Some(RcvPackets)),
    ("port_rcv_remote_physical_errors", None),
    ("port_rcv_switch_relay_errors", Some(SwitchRelayErrors)),
    ("port_xmit_constraint_errors", Some(XmitConstraintErrors)),
    ("port_xmit_data", Some(XmitData)),
    ("port_xmit_discards", Some(XmitDiscards)),
    ("port_xmit_packets", Some(XmitPackets)),
    ("port_xmit_wait", Some(XmitWait)),
    ("symbol_error", None),
    ("unicast_rcv_packets", Some(UnicastRcvPackets)),
    ("unicast_xmit_packets", Some(UnicastXmitPackets)),
];

/// Each file's path below the port's directory, and its line. The counters are not among them.
pub fn port_files(port: PortView<'_>, attr: &PortAttr) -> Vec<(String, String)> {
    const STATES: [&str; 5] = ["NOP", "DOWN", "INIT", "ARMED", "ACTIVE"];
    const PHYSICAL_STATES: [&str; 6] =
        ["<unknown>", "Sleep", "Polling", "Disabled", "PortConfigurationTraining", "LinkUp"];
    let named = |code: u8, names: &[&str]| {
        format!("{code}: {}", names.get(usize::from(code)).unwrap_or(&"<unknown>"))
    };
    let single = [
        ("state", named(attr.state, &STATES)),
        ("phys_state", named(attr.phys_state, &PHYSICAL_STATES)),
        ("rate", rate(attr)),
        ("cap_mask", format!("{:#010x}", attr.capabilities)),
        ("lid", format!("{:#x}", attr.lid.0)),
        ("lid_mask_count", attr.lmc.to_string()),
        ("sm_lid", format!("{:#x}", attr.sm_lid.0)),
        ("sm_sl", attr.sm_sl.to_string()),
    ];
    let pkeys =
        port.pkeys().enumerate().map(|(index, key)| (format!("pkeys/{index}"), key.to_string()));
    single
        .into_iter()
        .map(|(name, line)| (name.into(), line))
        .chain(pkeys)
        .chain(port.channels().into_iter().flat_map(channel_files))
        .collect()
}

/// The files in `counters`, whether or not the adapter's driver has them, with their counts.
pub fn port_counter_files(
    port: PortView<'_>,
    counts: PortStatistics<'_>,
) -> impl Iterator<Item = (String, u64)> {
    let count = move |counter| match port.adapter.link {
        LinkLayer::InfiniBand => port.end.map_or(0, |end| end.counter(counter)),
        LinkLayer::Ethernet => count_without_subnet(counter, counts),
    };
    COUNTERS
        .iter()
        .map(move |&(name, counter)| (format!("counters/{name}"), counter.map_or(0, count)))
}

fn count_without_subnet(counter: Counter, counts: PortStatistics<'_>) -> u64 {
    let unicast = |way| counts.get(Packets(way)).saturating_sub(counts.get(MulticastPackets(way)));
    match counter {
        XmitData => counts.get(Bytes(Tx)) / 4,
        RcvData => counts.get(Bytes(Rx)) / 4,
        XmitPackets => counts.get(Packets(Tx)),
        RcvPackets => counts.get(Packets(Rx)),
        UnicastXmitPackets => unicast(Tx),
        UnicastRcvPackets => unicast(Rx),
        MulticastXmitPackets => counts.get(MulticastPackets(Tx)),
        MulticastRcvPackets => counts.get(MulticastPackets(Rx)),
        _ => 0,
    }
}

/// Those in `hw_counters`.
pub fn hardware_counter_files(
    port: PortView<'_>,
    counts: PortStatistics<'_>,
) -> impl Iterator<Item = (String, u64)> {
    counts.named(port.adapter.profile).map(|(name, count)| (format!("hw_counters/{name}"), count))
}

/// The counters of both kinds that the adapter's driver has, with their lines.
pub fn counter_files(port: PortView<'_>, statistics: Option<&Statistics>) -> Vec<(String, String)> {
    let (adapter, counts) =
        (port.adapter, PortStatistics { all: statistics, port: port.adapter.port.id });
    let has_agent =
        adapter.link == LinkLayer::InfiniBand || has_port_counters_on_ethernet(adapter.profile);
    let mut files: Vec<_> = hardware_counter_files(port, counts).collect();
    // For how many milliseconds Linux may give a count that it has read before.
    files.extend((!files.is_empty()).then(|| ("hw_counters/lifespan".into(), 10)));
    files.extend(port_counter_files(port, counts).filter(|_| has_agent));
    files.into_iter().map(|(name, count)| (name, count.to_string())).collect()
}

/// The tables that hfi1 adds to a port's directory.
fn channel_files(channels: Channels) -> Vec<(String, String)> {
    let mtus = channels.lane_mtus.map(|mtu| mtu.map_or(0, Mtu::bytes));
    let [levels, lanes] = [channels.sl_to_sc, channels.sc_to_vl].map(|table| table.map(u32::from));
    let files = |(dir, table): (&'static str, &[u32])| {
        let file = |(index, entry): (_, &u32)| (format!("{dir}/{index}"), entry.to_string());
        table.iter().enumerate().map(file).collect::<Vec<_>>()
    };
    [("sl2sc", &levels[..]), ("sc2vl", &lanes), ("vl2mtu", &mtus)].map(files).concat()
}

/// The same for an entry of its GID table. An empty one has no type and no interface.
pub fn gid_files(port: PortView<'_>, index: u32, interface: &str) -> Vec<(String, String)> {
    let gid = (format!("gids/{index}"), in_groups(&port.gid(index).unwrap_or_default().0));
    let kind = port.adapter.gid_entry(index).map(|entry| entry.kind);
    let type_name = kind.map(|kind| if kind == GidType::RoceV2 { "RoCE v2" } else { "IB/RoCE v1" });
    let interface = kind.filter(|&kind| kind != GidType::InfiniBand).map(|_| interface);
    let attributes = [("types", type_name), ("ndevs", interface)].into_iter();
    let attributes = attributes
        .filter_map(|(dir, line)| Some((format!("gid_attrs/{dir}/{index}"), line?.into())));
    [gid].into_iter().chain(attributes).collect()
}

/// What a file holds now.
pub enum Current {
    /// What it was written with.
    Unchanged,
    Line(String),
    /// It is an attribute of an empty entry, which Linux does not let anyone read.
    Unreadable,
}

/// `ruled` applies the process's fault rules to a port, and says whether they have it down.
pub fn current(path: &str, ruled: fn(&Settings, Adapter) -> (Adapter, bool)) -> Current {
    let find = || {
        let (device, rest) = path.split_once("/ports/")?;
        let (name, (number, file)) = (device.rsplit('/').next()?, rest.split_once('/')?);
        let settings = Settings::from_env().ok()?;
        let host = Host::new(Site::existing(&settings).ok()?, &settings).ok()?;
        let is_named = |it: &&Adapter| it.name() == name && number.parse() == Ok(it.port_num());
        let (adapter, is_down) = ruled(&settings, *host.adapters.iter().find(is_named)?);
        let (port, is_gid) = (host.port(adapter), file.starts_with("gid"));
        let files = if is_gid {
            let interface = settings.interface().ok()?.map_or(LOOPBACK_NAME.into(), |it| it.name);
            gid_files(port, file.rsplit('/').next()?.parse().ok()?, &interface)
        } else if file.contains("counters/") {
            counter_files(port, Statistics::existing(&settings, host.site.as_deref()).as_ref())
        } else {
            port_files(port, &if is_down { port.attr().unplugged() } else { port.attr() })
        };
        let line = files.into_iter().find(|(name, _)| name == file).map(|(_, line)| line);
        line.map(Current::Line).or(is_gid.then_some(Current::Unreadable))
    };
    find().unwrap_or(Current::Unchanged)
}

/// As in `100 Gb/sec (4X EDR)`.
fn rate(port: &PortAttr) -> String {
    let (lanes, (name, _)) = (port.lanes(), port.lane_speed());
    format!("{} Gb/sec ({lanes}X {name})", port.bits_per_second() as f64 / 1e9)
}

/// Hexadecimal, with a colon after every two bytes.
pub fn in_groups(bytes: &[u8]) -> String {
    let (pairs, _) = bytes.as_chunks();
    let groups: Vec<_> =
        pairs.iter().map(|&pair| format!("{:04x}", u16::from_be_bytes(pair))).collect();
    groups.join(":")
}
