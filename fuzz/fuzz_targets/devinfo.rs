//! Any file is refused, or gives adapters that softverbs can be.

#![no_main]

use softverbs_devinfo::Port;
use softverbs_proto::profile::{FIGURES, SOFT, is_fit_word};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok(machine) = softverbs_devinfo::read(file) else { return };
    for device in &machine.devices {
        assert!(is_fit_word(&device.name));
        for (number, Port { profile, gids }) in (1..).zip(&device.ports) {
            assert!(gids.is_sorted_by(|a, b| a.index < b.index));
            assert_eq!(profile.port.number, number);
            assert_eq!(usize::from(profile.port.count), device.ports.len());
            assert!(FIGURES.iter().all(|figure| (figure.get)(profile) <= *figure.range.end()));
            assert!((1..=SOFT.limits.max_qp).contains(&profile.limits.max_qp));
        }
    }
    assert!(machine.notes.iter().all(|note| !note.to_string().contains(char::is_control)));
});
