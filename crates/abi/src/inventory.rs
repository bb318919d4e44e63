//! The objects that a context still holds, so that closing it can destroy them, as Linux does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use softverbs_os::fork::Generation;
use softverbs_os::sync::{Guard, Lock};

pub struct Inventory {
    generation: Generation,
    next_serial: AtomicU64,
    items: Lock<BTreeMap<u64, Item>>,
}

/// An object's address, and the two steps that end it.
pub struct Item {
    pub address: usize,
    /// Makes the object refuse further calls.
    pub close: unsafe fn(usize),
    /// Gives up what it holds.
    pub release: unsafe fn(usize),
}

/// An object's place in an inventory, which it leaves when this is dropped.
pub struct Place {
    inventory: Arc<Inventory>,
    serial: u64,
}

impl Inventory {
    pub fn new() -> Arc<Self> {
        let (next_serial, items) = Default::default();
        Arc::new(Self { generation: Generation::current(), next_serial, items })
    }

    /// `None` in a forked child, where the objects are the parent's and the lock may be held.
    fn items(&self) -> Option<Guard<'_, BTreeMap<u64, Item>>> {
        self.generation.is_current().then(|| self.items.lock())
    }

    pub fn new_place(self: &Arc<Self>) -> Place {
        Place { inventory: self.clone(), serial: self.next_serial.fetch_add(1, Ordering::Relaxed) }
    }

    /// Ends every object, the newest first, so that each goes before those that it uses.
    pub fn release_all(&self) {
        let items = self.items().map(|mut items| std::mem::take(&mut *items)).unwrap_or_default();
        // SAFETY: the promise of `Place::fill`. The list is empty now, so this happens once.
        unsafe {
            items.values().for_each(|item| (item.close)(item.address));
            items.values().rev().for_each(|item| (item.release)(item.address));
        }
    }
}

impl Place {
    /// A place for another object of the same context.
    pub fn neighbour(&self) -> Self {
        self.inventory.new_place()
    }

    /// # Safety
    /// The item's functions can be called with its address, once, until this place is dropped.
    pub unsafe fn fill(&self, item: Item) {
        if let Some(mut items) = self.inventory.items() {
            items.insert(self.serial, item);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some(mut items) = self.inventory.items() {
            items.remove(&self.serial);
        }
    }
}
