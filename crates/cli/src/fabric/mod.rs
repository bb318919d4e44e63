//! `softverbs fabric`.

mod cables;
mod definition;
mod draw;
mod error;
mod omni_path;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use clap::{Subcommand, ValueEnum};
use softverbs_management::{Site, SiteError, kept};
use softverbs_os::settings::{FabricName, Settings};
use softverbs_os::{fabric, say};
use softverbs_proto::address::{Architecture, LinkLayer};
use softverbs_proto::profile::Hardware;
use softverbs_subnet::{Node, Port, PortState, Subnet, find_node};
use softverbs_timing::Cable;
use softverbs_topology::{Cause, Kind, MAX_BYTES, Topology};

pub use self::cables::CableOptions;
use self::definition::Definition;
pub use self::definition::{find_or_restart, hardware_of};
pub use self::error::FabricError;
use crate::adapters::{self, Choice};

pub const EXAMPLES: &str = "\
Examples:
  ibnetdiscover > cluster.topo          # on the real cluster
  softverbs fabric create lab --topology cluster.topo
  softverbs run --fabric lab --host node0002 -- ib_write_bw &
  softverbs run --fabric lab --host node0007 -- ib_write_bw 127.0.0.1
  softverbs fabric link lab leaf0001 3 down
  softverbs fabric link lab leaf0001 4 --rate 1Gb/s --delay 100us
  softverbs fabric draw lab -o lab.svg
  softverbs fabric list
  softverbs fabric destroy lab";

