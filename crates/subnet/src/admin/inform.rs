//! InformInfo and InformInfoRecord (IBA 13.4.8.3 and 15.2.5.12): subscribing to notices.

use std::sync::atomic::Ordering;

use super::query::{Form, INVALID_GID, INVALID_REQUEST, NO_RESOURCES, Query};
use crate::bits::{Bits, bits, store_bytes};
use crate::mad::Status;
use crate::state::Port;
use crate::subscriptions::{
    IS_GENERIC, InformInfo, SUBSCRIBE, Slot, read, subscription_slots, vacate,
};

const FORM: Form =
    Form { len: 64, widths: &[128, 16, 48, 128, 16, 16, 16, 8, 8, 16, 16, 24, 3, 5, 8, 24] };
/// In a record, after the subscriber's GID: what tells its subscriptions apart.
const ENUMERATION: Bits = bits(16, 0, 16);
const INFORM_INFO: usize = 24;

const INFORM_INFO_LEN: usize = 36;
const QPN: Bits = bits(28, 0, 24);
/// The response time, and the reserved bits around it.
const RESPONSE_TIME: Bits = bits(31, 0, 16);

/// An InformInfo without the fields that may differ when a subscription is ended.
fn identity(mut info: InformInfo) -> InformInfo {
    [SUBSCRIBE, QPN, RESPONSE_TIME].iter().for_each(|field| field.set(&mut info, 0u8));
    info
}

/// Starts or ends a subscription. Asking twice for the same one is the same as once.
pub(super) fn subscribe(query: &mut Query<'_>, subscriber: Option<Port<'_>>) -> Result<(), Status> {
    let (subnet, subscriber) = (query.subnet, subscriber.ok_or(INVALID_GID)?);
    let mut info: InformInfo = [0; _];
    info[..INFORM_INFO_LEN].copy_from_slice(&query.template[..INFORM_INFO_LEN]);
    if SUBSCRIBE.get(&info) > 1 || IS_GENERIC.get(&info) > 1 {
        return Err(INVALID_REQUEST);
    }
    query.answer(&info);
    let slots = subscription_slots(subnet);
    let is_same = |slot: &&Slot| {
        read(subnet, slot).is_some_and(|it| it.0 == subscriber && identity(it.1) == identity(info))
    };
    let known = slots.iter().find(is_same);
    if SUBSCRIBE.get(&info) == 0 {
        return known.map(vacate).ok_or(INVALID_REQUEST);
    }
    let vacant = || slots.iter().find(|slot| read(subnet, slot).is_none());
    let [words @ .., owner] = known.or_else(vacant).ok_or(NO_RESOURCES)?;
    // Reports go to the QP that has asked, and every MAD here comes from QP1.
    QPN.set(&mut info, 1u8);
    store_bytes(words, &info, 0);
    subnet.reports().fetch_max(1, Ordering::Relaxed);
    owner.store(subscriber.id().map_or(0, |id| u64::from(id) + 1), Ordering::Release);
    Ok(())
}

pub(super) fn find_subscriptions(query: &mut Query<'_>) -> Result<(), Status> {
    let (subnet, pattern) = (query.subnet, query.pattern(&FORM));
    for (at, slot) in subscription_slots(subnet).iter().enumerate() {
        let Some((subscriber, info)) = read(subnet, slot) else { continue };
        query.offer(&pattern, |record| {
            record[..16].copy_from_slice(&subscriber.gid().0);
            ENUMERATION.set(record, at as u64);
            record[INFORM_INFO..].copy_from_slice(&info);
        })?;
    }
    Ok(())
}
