//! One request, from its post until its completion is polled, and the findings that name it.

use std::fmt;
use std::ops::Range;

use softverbs_os::call_site::CallSite;
use softverbs_os::checkers::Mark;
use softverbs_os::pinned::freed;
use softverbs_proto::ids::{Key, Qpn};
use softverbs_proto::work::Opcode;

use super::buffers::Buffer;
use super::overlaps::Space;
use super::report::report_at;
use crate::log::Log;

pub struct Outstanding {
    /// `None` for a receive.
    pub opcode: Option<Opcode>,
    /// `None` for a receive of an SRQ.
    pub qpn: Option<Qpn>,
    pub wr_id: u64,
    pub buffers: Box<[Buffer]>,
    /// Present under `--strict`.
    pub site: Option<CallSite>,
}

/// What would order two requests.
#[derive(Clone, Copy)]
pub enum Cure {
    Fence,
    /// The later one is inline, so its data was copied during the post.
    CompletionBeforePost,
    OneQp,
    /// Their QP keeps no order.
    Completion,
}

impl fmt::Display for Outstanding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.opcode {
            Some(opcode) => write!(f, "{opcode} (wr_id {})", self.wr_id)?,
            None => write!(f, "a receive (wr_id {})", self.wr_id)?,
        }
        match self.qpn {
            Some(qpn) => write!(f, " on QP {qpn}"),
            None => write!(f, " on an SRQ"),
        }
    }
}

impl Outstanding {
    pub fn place(&self) -> Option<String> {
        Some(format!("posted in {}", self.site.as_ref()?.describe()?))
    }

    pub fn marks(&self) -> Vec<Mark> {
        self.buffers.iter().filter_map(|buffer| Mark::new(buffer.bytes.clone())).collect()
    }

    pub fn uses_key(&self, key: Key) -> bool {
        self.buffers.iter().any(|buffer| buffer.key == key)
    }

    pub fn uses_bytes(&self, bytes: &Range<u64>) -> bool {
        self.buffers.iter().any(|buffer| buffer.overlaps(bytes))
    }

    pub fn has_free_buffer(&self) -> bool {
        self.buffers.iter().any(|buffer| freed::is_free(&buffer.bytes))
    }

    pub fn report_free_buffer(&self, log: &Log) {
        let why = "its buffer has been passed to free, and is not allocated again; keep a buffer until \
                   its request's completion is polled";
        report_at(log, self.to_string(), why.into(), || self.place());
    }

    pub fn report_deregistered(&self, log: &Log, key: Key) {
        let why = format!(
            "its region, with key {:#x}, was deregistered before its completion was polled, and an \
             adapter may use that until then; poll the completion or destroy the QP first",
            key.0
        );
        report_at(log, self.to_string(), why, || self.place());
    }

    pub fn report_changed(&self, log: &Log) {
        let why = format!(
            "its send buffer at {:#x} was changed before its completion was polled, and an \
             adapter may read it until then; wait for the completion, or send it inline",
            self.buffers.first().map_or(0, |buffer| buffer.bytes.start)
        );
        let on_qp = self.qpn.map(|qpn| format!(" on QP {qpn}")).unwrap_or_default();
        report_at(log, format!("a request (wr_id {}){on_qp}", self.wr_id), why, || self.place());
    }

    /// It uses the bytes at `address` that `earlier` does, and nothing orders the two.
    pub fn report_race(
        &self,
        log: &Log,
        earlier: &Self,
        (space, address): (Space, u64),
        cure: Cure,
    ) {
        let side = if space == Space::Local { "local" } else { "remote" };
        let cure = match cure {
            Cure::Fence => {
                "an adapter may start it before that has ended; set IBV_SEND_FENCE on it, or poll \
                 that completion first"
            }
            Cure::CompletionBeforePost => {
                "its inline data is copied at once; poll that completion first"
            }
            Cure::Completion => "SRD keeps no order; poll that completion first",
            Cure::OneQp => {
                "nothing orders the requests of different QPs; poll that completion first, or use one QP"
            }
        };
        let why = format!(
            "it uses the same {side} bytes, at {address:#x}, as the outstanding {earlier}, one of them \
             writing, and {cure}"
        );
        let both = || Some(format!("{}; the earlier one {}", self.place()?, earlier.place()?));
        report_at(log, self.to_string(), why, || both().or_else(|| self.place()));
    }
}