#[derive(Subcommand)]
pub enum Action {
    /// Make a subnet from a topology file; it lasts until it is destroyed or the machine restarts
    Create {
        /// What to call the fabric, for --fabric
        name: FabricName,
        /// ibnetdiscover's output, its -p listing, an ibsim network file, or opareport's XML
        #[arg(long, value_name = "FILE")]
        topology: PathBuf,
        /// Leave the ports in Init, for a subnet manager of your own
        #[arg(long)]
        no_sm: bool,
        /// The hosts' adapter, for every run on the fabric that names no other
        /// [default: soft, or hfi1 for opareport's XML]
        #[arg(long, value_name = "NAME|FILE", value_parser = adapters::parse_choice)]
        adapter: Option<Choice>,
        #[command(flatten)]
        cable: CableOptions,
    },
    /// Show the fabrics that were created or are in use
    List,
    /// Remove a fabric; programs that are still on it see their links go down
    Destroy {
        /// The fabric
        name: FabricName,
    },
    /// Pull a cable, plug it back in, or change its rate or its delay
    Link {
        /// The fabric
        name: FabricName,
        /// The node at either end, by description or GUID
        node: String,
        /// Its port
        port: u8,
        /// Whether it is plugged in
        #[arg(required_unless_present_any = ["rate", "delay"])]
        state: Option<LinkState>,
        #[command(flatten)]
        cable: CableOptions,
    },
    /// Draw the subnet by tier, with its dead links, its traffic and its hot spots
    Draw {
        /// The fabric
        name: FabricName,
        /// Where to write the picture, which is SVG
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LinkState {
    Down,
    Up,
}

/// Gives what is to be printed.
pub fn execute(action: Action, outer: Settings) -> Result<String, FabricError> {
    let on = |fabric| Settings { fabric, ..outer.clone() };
    match action {
        Action::Create { name, topology, no_sm, adapter, cable } => {
            create(&on(name), &topology, !no_sm, adapter, cable.cable())?
        }
        Action::List => return Ok(list(&outer)),
        Action::Destroy { name } => kept::destroy(&on(name))?,
        Action::Link { name, node, port, state, cable } => {
            link(&on(name), &node, port, state, cable.cable())?
        }
        Action::Draw { name, output } => draw(&on(name), output)?,
    }
    Ok(String::new())
}

/// The subnet of a fabric that was created or is in use.
fn open(settings: &Settings) -> Result<Site, FabricError> {
    let site = find_or_restart(settings, Site::existing_of_any_kind)?;
    Ok(site.ok_or_else(|| SiteError::NotCreated(settings.fabric.clone()))?)
}

/// Refuses without reading it a file that the reader would find too long.
fn open_topology(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    if file.metadata()?.len() > MAX_BYTES {
        Err(io::Error::other(Cause::TooLong))
    } else {
        Ok(file)
    }
}

fn create(
    settings: &Settings,
    file: &Path,
    has_manager: bool,
    adapter: Option<Choice>,
    cable: Cable,
) -> Result<(), FabricError> {
    let mut loaded = softverbs_topology::read(file, open_topology)?;
    loaded.warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
    let adapter =
        adapter.or_else(|| adapters::parse_choice("hfi1").ok().filter(|_| loaded.is_omni_path));
    if let Some(choice) = &adapter {
        choice.print_notes();
        equip(&mut loaded.topology, choice.hardware)?;
    }
    let hardware = adapter.map(|choice| choice.hardware);
    Ok(Definition { topology: loaded.topology, has_manager, hardware, cable }.create(settings)?)
}

/// Makes the hosts show this adapter in their NodeInfo.
fn equip(topology: &mut Topology, hardware: Hardware) -> Result<(), FabricError> {
    let profiles = hardware.profiles();
    let profile = profiles.iter().find(|it| it.port.links.contains(&LinkLayer::InfiniBand));
    let ids = softverbs_subnet::link::node_ids(
        profile.ok_or(FabricError::NotInfiniBand(profiles[0].name))?,
    );
    for host in topology.nodes.iter_mut().filter(|node| node.kind == Kind::Ca) {
        (host.vendor_id, host.device_id) = ids;
    }
    match hardware.architecture() {
        Architecture::InfiniBand => Ok(()),
        Architecture::OmniPath => omni_path::fit(topology),
    }
}

fn link(
    settings: &Settings,
    node: &str,
    port: u8,
    state: Option<LinkState>,
    cable: Cable,
) -> Result<(), FabricError> {
    let site = open(settings)?;
    if cable.is_timed() {
        site.expect_timing()?;
    }
    site.change(|subnet, changes| {
        let node =
            find_node(subnet, node).map_err(|it| SiteError::Name(settings.fabric.clone(), it))?;
        let Some(port) = node.port(port).filter(|_| port > 0) else {
            return Err(FabricError::NoSuchPort {
                node: node.to_string(),
                port,
                count: node.port_count(),
            });
        };
        if port.is_vacant() {
            return Err(FabricError::NoCable(port.to_string()));
        }
        softverbs_subnet::cable::set(port, cable, changes);
        if let Some(state) = state {
            softverbs_subnet::link::set_plugged(port, state == LinkState::Up, changes);
        }
        Ok(())
    })?;
    // The cable has changed in any case, and the next traffic is another try.
    let _ = softverbs_management::live::update_trees(settings, Some(&site));
    Ok(())
}

fn draw(settings: &Settings, file: PathBuf) -> Result<(), FabricError> {
    let site = open(settings)?;
    let loads = site.loads()?;
    let load = |port: Port<'_>| loads.get(&port.index()).map_or(0.0, |load| load.busy);
    let snapshot = draw::snapshot(settings.fabric.to_string(), site.subnet(), load);
    let picture = softverbs_drawing::to_svg(&snapshot);
    fs::write(&file, picture).map_err(|error| FabricError::Unwritable(file, error))
}

fn list(outer: &Settings) -> String {
    fabric::sweep(outer);
    let names: Vec<FabricName> = fabric::names(outer).iter().flat_map(|it| it.parse()).collect();
    let width = names.iter().map(|name| name.to_string().len()).max().unwrap_or(0);
    let line = |fabric: FabricName| {
        let summary =
            match Site::existing_of_any_kind(&Settings { fabric: fabric.clone(), ..outer.clone() })
            {
                Ok(Some(site)) => summarise(site.subnet()),
                Ok(None) => "one switch".into(),
                Err(error) => error.to_string(),
            };
        format!("{:width$}  {summary}\n", fabric.to_string())
    };
    names.into_iter().map(line).collect()
}

fn summarise(subnet: Subnet<'_>) -> String {
    let present = |kind| {
        let counts = |node: &Node<'_>| node.kind() == kind && node.ports().any(Port::is_installed);
        subnet.nodes().filter(counts).count()
    };
    let ends = subnet.nodes().flat_map(Node::ports).filter(|port| !port.is_vacant());
    let states: Vec<_> = ends.map(Port::state).collect();
    let down = states.iter().filter(|&&state| state == PortState::Down).count() / 2;
    // Of several, the master is the one that its port has been told of.
    let master = subnet.claims().min_by_key(|port| port.sm_lid() != port.lid());
    let manager = match (master, subnet.built_in_manager()) {
        (Some(port), _) => format!("subnet manager on {}", port.node()),
        (None, Some(_)) => "built-in subnet manager".into(),
        (None, None) => "no subnet manager".into(),
    };
    let count =
        |n: usize, one: &str, more: &str| format!("{n} {one}{}", if n == 1 { "" } else { more });
    format!(
        "{}, {}, {} ({down} down), {manager}",
        count(present(Kind::Ca), "host", "s"),
        count(present(Kind::Switch), "switch", "es"),
        count(states.len() / 2, "link", "s"),
    )
}
