//! Writes a CQ's completions into a ring of CQEs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use softverbs_device::{self as device, DirectAccess, Origin};
use softverbs_os::sync::Lock;
use softverbs_prm::cqe::{self, Cqe};
use softverbs_prm::doorbell::{ARM_SERVED, ARM_WORD, Arm, CONSUMER_INDEX, entries_between};
use softverbs_prm::wqe::code_of;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::Qpn;
use softverbs_proto::work::{Completion, CompletionOpcode, Opcode, Status};

use crate::memory::QueueMemory;
use crate::sources::Sources;

const LARGEST_ENTRY: usize = 2 * cqe::LEN;

/// Where a ring is, and its shape.
#[derive(Clone)]
pub struct CqBuffer {
    pub buffer: QueueMemory,
    pub record: QueueMemory,
    /// A power of two.
    pub entries: u32,
    pub entry_len: usize,
}

pub struct CqRing {
    pub memory: CqBuffer,
    pub adapter: Adapter,
    pub access: DirectAccess,
    pub sources: Arc<Lock<Sources>>,
    /// Takes the completion events of a CQ that has no channel.
    pub on_event: Option<Box<dyn Fn() + Send + Sync>>,
    pub counts: Lock<Counts>,
}

#[derive(Default)]
pub struct Counts {
    produced: u32,
    /// The value of `produced` after the latest CQE that was solicited, or an error.
    solicited: u32,
    /// For each QP, its receives that were posted through the verbs.
    received: BTreeMap<Qpn, u16>,
}

impl CqRing {
    /// The program's request for an event, if it has made a new one.
    pub fn take_arm(&self) -> Option<Arm> {
        Arm::parse(&self.memory.record.change_record(|record| ARM_WORD.set(record, ARM_SERVED))?)
    }

    /// Whether the ring holds a CQE that the request is for.
    pub fn is_due(&self, arm: Arm) -> bool {
        let Counts { produced, solicited, .. } = *self.counts.lock();
        let waiting = entries_between(arm.consumer_index, produced);
        match arm.solicited_only {
            true => entries_between(solicited, produced) < waiting,
            false => waiting > 0,
        }
    }
}

/// For a request that was posted through the verbs.
fn send_opcode(opcode: CompletionOpcode) -> u8 {
    let opcodes =
        [Opcode::Send, Opcode::Write, Opcode::Read, Opcode::CompareSwap, Opcode::FetchAdd];
    opcodes.into_iter().find(|it| it.completion() == opcode).and_then(code_of).unwrap_or(0)
}

impl device::CqRing for CqRing {
    fn put(&self, completion: &Completion, is_solicited: bool, origin: Origin) {
        let (counts, sources) = (&mut *self.counts.lock(), self.sources.lock());
        let (qpn, own_counter) = (completion.qpn, completion.wr_id as u16);
        let reporting = sources.reporting.get(&qpn).copied().unwrap_or_default();
        let (mut data, entry_len) = ([0; cqe::room_for_data(LARGEST_ENTRY)], self.memory.entry_len);
        let mut cqe = Cqe {
            completion,
            link: self.adapter.link,
            is_receive: !matches!(origin, Origin::Send { .. }),
            is_solicited,
            wqe_counter: own_counter,
            send_opcode: 0,
            user_index: reporting.user_index,
            vendor_syndrome: self.adapter.profile.vendor_error(completion.status) as u8,
            data: &[],
        };
        match origin {
            Origin::Send { count } => {
                let buffer =
                    sources.sends.get(&qpn).filter(|it| it.is_used.load(Ordering::Relaxed));
                (cqe.wqe_counter, cqe.send_opcode) = match buffer {
                    Some(buffer) => (own_counter, buffer.opcode_at(own_counter)),
                    None => (count.wrapping_sub(1) as u16, send_opcode(completion.opcode)),
                };
            }
            Origin::Receive(queue) => {
                match sources.receives.get(&queue).filter(|it| it.is_used()) {
                    Some(ring) => {
                        let len = completion.byte_len as usize;
                        let fits = (1..=reporting.scatters.min(cqe::room_for_data(entry_len)))
                            .contains(&len)
                            && (completion.status, completion.opcode)
                                == (Status::Success, CompletionOpcode::Receive);
                        if fits
                            && ring
                                .read_message(&self.access, own_counter, &mut data[..len])
                                .is_some()
                        {
                            cqe.data = &data[..len];
                        }
                    }
                    None => {
                        let count = counts.received.entry(qpn).or_default();
                        cqe.wqe_counter = std::mem::replace(count, count.wrapping_add(1));
                    }
                }
            }
            Origin::Other => {}
        }
        let (entry, entries) = (&mut [0; LARGEST_ENTRY][..entry_len], self.memory.entries);
        cqe.encode(entry, counts.produced / entries);
        self.memory.buffer.write((counts.produced % entries) as usize * entry_len, entry);
        counts.produced = counts.produced.wrapping_add(1);
        if is_solicited || completion.status != Status::Success {
            counts.solicited = counts.produced;
        }
    }

    fn entries(&self) -> u32 {
        self.memory.entries
    }

    fn unconsumed(&self) -> u32 {
        let consumed = self.memory.record.record().map_or(0, |record| CONSUMER_INDEX.get(&record));
        entries_between(consumed, self.counts.lock().produced)
    }

    fn notify(&self) {
        self.on_event.iter().for_each(|notify| notify());
    }

    fn forget(&self, qpn: Qpn) {
        self.counts.lock().received.remove(&qpn);
    }
}
