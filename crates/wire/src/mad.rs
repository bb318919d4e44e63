//! Management datagrams (IBA 13.4).

use softverbs_proto::ids::Qpn;

use crate::layout::layouts;

pub const MAD_LEN: usize = 256;
pub const HEADER_LEN: usize = 24;
/// The general services QP, which takes the connection manager's messages.
pub const QP1: Qpn = Qpn::new(1);
/// The Q_Key of QP1.
pub const GSI_QKEY: u32 = 0x8001_0000;

pub type Mad = [u8; MAD_LEN];

layouts! {
    pub struct Header {
        base_version: u8 = (0, 0, 8),
        class: u8 = (1, 0, 8),
        class_version: u8 = (2, 0, 8),
        method: u8 = (3, 0, 8),
        status: u16 = (4, 0, 16),
        class_specific: u16 = (6, 0, 16),
        transaction: u64 = (8, 0, 64),
        attribute: u16 = (16, 0, 16),
        modifier: u32 = (20, 0, 32),
    }
}
