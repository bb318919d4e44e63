//! Subscriptions to the built-in administrator's notices, and the reports that they get (IBA 13.4.11).
//!
//! A subscription is stored as its InformInfo, followed by its port's id plus one, which is written
//! last.

use std::sync::atomic::{AtomicU64, Ordering};

use softverbs_proto::ids::{Gid, Lid, Pkey};

use crate::agent::trap::{INFINIBAND, NUMBER, write_notice};
use crate::bits::{Bits, bits, load_bytes};
use crate::layout::SUBSCRIPTION_WORDS;
use crate::layout::port_info::{KEY_VIOLATIONS, PKEY_VIOLATIONS};
use crate::layout::trap::{Notice, Trap};
use crate::mad::{ATTRIBUTE, MAD_LEN, TRANSACTION, class, method};
use crate::packet::Packet;
use crate::routing::is_in_service;
use crate::state::{Changes, Port, Subnet};

pub(crate) type Slot = [AtomicU64; SUBSCRIPTION_WORDS];
pub(crate) type InformInfo = [u8; 8 * (SUBSCRIPTION_WORDS - 1)];

/// The fields of an InformInfo, after its GID.
const FIRST_LID: Bits = bits(16, 0, 16);
const LAST_LID: Bits = bits(18, 0, 16);
pub(crate) const IS_GENERIC: Bits = bits(22, 0, 8);
pub(crate) const SUBSCRIBE: Bits = bits(23, 0, 8);
const WANTED_TYPE: Bits = bits(24, 0, 16);
const WANTED_NUMBER: Bits = bits(26, 0, 16);
const WANTED_PRODUCER: Bits = bits(33, 0, 24);

const NOTICE: u16 = 2;
/// Where a report has its Notice, whose fields follow.
const DATA: usize = 56;
const GENERIC: Bits = bits(0, 0, 1);
const TYPE: Bits = bits(0, 1, 7);
const PRODUCER: Bits = bits(1, 0, 24);
const SUBJECT_GID: std::ops::Range<usize> = 16..32;
const ISSUER_GID: std::ops::Range<usize> = 64..80;

pub(crate) fn subscription_slots<'a>(subnet: Subnet<'a>) -> &'a [Slot] {
    subnet.part(&subnet.shape.subscriptions).as_chunks().0
}

/// The subscriber and what it asked for, unless the slot is vacant.
pub(crate) fn read<'a>(subnet: Subnet<'a>, slot: &Slot) -> Option<(Port<'a>, InformInfo)> {
    let [words @ .., subscriber] = slot;
    let id = subscriber.load(Ordering::Acquire).checked_sub(1)?;
    let mut info = [0; _];
    load_bytes(&mut info, words, 0);
    Some((subnet.end(id as u16), info))
}

pub(crate) fn vacate([.., subscriber]: &Slot) {
    subscriber.store(0, Ordering::Relaxed);
}

/// For the end of a sweep: notes the ports that have come or gone. One that has gone loses its
/// subscriptions, as its programs must expect.
pub(crate) fn note_ports_in_service(subnet: Subnet<'_>, changes: &mut Changes) {
    let known = subnet.part(&subnet.shape.in_service);
    for (id, end) in (0..).zip(subnet.ends()) {
        let is_there = is_in_service(end);
        if !bits(usize::from(id) / 8, usize::from(id) % 8, 1).store(known, is_there) {
            continue;
        }
        changes.announce(subnet, Notice::Port { id, is_in_service: is_there });
        if !is_there && subnet.has_had_subscribers() {
            let is_its = |slot: &&Slot| read(subnet, slot).is_some_and(|it| it.0 == end);
            subscription_slots(subnet).iter().filter(is_its).for_each(vacate);
        }
    }
}

