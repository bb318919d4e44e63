//! A fabric's XRC target QPs. They belong to a domain, and so outlive the process that made them.
//!
//! An XRC request runs in the process that has its SRQ, under the lock of the record that stands
//! for that SRQ. A target's own record has no lock in use: its initiator sends to one process at a
//! time.

use std::mem::offset_of;

use softverbs_os::fabric::{BLOCK_BITS, FIRST_SHARED_BLOCK, SHARED_BLOCKS};
use softverbs_os::shareable;
use softverbs_os::sync::{AtomicU32, AtomicU64, Ordering};
use softverbs_proto::ids::Qpn;
use softverbs_proto::limits::PORT;
use softverbs_proto::qp::{QpAttr, QpState};
use softverbs_proto::region::Access;

use crate::packing::{pack, unpack};
use crate::qp::QpRecord;

pub const TARGETS: u32 = SHARED_BLOCKS << BLOCK_BITS;
const FIRST_QPN: u32 = FIRST_SHARED_BLOCK << BLOCK_BITS;
const SETTINGS: [u32; 4] = [24, 24, 8, 8];

shareable! {
    pub struct Targets {
        next: AtomicU32,
        settings: [AtomicU64; TARGETS as usize],
        records: [QpRecord; TARGETS as usize],
    }
}

#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub record: &'a QpRecord,
    /// What the responder has no use for.
    settings: &'a AtomicU64,
}

impl Targets {
    /// The bytes before the first record.
    pub const HEADER: usize = offset_of!(Self, records);

    /// Goes round all numbers, so that a stale one names nothing for a long time.
    pub fn next_number(&self) -> Qpn {
        Qpn::new(FIRST_QPN + self.next.fetch_add(1, Ordering::Relaxed) % TARGETS)
    }

    /// Where in the file the record for a number from [`Self::next_number`] is.
    pub fn offset_of(qpn: Qpn) -> usize {
        Self::HEADER + (qpn.get() - FIRST_QPN) as usize * size_of::<QpRecord>()
    }

    #[inline]
    pub fn get(&self, qpn: Qpn) -> Option<Target<'_>> {
        let index = qpn.get().checked_sub(FIRST_QPN)? as usize;
        Some(Target { record: self.records.get(index)?, settings: &self.settings[index] })
    }
}

impl Target<'_> {
    /// `watcher` is the handle that is to raise the QP's events.
    pub fn configure(&self, attr: &QpAttr, watcher: Qpn) {
        self.record.configure(attr);
        let (reads, timeout) = (attr.max_dest_rd_atomic.into(), attr.timeout.into());
        let settings = pack([watcher.get(), attr.access.bits(), reads, timeout], SETTINGS);
        self.settings.store(settings, Ordering::Relaxed);
    }

    pub fn watcher(&self) -> Qpn {
        Qpn::new(unpack(self.settings.load(Ordering::Relaxed), SETTINGS)[0])
    }

    /// Brings a handle's copy of the attributes up to date, all but the addresses.
    pub fn refresh(&self, attr: &mut QpAttr) {
        let qp = self.record.snapshot().filter(|qp| qp.progress.state != QpState::Reset);
        let Some(qp) = qp else { return *attr = QpAttr::default() };
        let [_, access, reads, timeout] = unpack(self.settings.load(Ordering::Relaxed), SETTINGS);
        *attr = QpAttr {
            state: qp.progress.state,
            cur_state: qp.progress.state,
            path_mtu: qp.responder.mtu,
            rq_psn: qp.progress.expected_psn,
            dest_qpn: qp.responder.peer,
            access: Access::from_bits_retain(access),
            max_dest_rd_atomic: reads as u8,
            min_rnr_timer: qp.rnr_timer,
            port_num: PORT,
            timeout: timeout as u8,
            ..*attr
        };
    }
}
