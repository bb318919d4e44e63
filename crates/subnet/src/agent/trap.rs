//! Traps: an end port repeats each until its manager represses it (IBA 14.2.5.1 and 14.3).

use std::sync::atomic::Ordering::Relaxed;

use softverbs_proto::ids::{Lid, Pkey};

use super::request::Request;
use super::smp::{M_KEY, attribute};
use crate::bits::{Bits, bits};
use crate::layout::port_info::KEY;
use crate::layout::trap::{OFFENDER_ATTRIBUTE, OFFENDER_LID, OFFENDER_METHOD, OFFENDER_PKEY, Trap};
use crate::layout::{header, port};
use crate::mad::{ATTRIBUTE, DATA, MAD_LEN, TRANSACTION, class, method, opa};
use crate::packet::Packet;
use crate::state::{Changes, Port, Subnet};

pub(crate) const NUMBER: Bits = bits(4, 0, 16);

/// Where a trap has its notice, the notice its details, and those their fields.
pub(crate) struct Format {
    version: u8,
    mad_len: usize,
    notice: usize,
    pub issuer: Bits,
    details: usize,
    switch_lid: Bits,
    first_lid: Bits,
    second_lid: Bits,
    capabilities: Bits,
    pkey: Bits,
    method: Bits,
    attribute: Bits,
}

pub(crate) const INFINIBAND: Format = Format {
    version: 1,
    mad_len: MAD_LEN,
    notice: DATA,
    issuer: bits(6, 0, 16),
    details: 10,
    switch_lid: bits(0, 0, 16),
    first_lid: bits(2, 0, 16),
    second_lid: bits(4, 0, 16),
    capabilities: bits(6, 0, 32),
    pkey: bits(6, 0, 32),
    method: bits(6, 0, 8),
    attribute: bits(8, 0, 16),
};

const OMNI_PATH: Format = Format {
    version: opa::BASE_VERSION,
    mad_len: 128,
    notice: 32,
    issuer: bits(8, 0, 32),
    details: 32,
    switch_lid: bits(0, 0, 32),
    first_lid: bits(0, 0, 32),
    second_lid: bits(4, 0, 32),
    capabilities: bits(4, 0, 32),
    pkey: bits(8, 0, 32),
    method: bits(8, 0, 8),
    attribute: bits(10, 0, 16),
};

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
        let is_opa = end.subnet.is_omni_path();
        let (format, pkey) = match is_opa {
            true => (&OMNI_PATH, Pkey::LIMITED_MANAGEMENT),
            false => (&INFINIBAND, Pkey::DEFAULT),
        };
        let mut mad = vec![0; format.mad_len];
        mad[..4].copy_from_slice(&[
            format.version,
            class::LID_ROUTED,
            format.version,
            method::TRAP,
        ]);
        TRANSACTION
            .set(&mut mad, end.subnet.epoch().load(Relaxed) << 2 & 0xffff_ffff | trap as u64);
        ATTRIBUTE.set(&mut mad, attribute::NOTICE);
        M_KEY.set(&mut mad, KEY.load(end.info()));
        write_notice(end, trap, format, &mut mad[format.notice..]);
        Packet { lid: end.sm_lid(), path_bits: 0, sl: 0, pkey, mad }
    })
}

pub(crate) fn write_notice(end: Port<'_>, trap: Trap, format: &Format, notice: &mut [u8]) {
    const GENERIC: u8 = 0x80;
    let ((number, kind), Lid(lid)) = (trap.code(), end.lid());
    notice[..4].copy_from_slice(&[GENERIC | kind, 0, 0, end.node().kind() as u8]);
    NUMBER.set(notice, number);
    format.issuer.set(notice, lid);
    let (details, offender) =
        (&mut notice[format.details..], end.words[port::OFFENDER].load(Relaxed));
    match trap {
        Trap::LinkState => format.switch_lid.set(details, lid),
        Trap::Capabilities => {
            format.first_lid.set(details, lid);
            format.capabilities.set(details, end.attr().capabilities);
        }
        Trap::BadManagementKey => {
            format.first_lid.set(details, OFFENDER_LID.of(offender));
            format.method.set(details, OFFENDER_METHOD.of(offender));
            format.attribute.set(details, OFFENDER_ATTRIBUTE.of(offender));
        }
        Trap::BadPkey => {
            format.first_lid.set(details, OFFENDER_LID.of(offender));
            format.second_lid.set(details, lid);
            format.pkey.set(details, OFFENDER_PKEY.of(offender));
        }
    }
}

pub fn repress(request: &mut Request<'_, '_>, mad: &[u8]) {
    // Omni-Path's manager sends no notice back. The transaction's lowest bits say which trap it is.
    let is_meant = |trap: &Trap| match opa::is_opa(mad) {
        true => TRANSACTION.get(mad) & 3 == *trap as u64,
        false => NUMBER.get(&mad[DATA..]) == trap.code().0.into(),
    };
    if let Some(trap) = Trap::ALL.into_iter().find(is_meant) {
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
