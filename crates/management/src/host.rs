//! The node of its fabric that a process runs on.

use std::sync::Arc;

use softverbs_os::settings::Settings;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::attributes::PortAttr;
use softverbs_proto::ids::{Gid, Pkey};
use softverbs_proto::limits::MAX_ADAPTERS;
use softverbs_proto::profile::Hardware;
use softverbs_subnet::{Channels, Port, cable, find_host, link};
use softverbs_timing::Cable;

use crate::{Site, SiteError};

/// The host's adapters. On a fabric that was created, each of its cabled ports is one.
pub fn adapters(settings: &Settings) -> Result<Vec<Adapter>, SiteError> {
    adapters_on(Site::created(settings)?.as_ref(), settings)
}

fn is_infiniband(settings: &Settings) -> bool {
    settings.link == LinkLayer::InfiniBand && settings.wire.is_none()
}

fn adapters_on(site: Option<&Site>, settings: &Settings) -> Result<Vec<Adapter>, SiteError> {
    let (name, link) = (settings.fabric.clone(), settings.link);
    let Some(subnet) = site.map(Site::subnet).filter(|subnet| !subnet.is_one_switch()) else {
        return match settings.host {
            Some(_) => Err(SiteError::NotCreated(name)),
            None => Ok(settings.adapters().collect()),
        };
    };
    let architecture = subnet.architecture();
    if architecture != settings.hardware.architecture() {
        let adapter = settings.hardware.profiles()[0].name;
        return Err(SiteError::OtherArchitecture { fabric: name, architecture, adapter });
    } else if !is_infiniband(settings) {
        return Err(SiteError::NotEthernet(name));
    }
    let ports = find_host(subnet, settings.host.as_deref());
    let ports = ports.map_err(|error| SiteError::Name(name, error))?;
    let is_described = matches!(settings.hardware, Hardware::Described(_));
    if ports.len() < settings.devices.into() && !is_described {
        return Err(SiteError::TooFewPorts { wanted: settings.devices, cabled: ports.len() });
    }
    let adapter = |(index, port): (u8, Port<'_>)| {
        Some(Adapter::of(settings.hardware, index, link)?.at(port.identity()))
    };
    Ok((0..MAX_ADAPTERS).zip(ports).map_while(adapter).collect())
}

/// A host's adapters, and the subnet that they are on if there is one.
pub struct Host {
    pub adapters: Vec<Adapter>,
    pub site: Option<Arc<Site>>,
    cable: Cable,
}

impl Host {
    pub fn new(site: Option<Site>, settings: &Settings) -> Result<Self, SiteError> {
        let adapters = adapters_on(site.as_ref(), settings)?;
        let site = site.filter(|_| is_infiniband(settings)).map(Arc::new);
        Ok(Self { adapters, site, cable: settings.cable })
    }

    /// Makes the subnet, if it is that of a single switch and nobody has needed it yet.
    pub fn join(settings: &Settings) -> Result<Self, SiteError> {
        let site = match is_infiniband(settings) {
            true => Some(Site::join(settings)?),
            false => Site::created(settings)?,
        };
        Self::new(site, settings)
    }

    /// Gives up the hold on the fabric, for a process that exits without dropping this.
    pub fn leave(&self) {
        self.site.iter().for_each(|site| site.fabric.leave());
    }

    pub fn port(&self, adapter: Adapter) -> PortView<'_> {
        self.site.iter().for_each(|site| site.reap_managers());
        PortView::new(adapter, self.site.as_deref()).with_cable(self.cable)
    }
}

/// An adapter's port: as the subnet has it now, or without one, as it always is.
#[derive(Clone, Copy)]
pub struct PortView<'a> {
    pub adapter: Adapter,
    pub end: Option<Port<'a>>,
    cable: Cable,
}

impl<'a> PortView<'a> {
    pub fn new(adapter: Adapter, site: Option<&'a Site>) -> Self {
        let site = site.filter(|_| adapter.link == LinkLayer::InfiniBand);
        let end = site.map(|site| site.subnet().end(adapter.port.id));
        Self { adapter, end: end.filter(|end| end.is_installed()), cable: Cable::default() }
    }

    /// As a program sees it whose options say this of its cables.
    #[must_use]
    pub fn with_cable(self, cable: Cable) -> Self {
        Self { cable, ..self }
    }

    pub fn attr(self) -> PortAttr {
        let attr = self.trained_attr();
        attr.at_rate(match self.end {
            Some(end) => cable::rate(end, self.cable),
            None => self.cable.bits(attr.megabits()),
        })
    }

    fn trained_attr(self) -> PortAttr {
        let own = self.adapter.port_attr();
        let Some(end) = self.end else {
            return if self.adapter.profile.is_omni_path() { own.on_omni_path() } else { own };
        };
        let attr = PortAttr { mtu: end.attr().mtu.min(own.mtu), ..end.attr() };
        let PortAttr { active_width, active_speed, .. } =
            if link::is_of_another_model(end, self.adapter) { own } else { attr };
        PortAttr { active_width, active_speed, ..attr }
    }

    pub fn gid(self, index: u32) -> Option<Gid> {
        self.adapter.gid(index).map(|gid| self.end.map_or(gid, Port::gid))
    }

    pub fn pkeys(self) -> impl Iterator<Item = Pkey> {
        (0..self.adapter.port.pkey_table_len).map(move |index| self.pkey(index))
    }

    pub fn pkey(self, index: u16) -> Pkey {
        let initial =
            self.adapter.profile.port.architecture.initial_pkeys().get(usize::from(index));
        self.end.map_or(initial.copied().unwrap_or(Pkey(0)), |end| end.pkey(index))
    }

    /// `None` unless the adapter is Omni-Path's.
    pub fn channels(self) -> Option<Channels> {
        let present = || self.end.and_then(Channels::of).unwrap_or_else(Channels::initial);
        self.adapter.profile.is_omni_path().then(present)
    }

    pub fn description(self) -> String {
        let end = self.end.filter(|end| !link::is_of_another_model(*end, self.adapter));
        end.map_or_else(|| self.adapter.description(), |end| end.node().description())
    }
}
