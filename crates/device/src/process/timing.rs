//! What the timed QPs of a process have in common: the fabric's flows, and the watch on the machine.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use softverbs_management::SharedNetwork;
use softverbs_observe::log::Log;
use softverbs_os::fabric::Fabric;
use softverbs_os::sync::Lock;
use softverbs_os::{Errno, clock};
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;
use softverbs_subnet::cable;
use softverbs_timing::{Network, Rate, Shortfall, ShortfallMeter};

use super::progress::Progress;
use super::subnet::Attachment;
use super::timers::Timer;

pub struct Timing {
    fabric: Arc<Fabric>,
    subnet: Arc<Attachment>,
    log: Arc<Log>,
    /// Ethernet's comes second. Each is opened on first use.
    networks: Lock<[Option<SharedNetwork>; 2]>,
    flows: AtomicU32,
    meter: Lock<ShortfallMeter>,
    /// The number of QPs whose next fragment waits for its links.
    pub waiting: AtomicU32,
}

impl Timing {
    pub fn new(fabric: &Arc<Fabric>, subnet: &Arc<Attachment>, log: &Arc<Log>) -> Self {
        let (networks, flows, meter, waiting) = Default::default();
        let (fabric, subnet, log) = (fabric.clone(), subnet.clone(), log.clone());
        Self { fabric, subnet, log, networks, flows, meter, waiting }
    }

    /// Whether any QP has had a path that takes time.
    pub fn is_used(&self) -> bool {
        self.flows.load(Ordering::Relaxed) > 0
    }

    pub fn new_flow(&self) -> u32 {
        self.flows.fetch_add(1, Ordering::Relaxed)
    }

    /// Applies `change` to the network that the adapter is on, as that is now.
    pub fn update<T>(
        &self,
        adapter: Adapter,
        change: impl Fn(&mut Network) -> T,
    ) -> Result<T, Errno> {
        let network = &mut self.networks.lock()[usize::from(adapter.link == LinkLayer::Ethernet)];
        let network = match network {
            Some(network) => network,
            None => network.insert(SharedNetwork::open(&self.fabric, adapter.link)?),
        };
        let site = self.subnet.site(adapter);
        network
            .update(change, |wait| site.iter().for_each(|it| cable::count_wait(it.subnet(), wait)))
    }

    /// As [`ShortfallMeter::add`].
    pub fn note_pace(&self, wait: Range<u64>, busy: u64, rate: u64) {
        let shortfall = self.meter.lock().add(wait, busy, rate);
        self.tell(shortfall);
    }

    /// For a process that is leaving, perhaps from a signal handler.
    pub fn finish(&self) {
        self.tell(self.meter.try_lock().and_then(|mut meter| meter.finish()));
    }

    fn tell(&self, shortfall: Option<Shortfall>) {
        let Some(Shortfall { busy, rate }) = shortfall else { return };
        self.log.say(format_args!(
            "this machine cannot keep up with {}: with data waiting, it kept the links busy for only \
             {:.0}% of the time, so the speed that you measure is the machine's; choose a lower rate",
            Rate::Bits(rate),
            100.0 * busy
        ));
    }
}

/// The earliest time for which a timer has been set, so that one is not set for every packet.
#[derive(Default)]
pub struct Alarm(Option<u64>);

impl Alarm {
    /// Makes sure that `timer` expires when [`clock::now`] reaches `due`, if not before.
    pub fn set(&mut self, progress: &Progress, timer: Timer, due: u64) {
        let now = clock::now();
        if self.0.is_none_or(|set| due < set) {
            self.0 = Some(due);
            set_timer(progress, timer, due.saturating_sub(now));
        }
    }

    /// Call it when the timer expires.
    pub fn clear(&mut self, now: u64) {
        self.0.take_if(|set| *set <= now);
    }
}

pub fn set_timer(progress: &Progress, timer: Timer, wait: u64) {
    let now = Instant::now();
    progress.set_timer(now, now + Duration::from_nanos(wait), timer, true);
}
