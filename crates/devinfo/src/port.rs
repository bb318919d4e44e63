//! Lays what a file says of each port over its device's profile.

use softverbs_proto::address::{LinkLayer, Mtu};
use softverbs_proto::profile::{Figure, Profile, Roce};

use crate::keys::{ACTIVE, ETHERNET, INFINIBAND};
use crate::listing::{Device, Fields, Port};
use crate::remarks::Remarks;

const MAX_PORTS: u64 = 2;

/// Gives `figure` the value of the field `key`, or as much of it as softverbs has.
pub fn set_figure(
    profile: &mut Profile,
    figure: &Figure,
    key: &str,
    fields: &Fields,
    remarks: &mut Remarks,
) {
    let (least, most) = figure.range.clone().into_inner();
    if let Some(value) = fields.number(key).filter(|&value| value >= least) {
        (figure.set)(profile, value.min(most));
        if value > most {
            remarks.lower(key, most);
        }
    }
}

pub fn profiles(device: &Profile, listed: &Device, remarks: &mut Remarks) -> Vec<Profile> {
    let last = listed.ports.keys().last().map_or(1, |&number| number.into());
    let count = listed.fields.number("phys_port_cnt").unwrap_or(0).max(last);
    if count > MAX_PORTS {
        remarks.lower("phys_port_cnt", MAX_PORTS);
    }
    let count = count.min(MAX_PORTS) as u8;
    let profile = |number| {
        let mut profile = *device;
        (profile.port.number, profile.port.count) = (number, count);
        if let Some((shown, port)) =
            listed.ports.get_key_value(&number).or(listed.ports.first_key_value())
        {
            if *shown != number {
                remarks
                    .others
                    .push(format!("port {number} is not shown, and is like port {shown}"));
            }
            set_port(&mut profile, port, remarks);
        }
        profile
    };
    (1..=count).map(profile).collect()
}

fn set_port(profile: &mut Profile, listed: &Port, remarks: &mut Remarks) {
    let (fields, port) = (&listed.fields, &mut profile.port);
    match fields.number("link_layer") {
        Some(INFINIBAND) => port.links = &[LinkLayer::InfiniBand],
        Some(ETHERNET) => port.links = &[LinkLayer::Ethernet],
        _ => {}
    }
    let is_infiniband = port.links == [LinkLayer::InfiniBand];
    if fields.number("state").is_some_and(|state| state != ACTIVE) {
        port.is_up = false;
        remarks.others.push(format!("port {} is not active, and is down here", port.number));
    }

    let mtu = |key| Mtu::from_raw(fields.number(key)?.try_into().ok()?);
    port.max_mtu = mtu("max_mtu").unwrap_or(port.max_mtu);
    port.ethernet_mtu = mtu("active_mtu").unwrap_or(port.ethernet_mtu).min(port.max_mtu);
    if is_infiniband && port.is_up && mtu("active_mtu").is_some_and(|active| active < port.max_mtu)
    {
        // A port on InfiniBand runs at its largest MTU here.
        port.max_mtu = port.ethernet_mtu;
        remarks.lower("max_mtu", port.max_mtu.bytes().into());
    }

    let has = |is_v2| listed.gids.values().any(|gid| gid.is_v2 == Some(is_v2));
    port.roce = match (has(false), has(true)) {
        _ if is_infiniband => port.roce,
        (true, true) => Roce::Both,
        (true, false) => Roce::V1,
        (false, true) => Roce::V2,
        (false, false) => port.roce,
    };

    let figures = [
        ("max_msg_sz", "max_msg_sz"),
        ("pkey_tbl_len", "pkeys"),
        ("gid_tbl_len", if is_infiniband { "infiniband_gids" } else { "ethernet_gids" }),
        ("active_width", "width"),
        ("active_speed", "speed"),
    ];
    for (key, figure) in figures.map(|(key, name)| (key, Figure::named(name))) {
        figure.into_iter().for_each(|figure| set_figure(profile, figure, key, fields, remarks));
    }
}
