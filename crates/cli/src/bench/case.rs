//! One measurement: an operation and a message size.

use softverbs_proto::work::Opcode;

#[derive(Clone, Copy)]
pub(super) struct Case {
    pub name: &'static str,
    pub opcode: Opcode,
    pub size: u32,
}
