//! The state machines of DC's two ends, as Linux's mlx5 driver has them.

use crate::qp::{AttrMask as M, QpState};

/// The attributes that a transition of an initiator requires, and those it also accepts.
pub fn initiator_masks(from: QpState, to: QpState) -> Option<(M, M)> {
    use QpState::{Error, Init, Reset, Rtr, Rts};
    let (none, initial) = (M::empty(), M::PKEY_INDEX | M::PORT);
    let requester = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC | M::SQ_PSN;
    Some(match (from, to) {
        (Reset, Error) => return None,
        (_, Reset | Error) => (none, none),
        (Reset, Init) => (initial, none),
        (Init, Init) => (none, initial),
        (Init, Rtr) => (M::PATH_MTU, M::PKEY_INDEX | M::AV),
        (Rtr, Rts) => (requester, M::MIN_RNR_TIMER),
        (Rts, Rts) => (none, M::MIN_RNR_TIMER),
        _ => return None,
    })
}

/// The same for a target, which is set up once and then only destroyed.
pub fn target_masks(from: QpState, to: QpState) -> Option<(M, M)> {
    let required = match (from, to) {
        (QpState::Reset, QpState::Init) => M::ACCESS_FLAGS | M::PKEY_INDEX | M::PORT,
        (QpState::Init, QpState::Rtr) => M::MIN_RNR_TIMER | M::AV | M::PATH_MTU,
        _ => return None,
    };
    Some((required, M::empty()))
}
