//! The queue pair state machine: what each transition needs and allows (IBA 11.2.4.2).

mod connectionless;

use crate::adapter::Adapter;
use crate::address::Mtu;
use crate::pacing::paced_transports;
use crate::qp::{AttrMask as M, OverLimit, QpAttr, QpState, Transport, within};
use crate::region::Access;
use crate::retry::ENDLESS_RNR_RETRY;
use crate::route::{self, AddressError, Route, check_port};

/// Why a modification is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ModifyError {
    #[error("a QP cannot move from {from} to {to}")]
    Illegal { from: QpState, to: QpState },
    #[error("the move from {from} to {to} lacks {mask}")]
    Missing { from: QpState, to: QpState, mask: M },
    #[error("the move from {from} to {to} does not take {mask}")]
    Unexpected { from: QpState, to: QpState, mask: M },
    #[error("cur_qp_state is {given}, but the QP is in {actual}")]
    WrongCurrentState { given: QpState, actual: QpState },
    #[error("path_mtu is {asked} bytes, but packets on the wire take {active}; use active_mtu")]
    MtuTooLarge { asked: u32, active: u32 },
    #[error("path_mtu is {0} bytes, which only Omni-Path has; use active_mtu")]
    OmniPathMtu(u32),
    #[error("qp_access_flags has {0:#x}, which is no access flag of a QP; clear that")]
    UnknownAccess(u32),
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error(transparent)]
    OverLimit(#[from] OverLimit),
}

/// Programs pass the flags of their regions, so Linux takes those too, apart from these two.
const QP_ACCESS: Access = Access::all().difference(Access::ZERO_BASED.union(Access::HUGETLB));
const RESPONDER: M = M::MAX_DEST_RD_ATOMIC.union(M::MIN_RNR_TIMER);
const REQUESTER: M = M::RETRY_CNT.union(M::RNR_RETRY).union(M::MAX_QP_RD_ATOMIC);

/// The attributes of the half that an XRC QP lacks. Linux ignores them, so code for RC works.
fn idle(transport: Transport) -> M {
    match transport {
        Transport::XrcSend => RESPONDER,
        Transport::XrcRecv => REQUESTER,
        _ => M::empty(),
    }
}

/// The attributes that a transition requires, and those it also accepts.
fn masks(transport: Transport, from: QpState, to: QpState) -> Option<(M, M)> {
    use QpState::{Error, Init, Reset, Rtr, Rts, Sqd, Sqe};
    let none = M::empty();
    match transport {
        Transport::Dci => return connectionless::initiator_masks(from, to),
        Transport::Dct => return connectionless::target_masks(from, to),
        Transport::Srd if (from, to) == (Rtr, Rts) => {
            return Some((M::SQ_PSN, M::CUR_STATE | M::QKEY | M::RNR_RETRY));
        }
        // It takes the same steps as UD, with no attribute but its port.
        Transport::RawPacket => {
            let port = if (from, to) == (Reset, Init) { M::PORT } else { none };
            let (_, optional) = masks(Transport::Ud, from, to)?;
            return Some((port, optional & M::EN_SQD_ASYNC_NOTIFY));
        }
        _ => {}
    }
    // RC takes everything that UC takes, and more.
    let by_transport = |ud: M, uc: M, rc_too: M| match transport {
        Transport::Ud | Transport::Srd => ud,
        Transport::Uc => uc,
        _ => (uc | rc_too) - idle(transport),
    };
    let admission = by_transport(M::QKEY, M::ACCESS_FLAGS, none);
    let initial = admission | M::PKEY_INDEX | M::PORT;
    let migration = M::ALT_PATH | M::PATH_MIG_STATE;
    let running = M::CUR_STATE | admission | by_transport(none, migration, M::MIN_RNR_TIMER);
    let requester = REQUESTER | M::TIMEOUT;
    Some(match (from, to) {
        (Reset, Error) => return None,
        (_, Reset | Error) => (none, none),
        (Reset, Init) => (initial, none),
        (Init, Init) => (none, initial),
        (Init, Rtr) => (
            by_transport(none, M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN, RESPONDER),
            admission | M::PKEY_INDEX | by_transport(none, M::ALT_PATH, none),
        ),
        (Rtr, Rts) => (M::SQ_PSN | by_transport(none, none, requester), running),
        (Rts | Sqd, Rts) => (none, running),
        (Rts, Sqd) => (none, M::EN_SQD_ASYNC_NOTIFY),
        (Sqd, Sqd) => {
            let path = by_transport(none, M::AV | migration, M::PORT | requester | RESPONDER);
            (none, admission | M::PKEY_INDEX | path)
        }
        (Sqe, Rts) => (none, M::CUR_STATE | admission),
        _ => return None,
    })
}

