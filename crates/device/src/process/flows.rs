//! The flows of the fabric. The sender does the job of every port, and steers each frame itself.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use softverbs_os::fabric::{Fabric, Records};
use softverbs_os::{Errno, clock};
use softverbs_proto::ethernet::steering::{Flow, FlowTable, MAX_FLOWS};
use softverbs_proto::ids::Qpn;

pub struct Flows {
    fabric: Arc<Fabric>,
    /// Opened on first use.
    records: OnceLock<Records>,
    known: ArcSwapOption<Known>,
    latest_serial: AtomicU64,
}

pub struct Known {
    epoch: u32,
    pub table: FlowTable,
}

impl Flows {
    pub fn new(fabric: &Arc<Fabric>) -> Self {
        let (records, known, latest_serial) = Default::default();
        Self { fabric: fabric.clone(), records, known, latest_serial }
    }

    fn records(&self) -> Result<&Records, Errno> {
        if let Some(records) = self.records.get() {
            return Ok(records);
        }
        let records = self.fabric.records("flows", Flow::MAX_ENCODED_LEN, MAX_FLOWS)?;
        Ok(self.records.get_or_init(|| records))
    }

    /// The time, made different for each call.
    pub fn new_serial(&self) -> u64 {
        self.latest_serial.fetch_max(clock::now(), Ordering::Relaxed);
        self.latest_serial.fetch_add(1, Ordering::Relaxed)
    }

    /// Fails with `ENOMEM` if the fabric has all the flows that it can.
    pub fn add(&self, flow: &Flow) -> Result<(), Errno> {
        self.records()?.add(&flow.encode())
    }

    pub fn remove(&self, flow: &Flow) {
        let encoded = flow.encode();
        self.records.get().inspect(|records| _ = records.remove(|record| record == encoded));
    }

    /// Whether a flow leads to this QP of our own.
    pub fn lead_to(&self, qpn: Qpn) -> bool {
        let is_named = |record: &[u8]| Flow::decode(record).is_some_and(|flow| flow.qpn == qpn);
        self.records.get().is_some_and(|records| records.any_of_ours(is_named))
    }

    /// It may still have the flows of a process that was killed, which [`Self::reread`] leaves out.
    pub fn current(&self) -> Result<Arc<Known>, Errno> {
        let epoch = self.records()?.epoch();
        self.known
            .load_full()
            .filter(|known| known.epoch == epoch)
            .map_or_else(|| self.reread(), Ok)
    }

    #[cold]
    pub fn reread(&self) -> Result<Arc<Known>, Errno> {
        let records = self.records()?;
        let epoch = records.epoch();
        let known = Arc::new(Known { epoch, table: FlowTable::new(records.all(Flow::decode)) });
        self.known.store(Some(known.clone()));
        Ok(known)
    }
}
