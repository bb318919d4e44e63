//! The attributes of congestion control, which no node here has.
//!
//! CongestionInfo says so, and the logs are empty. The fabric manager writes the settings even when it
//! wants none, so a Set is taken, and its response shows that they are still off.

use super::attribute::Attribute;
use super::attribute::id::*;
use crate::mad::Status;
use crate::state::Node;

pub(super) fn exchange(
    node: Node<'_>,
    id: u16,
    attribute: &mut Attribute<'_>,
) -> Result<(), Status> {
    const SWITCH_LOG: u8 = 1;
    const HFI_LOG: u8 = 2;
    let (is_switch, is_get) = (node.is_switch(), attribute.new.is_none());
    let (len, log_type) = match id {
        CONGESTION_INFO if is_get => (4, None),
        SWITCH_CONGESTION_LOG if is_switch && is_get => (1576, Some(SWITCH_LOG)),
        SWITCH_CONGESTION_SETTING if is_switch => (76, None),
        SWITCH_PORT_CONGESTION_SETTING if is_switch => (4 * attribute.count(), None),
        HFI_CONGESTION_LOG if is_get => (1548, Some(HFI_LOG)),
        HFI_CONGESTION_SETTING => (198, None),
        HFI_CONGESTION_TABLE if is_get => (2 + 128 * attribute.count(), None),
        _ => return Err(Status::UNSUPPORTED),
    };
    let (data, _) = attribute.single(len)?;
    if let Some(log_type) = log_type {
        data[0] = log_type;
    }
    Ok(())
}
