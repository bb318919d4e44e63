//! The links that have a rate or a delay, and how busy they are, for `softverbs status`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use softverbs_management::{Site, measure_loads};
use softverbs_os::fabric::Fabric;
use softverbs_os::settings::Settings;
use softverbs_proto::address::LinkLayer;
use softverbs_subnet::{Node, Port, Subnet, cable};
use softverbs_timing::{Cable, EthernetPort, Load, UNLIMITED};

use crate::Error;

/// An object for each direction of a link, the busiest first.
pub fn survey(settings: &Settings) -> Result<Vec<Value>, Error> {
    let mut links = match Site::existing(settings) {
        Ok(Some(site)) => of_subnet(site.subnet(), &site.loads()?),
        // A subnet that cannot be opened has no programs, and so no load.
        _ => Vec::new(),
    };
    let ethernet = measure_loads(&Fabric::join(settings)?, LinkLayer::Ethernet);
    for (port, load) in
        ethernet.map_err(|errno| Error::Io("read the links' loads", errno.into()))?
    {
        let EthernetPort { adapter, is_switch } = EthernetPort::of(port);
        let mut ends = [format!("adapter {adapter}"), "the Ethernet switch".into()];
        ends.rotate_left(is_switch.into());
        links.push(describe(ends, Some(load.capacity), Cable::default(), load));
    }
    let key = |link: &Value| [&link["load"], &link["waiting"]].map(|it| it.as_f64().unwrap_or(0.0));
    links.sort_by(|a, b| key(b).partial_cmp(&key(a)).unwrap_or(std::cmp::Ordering::Equal));
    Ok(links)
}

fn of_subnet(subnet: Subnet<'_>, loads: &BTreeMap<u32, Load>) -> Vec<Value> {
    let name = |port: Port<'_>| format!("{} port {}", port.node().description(), port.number());
    let describe_port = |port: Port<'_>| {
        let (cable, load) = (cable::of(port, Cable::default()), loads.get(&port.index()));
        let far =
            port.peer().filter(|_| !port.is_vacant() && (cable.is_timed() || load.is_some()))?;
        // A program's own options may have given the link another rate.
        let rate = load.map(|load| load.capacity).or(cable.bits(port.megabits()));
        Some(describe([port, far].map(name), rate, cable, load.copied().unwrap_or_default()))
    };
    subnet.nodes().flat_map(Node::ports).filter_map(describe_port).collect()
}

fn describe([from, to]: [String; 2], rate: Option<u64>, cable: Cable, load: Load) -> Value {
    let (rate, rounded) =
        (rate.filter(|&it| it < UNLIMITED), |part: f64| (part * 1e3).round() / 1e3);
    json!({
        "from": from,
        "to": to,
        "rate": rate,
        "delay_ns": cable.delay.map(|delay| delay.as_nanos() as u64),
        "carrying": load.rate as u64,
        "load": rate.map(|_| rounded(load.busy)),
        "waiting": rounded(load.waiting),
    })
}
