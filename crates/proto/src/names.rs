//! Values as C programs spell them, for messages.

use std::fmt::{self, Display, Formatter};

use bitflags::Flags;

use crate::event::EventKind;
use crate::qp::{AttrMask, QpState, Transport};
use crate::region::Access;
use crate::work::{Opcode, Status};

/// Displays each value as its prefix and the word at its number. A `-` fills a gap.
macro_rules! named {
    ($($type:ty: $prefix:literal $words:literal;)+) => {$(
        impl Display for $type {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                f.write_str($prefix)?;
                f.write_str($words.split(' ').nth(*self as usize).unwrap_or("-"))
            }
        }
    )+};
}

named! {
    QpState: "" "RESET INIT RTR RTS SQD SQE ERR";
    Transport: "" "- - RC UC UD - - - RAW_PACKET XRC_SEND XRC_RECV DCI DCT SRD";
    Opcode: "IBV_WR_" "RDMA_WRITE RDMA_WRITE_WITH_IMM SEND SEND_WITH_IMM RDMA_READ \
        ATOMIC_CMP_AND_SWP ATOMIC_FETCH_AND_ADD LOCAL_INV BIND_MW SEND_WITH_INV - - - - FLUSH \
        ATOMIC_WRITE";
    Status: "IBV_WC_" "SUCCESS LOC_LEN_ERR LOC_QP_OP_ERR LOC_EEC_OP_ERR LOC_PROT_ERR WR_FLUSH_ERR \
        MW_BIND_ERR BAD_RESP_ERR LOC_ACCESS_ERR REM_INV_REQ_ERR REM_ACCESS_ERR REM_OP_ERR \
        RETRY_EXC_ERR RNR_RETRY_EXC_ERR LOC_RDD_VIOL_ERR REM_INV_RD_REQ_ERR REM_ABORT_ERR \
        INV_EECN_ERR INV_EEC_STATE_ERR FATAL_ERR RESP_TIMEOUT_ERR GENERAL_ERR TM_ERR \
        TM_RNDV_INCOMPLETE";
    EventKind: "IBV_EVENT_" "CQ_ERR QP_FATAL QP_REQ_ERR QP_ACCESS_ERR COMM_EST SQ_DRAINED PATH_MIG \
        PATH_MIG_ERR DEVICE_FATAL PORT_ACTIVE PORT_ERR LID_CHANGE PKEY_CHANGE SM_CHANGE SRQ_ERR \
        SRQ_LIMIT_REACHED QP_LAST_WQE_REACHED CLIENT_REREGISTER GID_CHANGE WQ_FATAL";
}

/// As a C expression. Bits without a name come last, as a number.
fn write_flags(f: &mut Formatter<'_>, prefix: &str, flags: impl Flags<Bits = u32>) -> fmt::Result {
    let (mut rest, mut separator) = (flags.bits(), "");
    for (name, flag) in flags.iter_names().filter(|(_, flag)| flag.bits().is_power_of_two()) {
        write!(f, "{separator}{prefix}{name}")?;
        (rest, separator) = (rest & !flag.bits(), " | ");
    }
    match (rest, separator) {
        (0, "") => f.write_str("0"),
        (0, _) => Ok(()),
        _ => write!(f, "{separator}{rest:#x}"),
    }
}

impl Display for AttrMask {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_flags(f, "IBV_QP_", *self)
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_flags(f, "IBV_ACCESS_", *self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_has_a_name() {
        for number in 0..=u8::MAX.into() {
            let names = [
                QpState::from_raw(number).map(|it| it.to_string()),
                Transport::from_raw(number).map(|it| it.to_string()),
                Opcode::from_raw(number).map(|it| it.to_string()),
                Status::from_raw(number).map(|it| it.to_string()),
                EventKind::from_raw(number).map(|it| it.to_string()),
            ];
            assert!(!names.iter().flatten().any(|name| name.ends_with('-')), "{names:?}");
        }
        assert_eq!(Status::RnrRetryExceeded.to_string(), "IBV_WC_RNR_RETRY_EXC_ERR");
        assert_eq!(EventKind::LastWqeReached.to_string(), "IBV_EVENT_QP_LAST_WQE_REACHED");
    }

    #[test]
    fn flags_read_as_in_c() {
        let mask = AttrMask::AV | AttrMask::RQ_PSN | AttrMask::from_bits_retain(1 << 30);
        assert_eq!(mask.to_string(), "IBV_QP_AV | IBV_QP_RQ_PSN | 0x40000000");
        assert_eq!(Access::empty().to_string(), "0");
    }
}
