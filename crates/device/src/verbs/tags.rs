//! Tag-matching SRQs, and the operations on their lists.

use std::sync::Arc;

use softverbs_observe::Error;
use softverbs_proto::limits::{MAX_SGE, MAX_TAGS};
use softverbs_proto::profile::Features;
use softverbs_proto::qp::within;
use softverbs_proto::tags::TagInfo;
use softverbs_proto::work::{Completion, CompletionFlags, CompletionOpcode, Sge, Status};
use softverbs_shm::chunks::Extent;

use super::cq::Cq;
use super::pd::Pd;
use crate::process::cq::Credit;
use crate::process::tags::{Tagged, Tags};
use crate::runtime;

#[derive(Clone, Copy)]
pub enum TagOperation<'a> {
    /// A message matches if its tag, masked, is `tag`.
    Add {
        recv_wr_id: u64,
        sges: &'a [Sge],
        tag: u64,
        mask: u64,
    },
    Delete {
        handle: u32,
    },
    Synchronise,
}

#[derive(Clone, Copy)]
pub struct TagRequest<'a> {
    pub wr_id: u64,
    pub operation: TagOperation<'a>,
    pub signalled: bool,
    /// How many unexpected messages the program has dealt with in all.
    pub unexpected: Option<u32>,
}

/// What an SRQ has more when it matches tags.
pub(super) struct Matcher {
    pub tags: Arc<Tags>,
    /// Takes the completions of all its receives, whichever QP they come through.
    pub cq: Cq,
    max_tags: u32,
    pd: Pd,
    queue: Extent,
}

impl Matcher {
    /// For the new SRQ whose ordinary receives are at `queue`.
    pub fn new(
        pd: &Pd,
        queue: Extent,
        cq: &Cq,
        max_tags: u32,
        max_ops: u32,
    ) -> Result<Self, Error> {
        pd.context().require(Features::TAG_MATCHING)?;
        within("max_num_tags", max_tags.into(), pd.profile().limits.max_num_tags)?;
        within("max_ops", max_ops.into(), MAX_TAGS)?;
        if !Arc::ptr_eq(cq.context(), pd.context()) {
            return Err(Error::Invalid("the PD and the CQ belong to different contexts"));
        }
        let tags = pd.process()?.tag_lists.add(queue, pd.id());
        Ok(Self { tags, cq: cq.clone(), max_tags, pd: pd.clone(), queue })
    }

    /// Returns the handle of a buffer that is added.
    pub fn post(&self, request: &TagRequest<'_>) -> Result<Option<u32>, Error> {
        let runtime = self.pd.runtime()?;
        // What has been sent has arrived on hardware, and so is not for a buffer that comes now.
        runtime::catch_up(runtime);
        let list = &mut self.tags.matching.lock().list;
        let (mut handle, mut status) = (None, Status::Success);
        let opcode = match request.operation {
            TagOperation::Add { recv_wr_id, sges, tag, mask } => {
                within("num_sge", sges.len() as u64, MAX_SGE)?;
                if list.len() >= self.max_tags as usize {
                    return Err(Error::Exhausted("tagged buffers in this SRQ", self.max_tags));
                }
                handle = Some(list.add(tag, mask, Tagged { wr_id: recv_wr_id, sges: sges.into() }));
                CompletionOpcode::TagAdd
            }
            TagOperation::Delete { handle } => {
                status = list.delete(handle).map_or(Status::TagMatchingError, |_| status);
                CompletionOpcode::TagDelete
            }
            TagOperation::Synchronise => CompletionOpcode::TagSync,
        };
        request.unexpected.into_iter().for_each(|handled| list.report(handled));
        if request.signalled || status != Status::Success {
            let mut flags = CompletionFlags::empty();
            flags.set(CompletionFlags::TM_SYNC_REQ, list.lag() != 0);
            let wr_id = request.wr_id;
            let completion = Completion { wr_id, status, opcode, flags, ..Completion::default() };
            runtime.process().complete(
                self.cq.index(),
                &completion,
                false,
                Credit::Tag(TagInfo::default()),
            );
        }
        Ok(handle)
    }
}

impl Drop for Matcher {
    fn drop(&mut self) {
        if let Ok(process) = self.pd.process() {
            process.tag_lists.remove(self.queue);
        }
    }
}
