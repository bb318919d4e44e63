//! What `fabric create` stores: a heading, and then the topology in a form that needs no other file.
//!
//! Every later release must read each format that was ever written.

use std::fs;

use softverbs_management::{Site, SiteError, kept};
use softverbs_os::say;
use softverbs_os::settings::Settings;
use softverbs_subnet::Plan;
use softverbs_topology::Topology;

use super::error::FabricError;

const FORMAT_LINE: &str = "# softverbs fabric, format ";
const FORMAT: u32 = 1;
const WITH_MANAGER: &str = "# subnet manager: built-in";
const WITHOUT_MANAGER: &str = "# subnet manager: none";

pub struct Definition {
    pub topology: Topology,
    pub has_manager: bool,
}

impl Definition {
    pub fn create(self, settings: &Settings) -> Result<(), SiteError> {
        let manager = if self.has_manager { WITH_MANAGER } else { WITHOUT_MANAGER };
        let text = format!("{FORMAT_LINE}{FORMAT}\n{manager}\n{}", self.topology);
        kept::create(settings, &text, &self.plan()?)
    }

    fn load(settings: &Settings) -> Result<Self, FabricError> {
        let damaged = || SiteError::Unreadable(settings.fabric.clone());
        let path = kept::definition_path(settings);
        let text = fs::read_to_string(&path).map_err(|_| damaged())?;
        let mut lines = text.lines();
        let format = lines.next().and_then(|line| line.strip_prefix(FORMAT_LINE)?.parse().ok());
        match format.ok_or_else(damaged)? {
            FORMAT => {}
            format => return Err(FabricError::TooNew(settings.fabric.clone(), format)),
        }
        let has_manager = match lines.next() {
            Some(WITH_MANAGER) => true,
            Some(WITHOUT_MANAGER) => false,
            _ => return Err(damaged().into()),
        };
        let loaded = softverbs_topology::parse(&path.to_string_lossy(), text.as_bytes())?;
        Ok(Self { topology: loaded.topology, has_manager })
    }

    fn plan(self) -> Result<Plan, SiteError> {
        Ok(Plan::new(self.topology, self.has_manager)?)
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
