//! The requests that a QP makes by itself for a tag-matching SRQ: a read of the data, then a FIN.

use softverbs_proto::tags::TagInfo;
use softverbs_proto::work::{
    Completion, CompletionFlags, CompletionOpcode, Opcode, SendFlags, Sge, Status, window,
};

use super::Core;
use crate::node::Node;
use crate::node::completions::Credit;
use crate::{Payload, SendRequest};

impl Core {
    /// Queues what executors have left for this QP, and says whether there was any.
    pub(super) fn queue_rendezvous(&mut self) -> bool {
        let qpn = self.setup.identity.qpn;
        let tags = self.setup.tags.as_ref();
        let Some(matches) = tags.and_then(|it| it.matching.lock().rendezvous.remove(&qpn)) else {
            return false;
        };
        for (buffer, request) in matches {
            let sges: Vec<Sge> = window(buffer.sges.iter().copied(), 0, request.len).collect();
            let read = SendRequest {
                wr_id: buffer.wr_id,
                remote_addr: request.va,
                rkey: request.rkey,
                ..SendRequest::new(Opcode::Read, Payload::Registered(&sges))
            };
            self.enqueue_own(&read, request.len);
            let pieces = [&request.fin[..]];
            let fin = SendRequest::new(Opcode::Send, Payload::Inline(&pieces));
            self.enqueue_own(
                &SendRequest { flags: SendFlags::FENCE, ..fin },
                request.fin.len() as u32,
            );
        }
        true
    }

    /// The second completion of a tagged buffer, whose match has had the first.
    #[cold]
    pub(super) fn complete_tagged(&self, node: &Node, wr_id: u64, status: Status, byte_len: u32) {
        let mut flags = CompletionFlags::empty();
        flags.set(CompletionFlags::TM_DATA_VALID, status == Status::Success);
        let (opcode, qp) = (CompletionOpcode::TaggedReceive, &self.setup.identity);
        let completion = Completion {
            wr_id,
            status,
            opcode,
            flags,
            byte_len,
            qpn: qp.qpn,
            ..Default::default()
        };
        node.complete(qp.receive_cq, &completion, false, Credit::Tag(TagInfo::default()));
    }

    /// Ends the tagged message that was arriving. No executor is in the QP.
    pub(super) fn flush_tagged(&self, node: &Node) {
        let tags = self.setup.tags.as_ref();
        if let Some(buffer) = tags.and_then(|tags| tags.interrupt(self.setup.identity.qpn)) {
            self.complete_tagged(node, buffer.wr_id, Status::Flushed, 0);
        }
    }
}
