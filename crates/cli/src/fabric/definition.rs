//! What `fabric create` stores: a heading, and then the topology in a form that needs no other file.
//!
//! Every later release must read each format that was ever written.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use softverbs_management::{Site, SiteError, kept};
use softverbs_os::say;
use softverbs_os::settings::{Settings, parse_delay, parse_rate};
use softverbs_proto::profile::Hardware;
use softverbs_subnet::Plan;
use softverbs_timing::{Cable, format_delay};
use softverbs_topology::Topology;

use super::error::FabricError;

const FORMAT_LINE: &str = "# softverbs fabric, format ";
/// Format 2 has any of these lines more, in this order. A fabric without one is written in format 1.
const ADAPTER_LINE: &str = "# adapter: ";
const RATE_LINE: &str = "# rate: ";
const DELAY_LINE: &str = "# delay: ";
const WITH_MANAGER: &str = "# subnet manager: built-in";
const WITHOUT_MANAGER: &str = "# subnet manager: none";

pub struct Definition {
    pub topology: Topology,
    pub has_manager: bool,
    pub hardware: Option<Hardware>,
    /// That of every link.
    pub cable: Cable,
}

/// What comes before the topology.
struct Heading {
    has_manager: bool,
    hardware: Option<Hardware>,
    cable: Cable,
}

impl Heading {
    fn parse<S: AsRef<str>>(
        settings: &Settings,
        mut lines: impl Iterator<Item = S>,
    ) -> Result<Self, FabricError> {
        let damaged = || SiteError::Unreadable(settings.fabric.clone());
        let mut next = || lines.next().ok_or_else(damaged);
        let format = next()?.as_ref().strip_prefix(FORMAT_LINE).and_then(|it| it.parse().ok());
        let has_options = match format.ok_or_else(damaged)? {
            1 => false,
            2 => true,
            format => return Err(FabricError::TooNew(settings.fabric.clone(), format)),
        };
        let has_manager = match next()?.as_ref() {
            WITH_MANAGER => true,
            WITHOUT_MANAGER => false,
            _ => return Err(damaged().into()),
        };
        let (mut hardware, mut cable) = (None, Cable::default());
        for line in lines.take_while(|_| has_options) {
            if let Some(name) = line.as_ref().strip_prefix(ADAPTER_LINE) {
                hardware = Some(name.parse().map_err(|_| damaged())?);
            } else if let Some(rate) = line.as_ref().strip_prefix(RATE_LINE) {
                cable.rate = Some(parse_rate(rate).map_err(|_| damaged())?);
            } else if let Some(delay) = line.as_ref().strip_prefix(DELAY_LINE) {
                cable.delay = Some(parse_delay(delay).map_err(|_| damaged())?);
            } else {
                break;
            }
        }
        Ok(Self { has_manager, hardware, cable })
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
        let options = [
            self.hardware.map(|hardware| format!("{ADAPTER_LINE}{hardware}\n")),
            self.cable.rate.map(|rate| format!("{RATE_LINE}{rate}\n")),
            self.cable.delay.map(|delay| format!("{DELAY_LINE}{}\n", format_delay(delay))),
        ];
        let options: String = options.into_iter().flatten().collect();
        let format = if options.is_empty() { 1 } else { 2 };
        let text = format!("{FORMAT_LINE}{format}\n{manager}\n{options}{}", self.topology);
        kept::create(settings, &text, &self.plan()?)
    }

    fn load(settings: &Settings) -> Result<Self, FabricError> {
        let damaged = || SiteError::Unreadable(settings.fabric.clone());
        let path = kept::definition_path(settings);
        let text = fs::read_to_string(&path).map_err(|_| damaged())?;
        let Heading { has_manager, hardware, cable } = Heading::parse(settings, text.lines())?;
        let loaded = softverbs_topology::parse(&path.to_string_lossy(), text.as_bytes())?;
        Ok(Self { topology: loaded.topology, has_manager, hardware, cable })
    }

    fn plan(self) -> Result<Plan, SiteError> {
        let architecture = self.hardware.unwrap_or_default().architecture();
        // Whatever a program's options say of its own cable holds over this.
        let cable = Cable { since: 0, ..self.cable };
        Ok(Plan::new(self.topology, self.has_manager, architecture)?.with_cables(cable))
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
