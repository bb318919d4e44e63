//! Everything that a process has for one fabric. All its contexts and adapters share this.

use std::sync::Arc;

use softverbs_observe::Error;
use softverbs_os::settings::Settings;
use softverbs_os::sync::Lock;
use softverbs_shm::segment::LANES;

use super::worker::Worker;
use crate::carrier::Endpoint;
use crate::process::Process;
use crate::qp::QpTable;

pub struct Runtime {
    pub endpoint: Arc<Endpoint>,
    pub qps: QpTable,
    pub(super) workers: [Worker; LANES],
    /// Called after each peer's end, and each failure of an adapter.
    pub peer_exit_callbacks: Lock<Vec<Box<dyn Fn() + Send>>>,
}

impl Runtime {
    pub(super) fn join(settings: &Settings) -> Result<Self, Error> {
        let (qps, workers, peer_exit_callbacks) = Default::default();
        Ok(Self {
            endpoint: Arc::new(Endpoint::join(settings)?),
            qps,
            workers,
            peer_exit_callbacks,
        })
    }

    #[inline(always)]
    pub fn process(&self) -> &Process {
        &self.endpoint.process
    }

    pub(super) fn tell_of_exit(&self) {
        self.peer_exit_callbacks.lock().iter().for_each(|callback| callback());
    }

    /// Adds the QPs' traffic to the counters of the ports. It waits for no lock.
    pub(super) fn count_traffic(&self) {
        self.process().subnet.count_traffic(|index| {
            let Some(mut slot) = self.qps.0.at(index).try_lock() else { return false };
            for qp in slot.iter_mut().map(|qp| &mut qp.context) {
                if !qp.find_receiver() {
                    return false;
                }
                qp.paths.report_traffic(self.process(), &qp.setup);
            }
            true
        });
    }
}