/// The step up that `mask` has attributes of, for one that forgets to name a state.
fn intended_step(transport: Transport, from: QpState, mask: M) -> Option<QpState> {
    let to = QpState::from_raw(from as u32 + 1).filter(|_| (from as u32) < QpState::Rts as u32)?;
    masks(transport, from, to).is_some_and(|(required, _)| mask.intersects(required)).then_some(to)
}

/// The attributes of a QP that has `old` after the part of `new` that `mask` names is applied.
pub fn modify(
    adapter: Adapter,
    transport: Transport,
    old: &QpAttr,
    new: &QpAttr,
    mask: M,
) -> Result<QpAttr, ModifyError> {
    let (from, mask) = (old.state, mask - idle(transport));
    let step = mask.contains(M::STATE).then_some(new.state);
    let step = step.or_else(|| intended_step(transport, from, mask));
    let to = step.unwrap_or(from);
    if mask.contains(M::CUR_STATE) && new.cur_state != from {
        return Err(ModifyError::WrongCurrentState { given: new.cur_state, actual: from });
    }
    let (required, optional) =
        masks(transport, from, to).ok_or(ModifyError::Illegal { from, to })?;
    let required = required | step.map_or(M::empty(), |_| M::STATE);
    if !mask.contains(required) {
        return Err(ModifyError::Missing { from, to, mask: required - mask });
    }
    let is_paced = to == QpState::Rts && paced_transports(adapter).contains(&transport);
    let unexpected = mask - required - optional - if is_paced { M::RATE_LIMIT } else { M::empty() };
    if !unexpected.is_empty() {
        return Err(ModifyError::Unexpected { from, to, mask: unexpected });
    }
    if to == QpState::Reset {
        return Ok(QpAttr::default());
    }

    let mut next = QpAttr { state: to, cur_state: to, en_sqd_async_notify: false, ..*old };
    if (transport, from) == (Transport::Srd, QpState::Reset) {
        (next.path_mtu, next.rnr_retry) = (Mtu::MAX, ENDLESS_RNR_RETRY);
    }
    macro_rules! take {
        ($($flag:ident => $field:ident $(& $width:literal)?,)+) => {$(
            if mask.contains(M::$flag) {
                next.$field = new.$field $(& $width)?;
            }
        )+};
    }
    // Adapters cut the narrow fields to their width, and programs have come to rely on it.
    take! {
        EN_SQD_ASYNC_NOTIFY => en_sqd_async_notify,
        ACCESS_FLAGS => access,
        PKEY_INDEX => pkey_index,
        PORT => port_num,
        QKEY => qkey,
        AV => address,
        PATH_MTU => path_mtu,
        TIMEOUT => timeout,
        RETRY_CNT => retry_cnt & 7,
        RNR_RETRY => rnr_retry & 7,
        RQ_PSN => rq_psn,
        MAX_QP_RD_ATOMIC => max_rd_atomic,
        ALT_PATH => alternate,
        MIN_RNR_TIMER => min_rnr_timer & 31,
        SQ_PSN => sq_psn,
        MAX_DEST_RD_ATOMIC => max_dest_rd_atomic,
        PATH_MIG_STATE => path_mig_state,
        DEST_QPN => dest_qpn,
        RATE_LIMIT => rate_limit,
    }
    check_values(adapter, transport, &next, mask)?;
    Ok(QpAttr { path_mtu: next.path_mtu.min(adapter.profile.port.architecture.path_mtu()), ..next })
}

