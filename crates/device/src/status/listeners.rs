//! The addresses at which this process's connection manager listens.

use std::collections::BTreeMap;

use softverbs_os::fork::ProcessLocal;
use softverbs_os::sync::Lock;

/// How many listen at each.
fn table() -> &'static Lock<BTreeMap<String, usize>> {
    static TABLE: ProcessLocal<Lock<BTreeMap<String, usize>>> = ProcessLocal::new();
    TABLE.get_or_init(Lock::default)
}

pub(super) fn all() -> Vec<String> {
    table().lock().keys().cloned().collect()
}

/// Keeps an address in the process's status.
pub struct Listing(String);

impl Listing {
    pub fn new(address: String) -> Self {
        *table().lock().entry(address.clone()).or_default() += 1;
        Self(address)
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let table = &mut *table().lock();
        if let Some(count @ 2..) = table.remove(&self.0) {
            table.insert(std::mem::take(&mut self.0), count - 1);
        }
    }
}
