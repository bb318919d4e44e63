//! `--rate` and `--delay`.

use std::time::{Duration, SystemTime};

use clap::Args;
use softverbs_os::settings::{parse_delay, parse_rate};
use softverbs_timing::{Cable, Rate, format_delay};

#[derive(Args, Clone, Copy)]
pub struct CableOptions {
    /// The rate of each cable, in each direction: 25Gb/s, 3GB/s, 1% of its own, or unlimited
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    rate: Option<Rate>,
    /// The time that a packet takes through each cable, such as 100us; a round trip has four or more
    #[arg(long, value_name = "TIME", value_parser = parse_delay)]
    delay: Option<Duration>,
}

impl CableOptions {
    /// What they say, as of now.
    pub fn cable(self) -> Cable {
        let cable = Cable { rate: self.rate, delay: self.delay, since: 0 };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        if cable.is_unset() { cable } else { Cable { since: now, ..cable } }
    }

    /// As the options and values for another command.
    pub fn to_arguments(self) -> impl Iterator<Item = (&'static str, String)> {
        let rate = self.rate.map(|rate| ("--rate", rate.to_string()));
        rate.into_iter().chain(self.delay.map(|delay| ("--delay", format_delay(delay))))
    }
}
