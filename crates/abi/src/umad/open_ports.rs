//! The management ports that this process has open.

use std::sync::Arc;

use softverbs_management::port::MadPort;
use softverbs_os::fork::ProcessLocal;
use softverbs_os::sync::Lock;

pub(super) fn ports() -> &'static Lock<Vec<Arc<MadPort>>> {
    static PORTS: ProcessLocal<Lock<Vec<Arc<MadPort>>>> = ProcessLocal::new();
    PORTS.get_or_init(Lock::default)
}

pub(super) fn unlink_all() {
    if let Some(ports) = ports().try_lock() {
        ports.iter().for_each(|port| port.unlink());
    }
}
