//! Models of the shipped code under every ordering that a weak processor allows.

#![cfg(loom)]

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;
use softverbs_os::fork::ProcessLocal;
use softverbs_os::mapping::Shareable;
use softverbs_os::memory::CopyOrder;

/// Plain memory, on which loom reports any access that is not ordered after the writing.
struct Device(UnsafeCell<u32>);

// SAFETY: it is written only before it is published, which is what the model checks.
unsafe impl Sync for Device {}

#[test]
fn racing_first_calls_all_see_one_whole_device_list() {
    loom::model(|| {
        let devices = Arc::new(ProcessLocal::new());
        let register = |name: u32| {
            let devices = devices.clone();
            move || {
                let device = devices.get_or_init(|| {
                    let device = Device(UnsafeCell::new(0));
                    // SAFETY: nobody else has it yet.
                    device.0.with_mut(|at| unsafe { *at = name });
                    device
                });
                // SAFETY: see `Device`.
                device.0.with(|at| unsafe { *at })
            }
        };
        let others = [1, 2].map(|name| thread::spawn(register(name)));
        let ours = register(3)();
        assert_ne!(ours, 0);
        assert_eq!(others.map(|other| other.join().unwrap()), [ours; 2]);
    });
}

#[test]
fn a_copy_that_starts_despite_a_revocation_has_no_length() {
    static BYTES: [std::sync::atomic::AtomicU8; 4] =
        [const { std::sync::atomic::AtomicU8::new(0) }; 4];
    loom::model(|| {
        let order = Arc::new(CopyOrder::zeroed());
        let theirs = order.clone();
        let copier = thread::spawn(move || theirs.place(&[&BYTES[..3], &BYTES[3..]]));
        order.revoke();
        // The copier was stopped on its way into the kernel, and goes on only now.
        let starts = copier.join().unwrap();
        assert!(!starts || order.remaining() == 0);
    });
}
