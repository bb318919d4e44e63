//! Seeded random numbers, for rules with a `rate` and for `--chaos`.

/// One rule's random numbers. It has no state, so each sample is independent of the others.
#[derive(Clone, Copy, Debug)]
pub struct Dice(u64);

impl Dice {
    /// Rules at different places of a list are independent.
    pub fn new(seed: u64, place: usize) -> Self {
        Self(mix(mix(seed) ^ place as u64))
    }

    /// 32 uniformly distributed bits.
    pub fn sample(self, ordinal: u64, attempt: u32) -> u64 {
        mix(mix(self.0 ^ mix(ordinal)) ^ u64::from(attempt)) >> 32
    }
}

/// One step of SplitMix64.
fn mix(word: u64) -> u64 {
    let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}
