//! The flows on a fabric's timed links, as processes share them.

use std::collections::BTreeMap;
use std::time::Duration;

use softverbs_os::fabric::{Fabric, Snapshots};
use softverbs_os::settings::link_name;
use softverbs_os::{Errno, clock, thread};
use softverbs_proto::address::LinkLayer;
use softverbs_timing::{Load, Network, Wait};

/// A load is the mean of this many looks, a millisecond apart.
const SAMPLES: u32 = 100;

/// A fabric has one for each link layer, since those number their ports differently.
pub struct SharedNetwork {
    snapshots: Snapshots,
    words: Vec<u64>,
    waits: Vec<Wait>,
}

fn file_name(link: LinkLayer) -> String {
    format!("network.{}", link_name(link))
}

impl SharedNetwork {
    pub fn open(fabric: &Fabric, link: LinkLayer) -> Result<Self, Errno> {
        let snapshots = fabric.snapshots(&file_name(link), Network::WORDS as u16)?;
        Ok(Self { snapshots, words: Vec::new(), waits: Vec::new() })
    }

    /// Brings the network up to the present, and lets `change` work on it: once more each time that
    /// another process is quicker. `waited` then hears of the ports at which senders have waited.
    pub fn update<T>(
        &mut self,
        change: impl Fn(&mut Network) -> T,
        waited: impl Fn(Wait),
    ) -> Result<T, Errno> {
        loop {
            let version = self.snapshots.read(&mut self.words);
            let mut network = Network::read(&self.words);
            self.waits.clear();
            network.advance(clock::now(), |wait| self.waits.push(wait));
            let outcome = change(&mut network);
            network.write(&mut self.words);
            if self.snapshots.replace(version, &self.words)? {
                self.waits.drain(..).for_each(waited);
                return Ok(outcome);
            }
        }
    }

    fn loads(&mut self) -> BTreeMap<u32, Load> {
        self.snapshots.read(&mut self.words);
        let mut network = Network::read(&self.words);
        network.advance(clock::now(), drop);
        network.loads()
    }
}

/// Watches the ports for a tenth of a second, if any link has had a rate. Those that send nothing
/// meanwhile are left out.
pub fn measure_loads(fabric: &Fabric, link: LinkLayer) -> Result<BTreeMap<u32, Load>, Errno> {
    let mut means = BTreeMap::<u32, Load>::new();
    if !fabric.dir().path().join(file_name(link)).exists() {
        return Ok(means);
    }
    let (mut network, count) = (SharedNetwork::open(fabric, link)?, f64::from(SAMPLES));
    for _ in 0..SAMPLES {
        for (port, load) in network.loads() {
            let mean = means.entry(port).or_default();
            mean.capacity = load.capacity;
            mean.rate += load.rate / count;
            mean.busy += load.busy / count;
            mean.waiting += load.waiting / count;
        }
        thread::sleep(Duration::from_millis(1));
    }
    Ok(means)
}
