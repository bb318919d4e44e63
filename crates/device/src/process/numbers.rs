//! Hands out the numbers that name objects, and enforces how many there may be.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use softverbs_observe::Error;
use softverbs_os::Errno;
use softverbs_os::sync::Lock;
use softverbs_proto::ids::{Key, Qpn};
use softverbs_proto::limits::{MAX_AH, MAX_COUNTERS, MAX_CQ, MAX_MR, MAX_PD, MAX_QP, MAX_SRQ};
use softverbs_shm::keys::{TAG_BITS, index_of};

/// A number rests until this many more are freed, so that a stale one names nothing for a while.
const REST: usize = 1024;

/// Numbers below a limit. A freed one may carry more than its index.
pub struct Pool<T = u32> {
    what: &'static str,
    limit: u32,
    rest: usize,
    state: Lock<(u32, VecDeque<T>)>,
}

impl<T> Pool<T> {
    fn new(what: &'static str, limit: u32, rest: usize) -> Self {
        Self { what, limit, rest, state: Lock::new((0, VecDeque::new())) }
    }

    /// `fresh` makes a number from an index that has never been used.
    pub fn take(&self, fresh: impl FnOnce(u32) -> Result<T, Error>) -> Result<T, Error> {
        let (used, freed) = &mut *self.state.lock();
        if freed.len() > self.rest || *used == self.limit {
            return freed.pop_front().ok_or(Error::Exhausted(self.what, self.limit));
        }
        // Now, since destroying an object must work when memory is short.
        freed.try_reserve(*used as usize + 1 - freed.len()).or(Err(Errno::NOMEM))?;
        fresh(*used).inspect(|_| *used += 1)
    }

    pub fn give_back(&self, number: T) {
        self.state.lock().1.push_back(number);
    }
}

pub struct Numbers {
    pub pds: Pool,
    pub cqs: Pool,
    pub srqs: Pool,
    pub ahs: Pool,
    pub counters: Pool,
    pub qps: Pool<(u32, Qpn)>,
    keys: Pool<Key>,
    /// The indices of the keys in use, if those are drawn at random and not from `keys`.
    drawn: Option<Lock<BTreeSet<usize>>>,
    /// The block that fresh QP numbers come from.
    block: AtomicU32,
    serial: AtomicU64,
}

impl Numbers {
    /// `is_exposed` to other hosts, which must not be able to tell one key from another.
    pub fn new(is_exposed: bool) -> Self {
        Self {
            pds: Pool::new("protection domains", MAX_PD, 0),
            cqs: Pool::new("completion queues", MAX_CQ, 0),
            srqs: Pool::new("shared receive queues", MAX_SRQ, 0),
            ahs: Pool::new("address handles", MAX_AH, 0),
            counters: Pool::new("completion counters", MAX_COUNTERS, 0),
            qps: Pool::new("queue pairs", MAX_QP, REST),
            keys: Pool::new("memory regions and windows", MAX_MR, REST),
            drawn: is_exposed.then(Lock::default),
            block: AtomicU32::new(0),
            serial: AtomicU64::new(1),
        }
    }

    /// libfabric finds an EFA QP by the low bits of its number, so those of live QPs must differ.
    #[must_use]
    pub fn with_dense_qps(mut self, is_dense: bool) -> Self {
        self.qps.rest = if is_dense { 0 } else { REST };
        self
    }

    /// A number that is not zero and never comes again.
    pub fn serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    /// A QP's index in this process, and its number on the fabric. `add_block` gets the place of each
    /// further block of numbers among the process's, and finds one.
    pub fn take_qp(
        &self,
        block_bits: u32,
        add_block: impl FnOnce(u32) -> Result<u32, Error>,
    ) -> Result<(u32, Qpn), Error> {
        self.qps.take(|index| {
            let (place, low) = (index >> block_bits, index % (1 << block_bits));
            if low == 0 {
                self.block.store(add_block(place)?, Ordering::Relaxed);
            }
            Ok((index, Qpn::new(self.block.load(Ordering::Relaxed) << block_bits | low)))
        })
    }

    /// Tags start at random, so that one process's key is seldom good in another.
    pub fn take_key(&self) -> Result<Key, Error> {
        if let Some(drawn) = &self.drawn {
            let drawn = &mut *drawn.lock();
            let draw = || softverbs_os::random() as u32;
            let keys = std::iter::repeat_with(|| key(draw() % MAX_MR, draw()));
            let has_room = drawn.len() < MAX_MR as usize;
            let key = keys.take_while(|_| has_room).find(|&key| drawn.insert(index_of(key)));
            return key.ok_or(Error::Exhausted(self.keys.what, MAX_MR));
        }
        self.keys.take(|index| Ok(key(index, softverbs_os::random() as u32)))
    }

    /// The indices of the keys in use, in order, if those are drawn at random.
    pub fn drawn_keys(&self) -> Option<Vec<usize>> {
        Some(self.drawn.as_ref()?.lock().iter().copied().collect())
    }

    pub fn give_back_key(&self, old: Key) {
        if let Some(drawn) = &self.drawn {
            drawn.lock().remove(&index_of(old));
            return;
        }
        // Coprime with the number of tags, so all of them pass before this one comes again.
        const STRIDE: u32 = 0x9e3;
        self.keys.give_back(key(index_of(old) as u32, (old.0 & TAGS) + STRIDE - 1));
    }
}

const TAGS: u32 = (1 << TAG_BITS) - 1;

/// The tag is never zero, and so neither is the key.
fn key(index: u32, tag: u32) -> Key {
    Key(index << TAG_BITS | (tag % TAGS + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_does_not_come_back_for_millions_of_registrations() {
        let numbers = Numbers::new(false);
        let first = numbers.take_key().unwrap();
        numbers.give_back_key(first);
        for _ in 0..2_000_000 {
            let key = numbers.take_key().unwrap();
            assert!(key != first && key != Key(0));
            numbers.give_back_key(key);
        }
    }

    #[test]
    fn every_bit_of_an_exposed_key_is_independent_of_the_key_before() {
        let numbers = Numbers::new(true);
        let keys: Vec<_> = (0..2000).map(|_| numbers.take_key().unwrap()).collect();
        assert_eq!(
            keys.iter().map(|&key| index_of(key)).collect::<BTreeSet<_>>().len(),
            keys.len()
        );
        for bit in 0..32 {
            let flips = keys.windows(2).filter(|pair| (pair[0].0 ^ pair[1].0) >> bit & 1 == 1);
            assert!((800..1200).contains(&flips.count()), "bit {bit}");
        }
    }

    #[test]
    fn a_full_pool_refuses_until_a_number_is_back() {
        let pool = Pool::new("things", 2, REST);
        assert_eq!([pool.take(Ok).unwrap(), pool.take(Ok).unwrap()], [0, 1]);
        assert!(matches!(pool.take(Ok), Err(Error::Exhausted("things", 2))));
        pool.give_back(0);
        assert_eq!(pool.take(Ok).unwrap(), 0);
    }
}
