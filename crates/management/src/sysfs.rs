//! The files of a port that can change, in the kernel's formats.

use softverbs_os::settings::Settings;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::attributes::PortAttr;
use softverbs_subnet::Counter::{self, *};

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
    ("port_xmit_wait", None),
    ("symbol_error", None),
    ("unicast_rcv_packets", Some(UnicastRcvPackets)),
    ("unicast_xmit_packets", Some(UnicastXmitPackets)),
];

/// Each file's path below the port's directory, and its line.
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
        ("gids/0", in_groups(&port.gid(0).unwrap_or_default().0)),
    ];
    let pkeys =
        port.pkeys().enumerate().map(|(index, key)| (format!("pkeys/{index}"), key.to_string()));
    // Ethernet has no subnet to count in.
    let counters = COUNTERS.iter().filter(|_| !attr.grh_required).map(|&(name, counter)| {
        let count = port.end.zip(counter).map_or(0, |(end, counter)| end.counter(counter));
        (format!("counters/{name}"), count.to_string())
    });
    single
        .into_iter()
        .map(|(name, line)| (name.into(), line))
        .chain(pkeys)
        .chain(counters)
        .collect()
}

/// The line that the file at `path` has now, if that may differ from the one it was written with.
pub fn current_line(path: &str, is_down: fn(&Settings, Adapter) -> bool) -> Option<String> {
    let (adapter, file) = path.split_once("/ports/1/")?;
    let is_constant = |it| file.trim_start_matches('/').starts_with(it) && file != "gids/0";
    if ["gid", "link_layer"].into_iter().any(is_constant) {
        return None;
    }
    let settings = Settings::from_env().ok()?;
    let host = Host::new(Site::existing(&settings).ok()?, &settings).ok()?;
    let name = adapter.split('/').rfind(|name| !name.is_empty())?;
    let adapter = *host.adapters.iter().find(|adapter| adapter.name() == name)?;
    let port = host.port(adapter);
    let attr = if is_down(&settings, adapter) { port.attr().unplugged() } else { port.attr() };
    let mut files = port_files(port, &attr).into_iter();
    files.find(|(name, _)| name == file.trim_start_matches('/')).map(|(_, line)| line)
}

/// As in `100 Gb/sec (4X EDR)`.
fn rate(port: &PortAttr) -> String {
    let (lanes, (name, _)) = (port.lanes(), port.lane_speed());
    format!("{} Gb/sec ({lanes}X {name})", f64::from(port.megabits()) / 1000.0)
}

/// Hexadecimal, with a colon after every two bytes.
pub fn in_groups(bytes: &[u8]) -> String {
    let (pairs, _) = bytes.as_chunks();
    let groups: Vec<_> =
        pairs.iter().map(|&pair| format!("{:04x}", u16::from_be_bytes(pair))).collect();
    groups.join(":")
}
