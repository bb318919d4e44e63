//! This process's memory windows. Whether one is bound shows in the table of keys alone, since a
//! peer can invalidate it there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use softverbs_os::sync::Lock;
use softverbs_proto::ids::{Key, PdId};
use softverbs_proto::region::{Access, Region, RegionKind};
use softverbs_proto::window::{Binding, WindowError, WindowType};
use softverbs_shm::keys::{KeyEntry, index_of};
use softverbs_shm::qp::Identity;
use softverbs_shm::segment::Segment;

struct Window {
    /// `None` for an indirect key, which no request can bind or invalidate.
    kind: Option<WindowType>,
    pd: PdId,
    first_key: Key,
    /// The region that it was last bound to.
    region: Key,
}

#[derive(Default)]
struct Table {
    /// By the index of their keys.
    windows: BTreeMap<usize, Window>,
    /// The key of each window's `region`, with the window's index.
    by_region: BTreeSet<(u32, usize)>,
}

/// A call that takes a key away gets `wait_for_responders`, which returns once no request uses that.
pub struct Windows {
    segment: Arc<Segment>,
    table: Lock<Table>,
}

/// A bit above those that the program chooses keeps every one of its keys from being zero.
fn with_low_byte(free: Key, chosen: Key) -> Key {
    Key(free.0 | 1 << 8).varied(chosen)
}

impl Table {
    fn kind_of(&self, key: Key, pd: PdId) -> Result<WindowType, WindowError> {
        match self.windows.get(&index_of(key)).filter(|it| it.first_key.varied(key) == key) {
            None => Err(WindowError::NoSuchWindow),
            Some(window) if window.pd != pd => Err(WindowError::OtherPd),
            Some(window) => window.kind.ok_or(WindowError::NoSuchWindow),
        }
    }

    fn set_region(&mut self, index: usize, region: Key) {
        if let Some(window) = self.windows.get_mut(&index) {
            self.by_region.remove(&(std::mem::replace(&mut window.region, region).0, index));
            self.by_region.insert((region.0, index));
        }
    }

    fn on(&self, region: Key) -> impl Iterator<Item = usize> {
        self.by_region.range((region.0, 0)..=(region.0, usize::MAX)).map(|&(_, index)| index)
    }
}

impl Windows {
    pub fn new(segment: &Arc<Segment>) -> Self {
        Self { segment: segment.clone(), table: Lock::default() }
    }

    fn entry(&self, key: Key) -> &KeyEntry {
        &self.segment.keys[index_of(key)]
    }

    /// Takes a free key, and returns the first key of a new window, which grants nothing yet.
    pub fn add(&self, free: Key, kind: WindowType, pd: PdId) -> Key {
        let first_key = with_low_byte(free, Key(0));
        let window = Window { kind: Some(kind), pd, first_key, region: Key(0) };
        self.table.lock().windows.insert(index_of(first_key), window);
        first_key
    }

    /// Takes a free key, and returns one that grants the bytes of `binding` from `iova` on, as far as
    /// its region has them. `None` if that is not memory of this domain.
    pub fn add_indirect(&self, free: Key, pd: PdId, binding: &Binding, iova: u64) -> Option<Key> {
        let (table, key) = (&mut *self.table.lock(), with_low_byte(free, binding.key));
        let is_direct = !table.windows.contains_key(&index_of(binding.region));
        let region = (self.segment.region(binding.region))
            .filter(|it| is_direct && (it.kind, it.pd) == (RegionKind::Memory, pd))?;
        let last = region.iova.saturating_add(region.len);
        let start = binding.va.clamp(region.iova, last);
        let end = binding.va.saturating_add(binding.len).clamp(start, last);
        let mut access = binding.access | region.access & Access::ON_DEMAND;
        if !region.access.contains(Access::LOCAL_WRITE) {
            access -= Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        }
        let len = end - start;
        let (iova, address) = (
            iova.wrapping_add(start.wrapping_sub(binding.va)),
            region.address + (start - region.iova),
        );
        table
            .windows
            .insert(index_of(key), Window { kind: None, pd, first_key: key, region: Key(0) });
        table.set_region(index_of(key), binding.region);
        self.entry(key).publish_on(
            key,
            &Region { access, iova, address, len, ..region },
            binding.region,
        );
        Some(key)
    }

    pub fn remove(&self, first_key: Key, wait_for_responders: impl FnOnce()) {
        let (table, index) = (&mut *self.table.lock(), index_of(first_key));
        if let Some(window) = table.windows.remove(&index) {
            table.by_region.remove(&(window.region.0, index));
        }
        self.entry(first_key).withdraw();
        wait_for_responders();
    }

    /// A failure leaves the window as it was.
    pub fn bind(
        &self,
        qp: &Identity,
        binding: &Binding,
        wait_for_responders: impl FnOnce(),
    ) -> Result<(), WindowError> {
        let (table, entry) = (&mut *self.table.lock(), self.entry(binding.key));
        let window = match (table.kind_of(binding.key, qp.pd)?, binding.len) {
            (WindowType::Two, _) if entry.key().is_some() => return Err(WindowError::StillBound),
            (WindowType::Two, 0) => return Err(WindowError::Empty),
            (WindowType::One, 0) => None,
            (kind, _) => {
                let region =
                    self.segment.region(binding.region).ok_or(WindowError::NoSuchRegion)?;
                Some(binding.apply(kind, qp.pd, qp.qpn, &region)?)
            }
        };
        entry.withdraw();
        wait_for_responders();
        if let Some(window) = window {
            table.set_region(index_of(binding.key), binding.region);
            entry.publish_on(binding.key, &window, binding.region);
        }
        Ok(())
    }

    /// Invalidating a window that is not bound is no error.
    pub fn invalidate(
        &self,
        qp: &Identity,
        key: Key,
        wait_for_responders: impl FnOnce(),
    ) -> Result<(), WindowError> {
        let (table, entry) = (self.table.lock(), self.entry(key));
        if table.kind_of(key, qp.pd)? != WindowType::Two {
            return Err(WindowError::WrongType);
        }
        let exists = |qpn| self.segment.qp(qpn).is_some_and(|(_, it)| it.identity().is_some());
        match entry.find(key).map(|window| window.kind) {
            None if entry.key().is_some() => return Err(WindowError::NoSuchWindow),
            Some(RegionKind::WindowOf(owner)) if owner != qp.qpn && exists(owner) => {
                return Err(WindowError::OtherQp);
            }
            _ => entry.withdraw(),
        }
        wait_for_responders();
        Ok(())
    }

    pub fn any_bound_to(&self, region: Key) -> bool {
        let table = self.table.lock();
        let mut windows = table.on(region).filter(|index| table.windows[index].kind.is_some());
        windows.any(|index| self.segment.keys[index].key().is_some())
    }

    /// Call it after the region's own key is withdrawn, and before waiting for copies.
    pub fn unbind_from(&self, region: Key) {
        self.table.lock().on(region).for_each(|index| self.segment.keys[index].withdraw());
    }
}
