//! What this process adds to its adapters' `hw_counters`.
//!
//! An error is counted when it happens. Traffic is tallied by whoever holds its QP, and added here
//! later, so a request that meets no obstacle touches no shared count.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use softverbs_management::live::Publisher;
use softverbs_os::Errno;
use softverbs_os::fabric::Fabric;
use softverbs_os::settings::Settings;
use softverbs_proto::retry::RetryReason;
use softverbs_proto::statistics::Statistic;
use softverbs_proto::work::Status;

use super::progress::Progress;
use super::subnet::Attachment;

pub struct AdapterCounts {
    /// Opened with the first context, when it is known which subnet the fabric has.
    publisher: OnceLock<Publisher>,
    subnet: Arc<Attachment>,
    progress: Arc<Progress>,
}

impl AdapterCounts {
    pub fn new(subnet: &Arc<Attachment>, progress: &Arc<Progress>) -> Self {
        Self { publisher: OnceLock::new(), subnet: subnet.clone(), progress: progress.clone() }
    }

    pub fn open(&self, fabric: &Fabric, settings: &Settings) -> Result<(), Errno> {
        if self.publisher.get().is_none() {
            let _ = self.publisher.set(Publisher::new(fabric, settings, self.subnet.any_site())?);
        }
        Ok(())
    }

    /// `port` is the id of an adapter's port, which may be another process's.
    pub fn add(&self, port: u16, amounts: impl IntoIterator<Item = (Statistic, u64)>) {
        let Some(publisher) = self.publisher.get() else { return };
        amounts.into_iter().for_each(|(what, amount)| publisher.statistics.add(port, what, amount));
        if publisher.note_change() {
            self.progress.ring();
        }
    }

    #[cold]
    pub fn count(&self, port: u16, events: impl IntoIterator<Item = Statistic>) {
        self.add(port, events.into_iter().map(|event| (event, 1)));
    }

    #[cold]
    pub fn count_retry(&self, port: u16, reason: RetryReason) {
        let is_timeout = reason == RetryReason::Timeout;
        self.count(port, [if is_timeout { Statistic::Timeouts } else { Statistic::RnrNaks }]);
    }

    #[cold]
    pub fn count_send_error(&self, port: u16, status: Status) {
        // The NAK that ends a request leads to no retry, and so has not been counted.
        let last_nak = (status == Status::RnrRetryExceeded).then_some(Statistic::RnrNaks);
        self.count(
            port,
            [Statistic::SendErrors, Statistic::SendError(status)].into_iter().chain(last_nak),
        );
    }

    /// For the progress thread: updates the live sysfs trees, and says when to call it again.
    pub fn publish(&self, now: Instant) -> Option<Duration> {
        let due = self.publisher.get()?.update_if_due(self.subnet.any_site(), now)?;
        Some(due.saturating_duration_since(now))
    }

    /// For a process that is leaving the fabric.
    pub fn finish(&self) {
        self.publisher.get().inspect(|publisher| publisher.finish(self.subnet.any_site()));
    }
}
