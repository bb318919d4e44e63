//! What `fabric create` stores: a heading, and then the topology in a form that needs no other file.
//!
//! Every later release must read each format that was ever written.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use softverbs_management::{Site, SiteError, kept};
use softverbs_os::say;
use softverbs_os::settings::Settings;
use softverbs_proto::profile::Hardware;
use softverbs_subnet::Plan;
use softverbs_topology::Topology;

use super::error::FabricError;

const FORMAT_LINE: &str = "# softverbs fabric, format ";
/// Format 2 has a line more, with the hosts' adapter. A fabric without one is written in format 1.
const ADAPTER_LINE: &str = "# adapter: ";
const WITH_MANAGER: &str = "# subnet manager: built-in";
const WITHOUT_MANAGER: &str = "# subnet manager: none";

pub struct Definition {
    pub topology: Topology,
    pub has_manager: bool,
    pub hardware: Option<Hardware>,
}

/// What comes before the topology.
struct Heading {
    has_manager: bool,
    hardware: Option<Hardware>,
}

impl Heading {
    fn parse<S: AsRef<str>>(
        settings: &Settings,
        mut lines: impl Iterator<Item = S>,
    ) -> Result<Self, FabricError> {
        let damaged = || SiteError::Unreadable(settings.fabric.clone());
        let mut next = || lines.next().ok_or_else(damaged);
        let format = next()?.as_ref().strip_prefix(FORMAT_LINE).and_then(|it| it.parse().ok());
        let has_adapter = match format.ok_or_else(damaged)? {
            1 => false,
            2 => true,
            format => return Err(FabricError::TooNew(settings.fabric.clone(), format)),
        };
        let has_manager = match next()?.as_ref() {
            WITH_MANAGER => true,
            WITHOUT_MANAGER => false,
            _ => return Err(damaged().into()),
        };
        let parse = |line: S| line.as_ref().strip_prefix(ADAPTER_LINE)?.parse().ok();
        let hardware = has_adapter.then(|| parse(next()?).ok_or_else(damaged)).transpose()?;
        Ok(Self { has_manager, hardware })
    }
}

/// The adapter that the fabric was created with, if it was created with one.
pub fn hardware_of(settings: &Settings) -> Result<Option<Hardware>, FabricError> {
    let Ok(file) = File::open(kept::definition_path(settings)) else { return Ok(None) };
    Ok(Heading::parse(settings, BufReader::new(file).lines().map_while(Result::ok))?.hardware)
}

impl Definition {
    pub fn create(self, settings: &Settings) -> Result<(), SiteError> {
        let manager = if self.has_manager { WITH_MANAGER } else { WITHOUT_MANAGER };
        let heading = match self.hardware {
            Some(hardware) => format!("{FORMAT_LINE}2\n{manager}\n{ADAPTER_LINE}{hardware}"),
            None => format!("{FORMAT_LINE}1\n{manager}"),
        };
        let text = format!("{heading}\n{}", self.topology);
        kept::create(settings, &text, &self.plan()?)
    }

    fn load(settings: &Settings) -> Result<Self, FabricError> {
        let damaged = || SiteError::Unreadable(settings.fabric.clone());
        let path = kept::definition_path(settings);
        let text = fs::read_to_string(&path).map_err(|_| damaged())?;
        let Heading { has_manager, hardware } = Heading::parse(settings, text.lines())?;
        let loaded = softverbs_topology::parse(&path.to_string_lossy(), text.as_bytes())?;
        Ok(Self { topology: loaded.topology, has_manager, hardware })
    }

    fn plan(self) -> Result<Plan, SiteError> {
        let architecture = self.hardware.unwrap_or_default().architecture();
        Ok(Plan::new(self.topology, self.has_manager, architecture)?)
    }
}

/// What `find` gives, once a fabric whose state is of another version has been restarted.
pub fn find_or_restart(
    settings: &Settings,
    find: fn(&Settings) -> Result<Option<Site>, SiteError>,
) -> Result<Option<Site>, FabricError> {
    match find(settings) {
        Err(SiteError::Dormant(name)) => {
            kept::restart(settings, &Definition::load(settings)?.plan()?)?;
            say(format_args!(
                "fabric {name} was last used by another version of softverbs; its links, routes \
                 and counters are now as when it was created"
            ));
            Ok(find(settings)?)
        }
        found => Ok(found?),
    }
}
