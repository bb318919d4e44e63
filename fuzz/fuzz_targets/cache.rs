//! Any cache file is refused, or gives a fabric that can be saved and loaded again.

#![no_main]

use softverbs_ibnetdisc::{cache, chassis};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    // The magic number and the version, which the fuzzer would be slow to find.
    let header = &cache::encode(&Default::default())[..8];
    if let Ok(fabric) = cache::decode(&[header, body].concat()) {
        chassis::group(&fabric);
        assert_eq!(cache::decode(&cache::encode(&fabric)), Ok(fabric));
    }
});
