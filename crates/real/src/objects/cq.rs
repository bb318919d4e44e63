//! A completion queue.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize, Ordering};

use softverbs_chaos::CqSchedule;
use softverbs_observe::strict::Audit;
use softverbs_os::sync::Lock;
use softverbs_os::thread::Backoff;
use softverbs_sys::*;

use super::context::Context;
use super::handle::Handle;
use super::tallies::Tallies;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Armed {
    #[default]
    No,
    Solicited,
    Any,
}

/// What `--strict` and `--chaos` keep for a CQ.
pub struct Watch {
    pub schedule: CqSchedule,
    pub armed: Armed,
    /// The program has polled, armed or got an event since our thread last looked.
    pub was_used: bool,
    /// For how many looks a thread has waited for an event that nothing shows to be coming.
    pub looks_in_vain: u8,
    /// A completion that our thread has polled, to see whether there is one. The next poll gets it.
    pub early: Option<ibv_wc>,
    /// The completion that the functions of an `ibv_cq_ex` read in place of the provider's.
    pub shown: Option<ibv_wc>,
    /// The program is between `ibv_start_poll` and `ibv_end_poll`, and so is the provider.
    pub is_in_batch: bool,
}

/// The fields that a poll reads come first, to share a cache line.
#[repr(C)]
pub struct Cq {
    pub poll_cq: Slot,
    pub tallies: &'static Tallies,
    /// Keeping this here between two calls of the provider is cheaper than saving a register for it.
    pub current_opcode: AtomicU32,
    /// The provider's functions, if it is an `ibv_cq_ex`.
    pub extended: ibv_cq_ex,
    /// What its `start_poll` and `next_poll` were, before a fault rule had them replaced.
    pub displaced_steps: [AtomicPtr<()>; 2],
    pub context: Arc<Context>,
    pub handle: Handle,
    /// Counts the CQs that the process has made before.
    pub number: u32,
    pub capacity: AtomicU32,
    pub channel: Option<RawFd>,
    /// Whether an `ibv_wc` holds all that the program can ask of a completion.
    pub is_plain: bool,
    pub watch: Lock<Watch>,
    /// Present under `--strict`.
    pub audit: Lock<Option<Audit>>,
    /// Held from the start of a careful poll to its end, which for an `ibv_cq_ex` is another call.
    turn: AtomicBool,
}

// SAFETY: its pointers are only called, and providers take calls from any thread.
unsafe impl Send for Cq {}
// SAFETY: as above.
unsafe impl Sync for Cq {}

impl Cq {
    /// `requested` is the number of entries that the program asked for.
    pub fn new(context: Arc<Context>, cq: &mut ibv_cq, requested: u32) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let (number, process) = (COUNT.fetch_add(1, Ordering::Relaxed), context.device.process);
        let watch = Watch {
            schedule: CqSchedule::new(process.plan(), number),
            armed: Armed::No,
            was_used: false,
            looks_in_vain: 0,
            early: None,
            shown: None,
            is_in_batch: false,
        };
        Self {
            poll_cq: context.ops().poll_cq,
            tallies: context.device.tallies,
            current_opcode: AtomicU32::new(0),
            extended: ibv_cq_ex::default(),
            displaced_steps: Default::default(),
            number: number as u32,
            capacity: cq.cqe.cast_unsigned().into(),
            // SAFETY: a channel outlives its CQs.
            channel: unsafe { cq.channel.as_ref() }.map(|channel| channel.fd),
            is_plain: true,
            watch: Lock::new(watch),
            audit: Lock::new(
                process.settings().strict.then(|| Audit::new(number as u32, requested)),
            ),
            turn: AtomicBool::new(false),
            handle: Handle::new(cq),
            context,
        }
    }

    pub fn is(&self, other: &Option<Arc<Self>>) -> bool {
        other.as_deref().is_some_and(|other| std::ptr::eq(other, self))
    }

    pub fn try_take_turn(&self) -> bool {
        !self.turn.swap(true, Ordering::Acquire)
    }

    pub fn take_turn(&self) {
        let mut backoff = Backoff::default();
        while !self.try_take_turn() {
            backoff.pause();
        }
    }

    pub fn end_turn(&self) {
        self.turn.store(false, Ordering::Release);
    }

    pub fn audit(&self, action: impl FnOnce(&mut Audit)) {
        self.audit.lock().as_mut().map(action);
    }
}
