//! A map that the data path reads in a few instructions, with no lock.
//!
//! A slot is never freed. A key that is removed leaves its slot to a later key with the same place.

use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering};

use softverbs_os::mapping::Shareable;

const PLACES: usize = 8192;
const FREE: usize = 0;
/// The slot's value is being set.
const TAKEN: usize = 1;
/// Objects are at least so far apart. It is the size of a slot, so a mask turns an address into its
/// slot's offset.
const OBJECT_SPACING: usize = 32;

#[repr(C, align(32))]
struct Slot<V> {
    key: AtomicUsize,
    value: V,
    /// A further slot for this place.
    next: AtomicPtr<Slot<V>>,
}

/// Keys that are `SPACING` apart get neighbouring places.
pub struct Table<V, const SPACING: usize>([Slot<V>; PLACES]);

impl<V: Shareable, const SPACING: usize> Table<V, SPACING> {
    pub const fn new() -> Self {
        // SAFETY: a slot holds only atomics.
        unsafe { std::mem::zeroed() }
    }

    #[inline(always)]
    fn first(&self, key: usize) -> &Slot<V> {
        &self.0[key / SPACING % PLACES]
    }

    fn slots(&self, key: usize) -> impl Iterator<Item = &Slot<V>> {
        // SAFETY: a slot is never freed. Acquire: pairs with the exchange in `insert`.
        let next = |slot: &&Slot<V>| unsafe { slot.next.load(Ordering::Acquire).as_ref() };
        std::iter::successors(Some(self.first(key)), next)
    }

    /// Like [`Self::get`], but it misses a key that shares its place with an earlier one.
    #[inline(always)]
    pub fn get_quickly(&self, key: usize) -> Option<&V> {
        let slot = self.first(key);
        (slot.key.load(Ordering::Acquire) == key).then_some(&slot.value)
    }

    /// `key` is more than 1.
    pub fn get(&self, key: usize) -> Option<&V> {
        // Acquire: pairs with the store in `insert`.
        self.slots(key).find(|slot| slot.key.load(Ordering::Acquire) == key).map(|slot| &slot.value)
    }

    /// `set` gives the key its value. Only one thread at a time inserts or removes any one key.
    pub fn insert(&self, key: usize, set: impl FnOnce(&V)) -> &V {
        self.remove(key);
        let take = |slot: &&Slot<V>| {
            slot.key.compare_exchange(FREE, TAKEN, Ordering::Acquire, Ordering::Relaxed).is_ok()
        };
        let slot = self.slots(key).find(take).unwrap_or_else(|| {
            let new = Slot { key: TAKEN.into(), value: V::zeroed(), next: AtomicPtr::default() };
            let new = Box::leak(Box::new(new));
            let link = |rest| {
                new.next.store(rest, Ordering::Relaxed);
                Some(std::ptr::from_ref(&*new).cast_mut())
            };
            let _ = self.first(key).next.fetch_update(Ordering::AcqRel, Ordering::Acquire, link);
            new
        });
        set(&slot.value);
        slot.key.store(key, Ordering::Release);
        &slot.value
    }

    pub fn remove(&self, key: usize) {
        let slot = self.slots(key).find(|slot| slot.key.load(Ordering::Relaxed) == key);
        slot.inspect(|slot| slot.key.store(FREE, Ordering::Release));
    }
}

/// What we know of each object of one kind, by the object's address.
pub struct Beside<T>(Table<AtomicU64, OBJECT_SPACING>, std::marker::PhantomData<fn() -> T>);

impl<T> Beside<T> {
    pub const fn new() -> Self {
        Self(Table::new(), std::marker::PhantomData)
    }

    /// # Safety
    /// `state` outlives its entry.
    pub unsafe fn insert(&self, address: usize, state: &T) {
        let state = std::ptr::from_ref(state) as u64;
        self.0.insert(address, |value| value.store(state, Ordering::Relaxed));
    }

    pub fn remove(&self, address: usize) {
        self.0.remove(address);
    }

    /// # Safety
    /// The object at `address` is not destroyed while the result is used.
    pub unsafe fn get<'a>(&self, address: usize) -> Option<&'a T> {
        let value = self.0.get(address).filter(|_| address > TAKEN)?;
        // SAFETY: the caller's promise, and that of `insert`.
        Some(unsafe { &*(value.load(Ordering::Relaxed) as *const T) })
    }

    /// # Safety
    /// As for [`Self::get`], and `address` is not null.
    #[inline(always)]
    pub unsafe fn get_quickly<'a>(&self, address: usize) -> Option<&'a T> {
        let state = self.0.get_quickly(address)?.load(Ordering::Relaxed) as *const T;
        // SAFETY: as in `get`.
        unsafe {
            std::hint::assert_unchecked(!state.is_null());
            Some(&*state)
        }
    }

    /// # Safety
    /// As for [`Self::get`], and [`Self::get_quickly`] has found the object since it was inserted.
    #[inline(always)]
    pub unsafe fn get_again<'a>(&self, address: usize) -> &'a T {
        // SAFETY: the caller's promise. A key keeps its slot.
        unsafe { &*(self.0.first(address).value.load(Ordering::Relaxed) as *const T) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_with_one_place_keep_their_values_and_reuse_their_slots() {
        static TABLE: Table<AtomicU64, 1> = Table::new();
        let key = |turn: usize| 2 + turn * PLACES;
        let insert = |turn| TABLE.insert(key(turn), |it| it.store(turn as u64, Ordering::Relaxed));
        let get = |turn| TABLE.get(key(turn)).map(|value| value.load(Ordering::Relaxed));
        (0..4).for_each(|turn| _ = insert(turn));
        TABLE.remove(key(2));
        assert_eq!([0, 1, 2, 3].map(get), [Some(0), Some(1), None, Some(3)]);
        insert(7);
        assert_eq!((get(7), TABLE.slots(key(0)).count()), (Some(7), 4));
    }
}
