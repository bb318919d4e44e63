//! Traps: an end port repeats each until its manager represses it (IBA 14.2.5.1 and 14.3).

use std::sync::atomic::Ordering::Relaxed;

use softverbs_proto::ids::{Lid, Pkey};

use super::request::Request;
use super::smp::{M_KEY, attribute};
use crate::bits::{Bits, bits};
use crate::layout::port_info::KEY;
use crate::layout::trap::{OFFENDER_ATTRIBUTE, OFFENDER_LID, OFFENDER_METHOD, OFFENDER_PKEY, Trap};
use crate::layout::{header, port};
use crate::mad::{ATTRIBUTE, DATA, MAD_LEN, TRANSACTION, class, method};
use crate::packet::Packet;
use crate::state::{Changes, Port, Subnet};

const NUMBER: Bits = bits(4, 0, 16);

pub(super) fn violate_management(
    end: Port<'_>,
    source: Lid,
    method: u8,
    attribute: u16,
    changes: &mut Changes,
) {
    let details = OFFENDER_METHOD.with(OFFENDER_LID.with(0, source.0.into()), method.into());
    end.words[port::OFFENDER].store(OFFENDER_ATTRIBUTE.with(details, attribute.into()), Relaxed);
    end.raise(Trap::BadManagementKey, changes);
}

/// The traps that this end port is to send.
pub fn traps(end: Port<'_>) -> impl Iterator<Item = Packet> {
    let pending = port::TRAPS.load(end.words);
    Trap::ALL.into_iter().filter(move |trap| pending & trap.bit() != 0).map(move |trap| {
        let mut mad = vec![0; MAD_LEN];
        mad[..4].copy_from_slice(&[1, class::LID_ROUTED, 1, method::TRAP]);
        TRANSACTION
            .set(&mut mad, end.subnet.epoch().load(Relaxed) << 2 & 0xffff_ffff | trap as u64);
        ATTRIBUTE.set(&mut mad, attribute::NOTICE);
        M_KEY.set(&mut mad, KEY.load(end.info()));
        write_notice(end, trap, &mut mad[DATA..]);
        Packet { lid: end.sm_lid(), path_bits: 0, sl: 0, pkey: Pkey::DEFAULT, mad }
    })
}

fn write_notice(end: Port<'_>, trap: Trap, notice: &mut [u8]) {
    const GENERIC: u8 = 0x80;
    let ((number, kind), Lid(lid)) = (trap.code(), end.lid());
    notice[..4].copy_from_slice(&[GENERIC | kind, 0, 0, end.node().kind() as u8]);
    NUMBER.set(notice, number);
    bits(6, 0, 16).set(notice, lid);
    let (details, offender) = (&mut notice[10..], end.words[port::OFFENDER].load(Relaxed));
    match trap {
        Trap::LinkState => bits(0, 0, 16).set(details, lid),
        Trap::Capabilities => {
            bits(2, 0, 16).set(details, lid);
            bits(6, 0, 32).set(details, end.capabilities());
        }
        Trap::BadManagementKey => {
            bits(2, 0, 16).set(details, OFFENDER_LID.of(offender));
            bits(6, 0, 8).set(details, OFFENDER_METHOD.of(offender));
            bits(8, 0, 16).set(details, OFFENDER_ATTRIBUTE.of(offender));
        }
        Trap::BadPkey => {
            bits(2, 0, 16).set(details, OFFENDER_LID.of(offender));
            bits(4, 0, 16).set(details, lid);
            bits(6, 0, 32).set(details, OFFENDER_PKEY.of(offender));
        }
    }
}

pub fn repress(request: &mut Request<'_, '_>, mad: &[u8]) {
    let number = NUMBER.get(&mad[DATA..]);
    if let Some(trap) = Trap::ALL.into_iter().find(|trap| number == trap.code().0.into()) {
        port::TRAPS.update(request.input.end().words, |pending| pending & !trap.bit());
    }
}

/// Lists the end ports whose traps have not been repressed.
pub fn repeat_traps(subnet: Subnet<'_>, changes: &mut Changes) {
    if header::TRAPS.store(subnet.words, false) {
        let waiting = subnet.ends().filter(|end| port::TRAPS.is_set(end.words));
        changes.traps.extend(waiting.filter_map(Port::id));
        header::TRAPS.update(subnet.words, |any| any | u64::from(!changes.traps.is_empty()));
    }
}
