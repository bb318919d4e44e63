//! ServiceRecord (IBA 15.2.5.14). A record is stored as it came, followed by the time at which its
//! lease ends, which is written last.

use std::sync::atomic::{AtomicU64, Ordering};

use super::{Form, INSUFFICIENT_COMPONENTS, NO_RECORDS, NO_RESOURCES, Query};
use crate::bits::{Bits, bits, load_bytes, store_bytes};
use crate::mad::Status;
use crate::state::SERVICE_WORDS;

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

impl<'a> Query<'a> {
    fn service_slots(&self) -> &'a [Slot] {
        self.subnet.part(&self.subnet.shape.services).as_chunks().0
    }

    pub(super) fn find_services(&mut self, now: u32) -> Result<(), Status> {
        let pattern = self.pattern(&FORM);
        for mut service in self.service_slots().iter().filter_map(|slot| read(slot, now)) {
            service[KEY].fill(0);
            self.offer(&pattern, |record| record.copy_from_slice(&service))?;
        }
        Ok(())
    }

    pub(super) fn register_service(&mut self, now: u32) -> Result<(), Status> {
        if !(self.names(0) && self.names(1)) {
            return Err(INSUFFICIENT_COMPONENTS);
        }
        let mut record: Record = std::array::from_fn(|at| self.template[at]);
        if !self.names(LEASE_COMPONENT) {
            LEASE.set(&mut record, ENDLESS);
        }
        let slots = self.service_slots().iter();
        let same = |old: Record| old[..IDENTITY_LEN] == record[..IDENTITY_LEN];
        let known = slots.clone().find(|slot| read(slot, now).is_some_and(same));
        let vacant = || slots.clone().find(|slot| read(slot, now).is_none());
        let [words @ .., expiry] = known.or_else(vacant).ok_or(NO_RESOURCES)?;
        store_bytes(words, &record, 0);
        let lease = LEASE.get(&record);
        expiry.store(
            if lease == ENDLESS { u64::MAX } else { u64::from(now) + lease },
            Ordering::Release,
        );
        self.answer(&record);
        Ok(())
    }

    pub(super) fn delete_service(&mut self, now: u32) -> Result<(), Status> {
        self.mask &= 0b111;
        if self.mask == 0 {
            return Err(INSUFFICIENT_COMPONENTS);
        }
        let pattern = self.pattern(&FORM);
        let mut live =
            self.service_slots().iter().filter_map(|slot| Some((slot, read(slot, now)?)));
        let ([.., expiry], record) =
            live.find(|(_, record)| self.fits(&pattern, record)).ok_or(NO_RECORDS)?;
        expiry.store(0, Ordering::Relaxed);
        self.answer(&record);
        Ok(())
    }
}
