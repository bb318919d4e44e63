//! Reading registered memory and computing its CRC-32 in one pass.
//!
//! Carry-less multiplications *fold* the data into a few bytes that have the same CRC. They use other
//! units of the processor than the copy, and take no longer than the data takes to come from memory.

/// Whether [`load_with_crc`] can take this many bytes on this processor.
#[inline(always)]
pub fn folds(len: usize) -> bool {
    #[cfg(target_arch = "x86_64")]
    let is_offered =
        || is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("vpclmulqdq");
    #[cfg(not(target_arch = "x86_64"))]
    let is_offered = || false;
    len > 0 && len.is_multiple_of(256) && is_offered()
}

/// Fills `to` from `address`, tearing no aligned word, and continues `crc` over `lead` and those
/// bytes. `None` if the processor or the range does not suit, or on a fault: then the caller copies as
/// usual.
///
/// # Safety
/// As for [`super::load`].
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub unsafe fn load_with_crc(
    to: &mut [u8],
    address: u64,
    (crc, lead): (u32, [u8; 4]),
) -> Option<u32> {
    use softverbs_wire::packet::{REDUCTION_FACTORS, fold_factors};

    use super::words::WORD;
    use crate::guarded::softverbs_guarded_copy_folding;

    /// For the steps of the function, in their order.
    static FACTORS: [[u64; 2]; 9] = [
        // Four vectors of sums become one.
        fold_factors(256),
        fold_factors(128),
        fold_factors(64),
        // Its four lanes become twelve bytes, and those eight.
        fold_factors(56),
        fold_factors(40),
        fold_factors(24),
        fold_factors(8),
        fold_factors(4),
        REDUCTION_FACTORS,
    ];

    // A CRC is the complement of its register.
    let (len, mut register) = (to.len(), !crc ^ u32::from_le_bytes(lead));
    let suits = folds(len) && address.is_multiple_of(WORD as u64);
    let (to, from) = (to.as_mut_ptr(), address as *const u8);
    // SAFETY: the checks above, and the caller answers for the source.
    (suits && unsafe { softverbs_guarded_copy_folding(to, from, len, &mut register, &FACTORS) })
        .then_some(!register)
}

/// Only x86-64 has such a pass.
///
/// # Safety
/// As for [`super::load`].
#[cfg(not(target_arch = "x86_64"))]
pub unsafe fn load_with_crc(_to: &mut [u8], _address: u64, _: (u32, [u8; 4])) -> Option<u32> {
    None
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use softverbs_wire::packet::continue_crc;

    use super::*;

    #[test]
    fn one_pass_gives_the_bytes_and_the_crc_of_two() {
        let is_offered =
            is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("vpclmulqdq");
        let words: Vec<u64> =
            (1..600u64).map(|it| it.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        for (len, skew) in (0..=4096).step_by(128).flat_map(|len| [0, 4, 8, 56].map(|it| (len, it)))
        {
            let (mut to, from) = (vec![0; len + 24], words.as_ptr() as u64 + skew as u64);
            let (before, lead) =
                (continue_crc(7, &bytes[..skew]), [len as u8, 2, skew as u8, 0x80]);
            // SAFETY: the range lies in `words`.
            let crc = unsafe { load_with_crc(&mut to[12..][..len], from, (before, lead)) };
            if is_offered && len > 0 && len % 256 == 0 && skew % 8 == 0 {
                let whole = [&bytes[..skew], &lead, &bytes[skew..][..len]].concat();
                assert_eq!(crc, Some(continue_crc(7, &whole)), "{len} at {skew}");
                assert_eq!(to, [&[0; 12], &bytes[skew..][..len], &[0; 12]].concat());
            } else {
                assert_eq!(crc, None);
            }
        }
    }

    #[test]
    fn missing_memory_is_left_to_the_usual_copy() {
        super::super::signal::catch_faults();
        // SAFETY: the first page is never mapped.
        assert_eq!(unsafe { load_with_crc(&mut [0; 1024], 8, (0, [0; 4])) }, None);
    }
}
