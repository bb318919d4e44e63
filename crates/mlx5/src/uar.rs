//! A user access region (UAR): the page of registers in which a program rings its doorbells.
//!
//! Here it is plain memory, and a later store replaces an earlier one. So a register only tells that
//! one of the page's queues has news, and their doorbell records tell which.

use std::sync::atomic::{AtomicU64, Ordering};

use softverbs_device::Error;
use softverbs_os::mapping::Mapping;
use softverbs_prm::doorbell::{CQ_REGISTER, SEND_REGISTERS, UAR_LEN};

pub struct Uar {
    number: u32,
    page: Mapping,
}

impl Uar {
    pub(crate) fn new(number: u32) -> Result<Self, Error> {
        Ok(Self { number, page: Mapping::private(UAR_LEN)? })
    }

    pub fn number(&self) -> u32 {
        self.number
    }

    fn register(&self, offset: usize) -> &AtomicU64 {
        &self.page.slice(offset, 1).expect("the page has its registers")[0]
    }

    pub fn address(&self) -> usize {
        self.register(0).as_ptr().expose_provenance()
    }

    /// The address of its first BlueFlame register.
    pub fn send_register(&self) -> usize {
        self.address() + SEND_REGISTERS[0]
    }

    /// No doorbell is zero, since each has the number of a QP or a CQ.
    fn take(&self, offset: usize) -> bool {
        let register = self.register(offset);
        // Acquire: pairs with the program's barrier between a doorbell record and the register.
        register.load(Ordering::Relaxed) != 0 && register.swap(0, Ordering::Acquire) != 0
    }

    pub(crate) fn take_send_doorbell(&self) -> bool {
        SEND_REGISTERS.iter().fold(false, |any, &offset| self.take(offset) | any)
    }

    pub(crate) fn take_cq_doorbell(&self) -> bool {
        self.take(CQ_REGISTER)
    }
}
