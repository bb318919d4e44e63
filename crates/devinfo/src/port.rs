//! Lays what a file says of each port over its device's profile.

use softverbs_proto::address::{LinkLayer, Mtu};
use softverbs_proto::gids::GidSlot;
use softverbs_proto::profile::{Figure, Profile};

use crate::gids;
use crate::keys::{ACTIVE, ETHERNET, INFINIBAND, IWARP};
use crate::listing::{self, Device, Fields};
use crate::remarks::Remarks;

const MAX_PORTS: u64 = 2;

/// The two become one profile when the hardware is made, since a profile owns nothing.
#[derive(Debug, PartialEq, Eq)]
pub struct Port {
    pub profile: Profile,
    pub gids: Vec<GidSlot>,
}

/// Gives `figure` the value of the field `key`, or as much of it as softverbs has.
pub fn set_figure(
    profile: &mut Profile,
    figure: &str,
    key: &str,
    fields: &Fields,
    remarks: &mut Remarks,
) {
    let Some(figure) = Figure::named(figure) else { unreachable!("{figure} is no figure") };
    let (least, most) = figure.range.clone().into_inner();
    if let Some(value) = fields.number(key).filter(|&value| value >= least) {
        (figure.set)(profile, value.min(most));
        if value > most {
            remarks.lower(key, most);
        }
    }
}

pub fn profiles(device: &Profile, listed: &Device, remarks: &mut Remarks) -> Vec<Port> {
    let last = listed.ports.keys().last().map_or(1, |&number| number.into());
    let count = listed.fields.number("phys_port_cnt").unwrap_or(0).max(last);
    if count > MAX_PORTS {
        remarks.lower("phys_port_cnt", MAX_PORTS);
    }
    let count = count.min(MAX_PORTS) as u8;
    let profile = |number| {
        let (mut profile, mut gids) = (*device, device.port.gids.to_vec());
        (profile.port.number, profile.port.count) = (number, count);
        if let Some((shown, port)) =
            listed.ports.get_key_value(&number).or(listed.ports.first_key_value())
        {
            if *shown != number {
                remarks.say(format!("port {number} is not shown, and is like port {shown}"));
            }
            set_port(&mut profile, &port.fields, remarks);
            // An iWARP port's table has one entry, which RoCE could not use.
            if listed.fields.number("transport") != Some(IWARP) {
                set_gids(&mut profile, &mut gids, port, remarks);
            }
        }
        Port { profile, gids }
    };
    (1..=count).map(profile).collect()
}

fn set_port(profile: &mut Profile, fields: &Fields, remarks: &mut Remarks) {
    let port = &mut profile.port;
    match fields.number("link_layer") {
        Some(INFINIBAND) => port.links = &[LinkLayer::InfiniBand],
        Some(ETHERNET) => port.links = &[LinkLayer::Ethernet],
        _ => {}
    }
    let is_infiniband = port.links == [LinkLayer::InfiniBand];
    if fields.number("state").is_some_and(|state| state != ACTIVE) {
        port.is_up = false;
        remarks.say(format!("port {} is not active, and is down here", port.number));
    }

    let mtu = |key| Mtu::from_infiniband(fields.number(key)?.try_into().ok()?);
    port.max_mtu = mtu("max_mtu").unwrap_or(port.max_mtu);
    port.ethernet_mtu = mtu("active_mtu").unwrap_or(port.ethernet_mtu).min(port.max_mtu);
    if is_infiniband && port.is_up && mtu("active_mtu").is_some_and(|active| active < port.max_mtu)
    {
        // A port on InfiniBand runs at its largest MTU here.
        port.max_mtu = port.ethernet_mtu;
        remarks.lower("max_mtu", port.max_mtu.bytes().into());
    }

    let figures = [
        ("max_msg_sz", "max_msg_sz"),
        ("pkey_tbl_len", "pkeys"),
        ("active_width", "width"),
        ("active_speed", "speed"),
    ];
    for (key, figure) in figures {
        set_figure(profile, figure, key, fields, remarks);
    }
}

fn set_gids(
    profile: &mut Profile,
    slots: &mut Vec<GidSlot>,
    listed: &listing::Port,
    remarks: &mut Remarks,
) {
    let is_infiniband = profile.port.links == [LinkLayer::InfiniBand];
    let figure = if is_infiniband { "infiniband_gids" } else { "ethernet_gids" };
    set_figure(profile, figure, "gid_tbl_len", &listed.fields, remarks);
    if listed.fields.number("link_layer") == Some(ETHERNET) {
        *slots = gids::layout(listed, profile.port.gids, profile.port.ethernet_gids, remarks);
    }
}
