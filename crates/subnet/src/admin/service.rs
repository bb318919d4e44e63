//! ServiceRecord (IBA 15.2.5.14). A record is stored as it came, followed by the time at which its
//! lease ends, which is written last.

use std::sync::atomic::{AtomicU64, Ordering};

use super::opa::performance::write_service;
use super::query::{Form, INSUFFICIENT_COMPONENTS, NO_RECORDS, NO_RESOURCES, Query};
use crate::bits::{Bits, bits, load_bytes, store_bytes};
use crate::layout::SERVICE_WORDS;
use crate::mad::Status;

type Slot = [AtomicU64; SERVICE_WORDS];
type Record = [u8; 8 * (SERVICE_WORDS - 1)];

#[rustfmt::skip]
const FORM: Form = Form { len: size_of::<Record>(), widths: &[
    64, 128, 16, 16, 32, 128, 512, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8,
    16, 16, 16, 16, 16, 16, 16, 16, 32, 32, 32, 32, 64, 64,
] };
/// The service ID, GID and P_Key.
const IDENTITY_LEN: usize = 26;
const LEASE: Bits = bits(28, 0, 32);
const LEASE_COMPONENT: u32 = 4;
const ENDLESS: u64 = u32::MAX as u64;
const KEY: std::ops::Range<usize> = 32..48;

/// The record, with what is left of its lease, unless that has run out.
fn read([words @ .., expiry]: &Slot, now: u32) -> Option<Record> {
    let left = expiry.load(Ordering::Acquire).checked_sub(now.into()).filter(|&left| left > 0)?;
    let mut record = [0; _];
    load_bytes(&mut record, words, 0);
    LEASE.set_saturating(&mut record, left);
    Some(record)
}

fn service_slots<'a>(query: &Query<'a>) -> &'a [Slot] {
    query.subnet.part(&query.subnet.shape.services).as_chunks().0
}

pub(super) fn find_services(query: &mut Query<'_>, now: u32) -> Result<(), Status> {
    let pattern = query.pattern(&FORM);
    for mut service in service_slots(query).iter().filter_map(|slot| read(slot, now)) {
        service[KEY].fill(0);
        query.offer(&pattern, |record| record.copy_from_slice(&service))?;
    }
    let manager = query.subnet.built_in_manager().filter(|_| query.subnet.is_omni_path());
    manager.map_or(Ok(()), |manager| query.offer(&pattern, |record| write_service(manager, record)))
}

pub(super) fn register_service(query: &mut Query<'_>, now: u32) -> Result<(), Status> {
    if !(query.names(0) && query.names(1)) {
        return Err(INSUFFICIENT_COMPONENTS);
    }
    let mut record: Record = std::array::from_fn(|at| query.template[at]);
    if !query.names(LEASE_COMPONENT) {
        LEASE.set(&mut record, ENDLESS);
    }
    let slots = service_slots(query).iter();
    let same = |old: Record| old[..IDENTITY_LEN] == record[..IDENTITY_LEN];
    let known = slots.clone().find(|slot| read(slot, now).is_some_and(same));
    let vacant = || slots.clone().find(|slot| read(slot, now).is_none());
    let [words @ .., expiry] = known.or_else(vacant).ok_or(NO_RESOURCES)?;
    store_bytes(words, &record, 0);
    let lease = LEASE.get(&record);
    expiry
        .store(if lease == ENDLESS { u64::MAX } else { u64::from(now) + lease }, Ordering::Release);
    query.answer(&record);
    Ok(())
}

pub(super) fn delete_service(query: &mut Query<'_>, now: u32) -> Result<(), Status> {
    query.mask &= 0b111;
    if query.mask == 0 {
        return Err(INSUFFICIENT_COMPONENTS);
    }
    let pattern = query.pattern(&FORM);
    let mut live = service_slots(query).iter().filter_map(|slot| Some((slot, read(slot, now)?)));
    let ([.., expiry], record) =
        live.find(|(_, record)| query.fits(&pattern, record)).ok_or(NO_RECORDS)?;
    expiry.store(0, Ordering::Relaxed);
    query.answer(&record);
    Ok(())
}