fn check_values(
    adapter: Adapter,
    transport: Transport,
    attr: &QpAttr,
    mask: M,
) -> Result<(), ModifyError> {
    check_port(adapter, attr.port_num)?;
    let route = match mask.contains(M::AV).then(|| route::route(adapter, &attr.address)) {
        // Such a QP's address has no destination.
        Some(Err(AddressError::MixedFamilies(..) | AddressError::OtherFamily(_)))
            if transport.is_connectionless() =>
        {
            None
        }
        route => route.transpose()?,
    };
    if attr.path_mtu > adapter.profile.port.architecture.link_mtu() {
        return Err(ModifyError::OmniPathMtu(attr.path_mtu.bytes()));
    }
    if route == Some(Route::Wire) && attr.path_mtu > adapter.mtu() {
        let (asked, active) = (attr.path_mtu.bytes(), adapter.mtu().bytes());
        return Err(ModifyError::MtuTooLarge { asked, active });
    }
    if mask.contains(M::ALT_PATH) {
        // The other port of a device is what an alternate path is for.
        match route::route(adapter, &attr.alternate.address) {
            Ok(_) | Err(AddressError::OtherPort(..)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let unknown = attr.access.bits() & !QP_ACCESS.bits();
    if unknown != 0 {
        return Err(ModifyError::UnknownAccess(unknown));
    }
    let last_pkey = u32::from(adapter.port.pkey_table_len) - 1;
    within("pkey_index", attr.pkey_index.into(), last_pkey)?;
    within("alt_pkey_index", attr.alternate.pkey_index.into(), last_pkey)?;
    within("timeout", attr.timeout.into(), 31)?;
    let limits = &adapter.profile.limits;
    within("max_rd_atomic", attr.max_rd_atomic.into(), limits.max_qp_init_rd_atom)?;
    within("max_dest_rd_atomic", attr.max_dest_rd_atomic.into(), limits.max_qp_rd_atom)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::{AddressVector, LinkLayer};
    use crate::limits::PORT;
    use QpState::{Init, Reset, Rtr, Rts};

    const ADAPTER: Adapter = Adapter::new(0, LinkLayer::InfiniBand);

    fn attr(state: QpState) -> QpAttr {
        let address = AddressVector { port_num: PORT, ..Default::default() };
        QpAttr { state, port_num: PORT, address, ..Default::default() }
    }

    #[test]
    fn a_refusal_names_the_attributes() {
        let mask = M::STATE | M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN;
        let to_rtr = |transport| modify(ADAPTER, transport, &attr(Init), &attr(Rtr), mask);
        let missing = M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER;
        assert_eq!(to_rtr(Transport::Uc).map(|attr| attr.state), Ok(Rtr));
        assert_eq!(
            to_rtr(Transport::Rc),
            Err(ModifyError::Missing { from: Init, to: Rtr, mask: missing })
        );
        assert_eq!(
            to_rtr(Transport::Ud),
            Err(ModifyError::Unexpected { from: Init, to: Rtr, mask: mask - M::STATE })
        );
    }

    #[test]
    fn states_cannot_be_skipped() {
        let skipped = modify(ADAPTER, Transport::Ud, &attr(Init), &attr(Rts), M::STATE | M::SQ_PSN);
        assert_eq!(skipped, Err(ModifyError::Illegal { from: Init, to: Rts }));
    }

    #[test]
    fn only_named_attributes_change_and_reset_clears_all() {
        let old = QpAttr { qkey: 1, timeout: 14, ..attr(Rts) };
        let new = QpAttr { qkey: 2, timeout: 99, ..attr(Reset) };
        let next = modify(ADAPTER, Transport::Ud, &old, &new, M::QKEY).unwrap();
        assert_eq!((next.state, next.qkey, next.timeout), (Rts, 2, 14));
        assert_eq!(modify(ADAPTER, Transport::Ud, &old, &new, M::STATE), Ok(QpAttr::default()));
    }
}
