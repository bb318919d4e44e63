//! Explains why a raw packet QP's frame reaches nobody.

use softverbs_proto::ethernet::frame::{Fields, HEADER_LEN};
use softverbs_proto::ethernet::steering::FlowTable;
use softverbs_proto::ids::Qpn;

use super::explainer::Explainer;
use crate::journal::Counter;
use crate::log::Finding;

/// Among the codes of refusals, which floods are counted by, these two are free.
const TOO_LONG: u8 = 0xfe;
const NOT_TAKEN: u8 = 0xff;

pub fn too_short(len: usize) -> String {
    format!(
        "it has {len} bytes, but a raw packet QP sends whole frames; begin with the {HEADER_LEN} \
         bytes of an Ethernet header"
    )
}

pub struct SentFrame<'a> {
    pub explainer: &'a Explainer,
    pub qpn: Qpn,
    pub wr_id: u64,
}

impl SentFrame<'_> {
    #[cold]
    pub fn too_long(&self, len: usize, most: usize) {
        self.dropped(TOO_LONG, || {
            (format!("of {len} bytes"), format!("the port's MTU allows {most} bytes; send less"))
        });
    }

    #[cold]
    pub fn not_taken(&self, fields: &Fields, table: &FlowTable) {
        self.dropped(NOT_TAKEN, || {
            let why = match table.flows().iter().find(|flow| flow.rule.matches(fields)) {
                Some(own) => format!(
                    "only a flow of the sender's own context matches it, on QP {}, and a context \
                     does not receive its own frames; open the device again for the receiver",
                    own.qpn
                ),
                None if table.flows().is_empty() => format!(
                    "no QP on fabric {} has a flow; have the receiver call ibv_create_flow before \
                     the peer sends",
                    self.explainer.log.settings.fabric
                ),
                None => "no flow on the fabric matches it; check each spec's val and mask, which \
                         are in network byte order"
                    .into(),
            };
            (format!("with {fields}"), why)
        });
    }

    /// `describe` gives the words for the frame, and the cause.
    fn dropped(&self, code: u8, describe: impl FnOnce() -> (String, String)) {
        Counter::DroppedMessages.add_to(&self.explainer.log.segment);
        if self.explainer.is_worth_a_look(code) {
            let ((frame, why), Self { qpn, wr_id, .. }) = (describe(), self);
            let what = format!("a frame {frame} (wr_id {wr_id}) from QP {qpn} was dropped");
            Finding { topic: "drop", what, why }.tell(&self.explainer.log);
        }
    }
}
