//! The bytes that one QP has waiting for one direction of its path.

use crate::path::Hop;

/// A flow stops if its owner has not looked at it for this long. That is how a process that is killed
/// or stopped gives its share back.
pub const LEASE: u64 = 100_000_000;

#[derive(Clone, Debug)]
pub(crate) struct Flow {
    /// The high half names its process.
    pub id: u64,
    pub hops: Vec<Hop>,
    /// Its QP's rate limit.
    pub limit: u64,
    pub backlog: f64,
    /// When its owner last looked at it, and for how long it has drained since. Time in which several
    /// flows of its process drain is split among them.
    pub renewed: u64,
    pub busy: u64,
    /// Its present share, and the place of the hop that decides that, if its limit does not.
    pub rate: f64,
    pub bottleneck: Option<usize>,
}

impl Flow {
    const FIXED_WORDS: usize = 7;

    pub fn is_active(&self, now: u64) -> bool {
        self.backlog > 0.0 && now < self.lease_end()
    }

    pub fn lease_end(&self) -> u64 {
        self.renewed.saturating_add(LEASE)
    }

    pub fn process(&self) -> u64 {
        self.id >> 32
    }

    pub fn words(&self) -> usize {
        Self::FIXED_WORDS + Hop::WORDS * self.hops.len()
    }

    pub fn write(&self, words: &mut Vec<u64>) {
        let places = self.hops.len() as u64 | self.bottleneck.map_or(0, |it| it as u64 + 1) << 32;
        let [backlog, rate] = [self.backlog, self.rate].map(f64::to_bits);
        words.extend([self.id, self.limit, backlog, self.renewed, self.busy, rate, places]);
        words.extend(self.hops.iter().flat_map(|hop| hop.to_words()));
    }

    /// Takes a flow off the front of `words`.
    pub fn read(words: &mut &[u64]) -> Option<Self> {
        let (&[id, limit, backlog, renewed, busy, rate, places], rest) =
            words.split_first_chunk::<{ Self::FIXED_WORDS }>()?;
        let hops;
        (hops, *words) = rest.split_at_checked(Hop::WORDS * places as u32 as usize)?;
        let hops: Vec<_> = hops.as_chunks().0.iter().map(|&hop| Hop::from_words(hop)).collect();
        let bottleneck = ((places >> 32) as usize).checked_sub(1).filter(|&it| it < hops.len());
        let [backlog, rate] = [backlog, rate].map(f64::from_bits);
        Some(Self { id, hops, limit, backlog, renewed, busy, rate, bottleneck })
    }
}