/// The reports that the built-in administrator is to send for the notices among `changes`.
pub fn reports(subnet: Subnet<'_>, changes: &mut Changes) -> Vec<Packet> {
    let (mut notices, mut reports) = (std::mem::take(&mut changes.notices), Vec::new());
    let Some(manager) = subnet.built_in_manager().filter(|_| !notices.is_empty()) else {
        return reports;
    };
    notices.dedup();
    let slots = subscription_slots(subnet).iter();
    let subscriptions: Vec<_> = slots.filter_map(|slot| read(subnet, slot)).collect();
    for notice in notices {
        let mut mad = vec![0; MAD_LEN];
        mad[..4].copy_from_slice(&[1, class::ADMINISTRATION, 2, method::REPORT]);
        ATTRIBUTE.set(&mut mad, NOTICE);
        let Some(subject) = describe(manager, notice, &mut mad[DATA..]) else { continue };
        for (subscriber, info) in &subscriptions {
            if is_about(info, subject) && is_of_kind(info, &mad[DATA..]) {
                let mut mad = mad.clone();
                // The upper half would name the agent that gets the response, and there is none.
                TRANSACTION.set(&mut mad, subnet.reports().fetch_add(1, Ordering::Relaxed) as u32);
                let (lid, pkey) = (subscriber.lid(), Pkey::DEFAULT);
                reports.push(Packet { lid, path_bits: 0, sl: 0, pkey, mad });
            }
        }
    }
    reports
}

/// Writes the Notice, and gives the addresses of what it is about. `None` if it is held back.
fn describe(manager: Port<'_>, notice: Notice, data: &mut [u8]) -> Option<(Gid, Lid)> {
    const SUBNET_MANAGEMENT: u8 = 3;
    const CLASS_MANAGER: u8 = 4;
    let (number, subject) = match notice {
        Notice::Trap { id, trap } => {
            let end = manager.subnet.end(id);
            write_notice(end, trap, &INFINIBAND, data);
            data[ISSUER_GID].copy_from_slice(&end.gid().0);
            // A flood of violations is not to become one of reports.
            let violations = match trap {
                Trap::BadPkey => PKEY_VIOLATIONS.load(end.info()),
                Trap::BadManagementKey => KEY_VIOLATIONS.load(end.info()),
                Trap::LinkState | Trap::Capabilities => 1,
            };
            return violations.is_power_of_two().then_some((end.gid(), end.lid()));
        }
        Notice::Port { id, is_in_service } => {
            let end = manager.subnet.end(id);
            (if is_in_service { 64u16 } else { 65 }, (end.gid(), end.lid()))
        }
        Notice::Group { gid, exists } => (if exists { 66 } else { 67 }, (gid, manager.lid())),
    };
    GENERIC.set(data, true);
    TYPE.set(data, SUBNET_MANAGEMENT);
    PRODUCER.set(data, CLASS_MANAGER);
    NUMBER.set(data, number);
    INFINIBAND.issuer.set(data, manager.lid().0);
    data[SUBJECT_GID].copy_from_slice(&subject.0.0);
    data[ISSUER_GID].copy_from_slice(&manager.gid().0);
    Some(subject)
}

/// A subscription names a GID, or else a range of LIDs, which may be one LID or all.
fn is_about(info: &InformInfo, (gid, Lid(lid)): (Gid, Lid)) -> bool {
    let (first, last) = (FIRST_LID.get(info), LAST_LID.get(info));
    match info[..16] == [0; 16] {
        true => first == 0xffff || (first..=last.max(first)).contains(&lid.into()),
        false => info[..16] == gid.0,
    }
}

/// All ones stand for any value. No node here has a vendor's notices.
fn is_of_kind(info: &InformInfo, notice: &[u8]) -> bool {
    let fields = [(WANTED_TYPE, TYPE), (WANTED_NUMBER, NUMBER), (WANTED_PRODUCER, PRODUCER)];
    IS_GENERIC.get(info) == 1
        && fields.into_iter().all(|(wanted, field)| {
            [wanted.of(u64::MAX), field.get(notice)].contains(&wanted.get(info))
        })
}
