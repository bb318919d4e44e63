//! Traps: an end port repeats each until its manager represses it (IBA 14.2.5.1 and 14.3).

use std::sync::atomic::Ordering::Relaxed;

use softverbs_proto::ids::{Lid, Pkey};

use super::port_info::{KEY, PKEY_VIOLATIONS};
use super::{M_KEY, Visit, attribute};
use crate::bits::{Bits, bits};
use crate::mad::{ATTRIBUTE, DATA, MAD_LEN, TRANSACTION, class, method};
use crate::state::{Changes, Port, Subnet, header, port};
use crate::transit::Packet;

const NUMBER: Bits = bits(4, 0, 16);

/// The last violation's details, in the port's `OFFENDER` word.
const OFFENDER_LID: Bits = bits(0, 0, 16);
const OFFENDER_PKEY: Bits = bits(2, 0, 16);
const OFFENDER_ATTRIBUTE: Bits = bits(4, 0, 16);
const OFFENDER_METHOD: Bits = bits(6, 0, 8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trap {
    LinkState,
    Capabilities,
    BadManagementKey,
    BadPkey,
}

impl Trap {
    const ALL: [Self; 4] =
        [Self::LinkState, Self::Capabilities, Self::BadManagementKey, Self::BadPkey];

    const fn bit(self) -> u64 {
        1 << self as u8
    }

    /// Its number, and whether it is urgent (1), about security (2) or informational (4).
    const fn code(self) -> (u16, u8) {
        match self {
            Self::LinkState => (128, 1),
            Self::Capabilities => (144, 4),
            Self::BadManagementKey => (256, 2),
            Self::BadPkey => (257, 2),
        }
    }
}

impl Port<'_> {
    /// Only a program's manager needs to be told: the built-in one sees everything.
    pub(crate) fn raise(self, trap: Trap, changes: &mut Changes) {
        if self.sm_lid() != Lid(0) && self.subnet.claims().next().is_some() {
            let is_new = port::TRAPS.update(self.words, |pending| pending | trap.bit());
            header::TRAPS.store(self.subnet.words, true);
            // A flood of violations is not to become one of traps.
            changes.traps.extend(self.id().filter(|_| is_new || trap == Trap::LinkState));
        }
    }

    pub(crate) fn violate_partition(self, source: Lid, pkey: Pkey, changes: &mut Changes) {
        PKEY_VIOLATIONS.add(self.info(), 1);
        let details = OFFENDER_PKEY.with(OFFENDER_LID.with(0, source.0.into()), pkey.0.into());
        self.words[port::OFFENDER].store(details, Relaxed);
        self.raise(Trap::BadPkey, changes);
    }

    pub(super) fn violate_management(
        self,
        source: Lid,
        method: u8,
        attribute: u16,
        changes: &mut Changes,
    ) {
        let details = OFFENDER_METHOD.with(OFFENDER_LID.with(0, source.0.into()), method.into());
        self.words[port::OFFENDER]
            .store(OFFENDER_ATTRIBUTE.with(details, attribute.into()), Relaxed);
        self.raise(Trap::BadManagementKey, changes);
    }

    /// The traps that this end port is to send.
    pub fn traps(self) -> impl Iterator<Item = Packet> {
        let pending = port::TRAPS.load(self.words);
        Trap::ALL.into_iter().filter(move |trap| pending & trap.bit() != 0).map(move |trap| {
            let mut mad = vec![0; MAD_LEN];
            mad[..4].copy_from_slice(&[1, class::LID_ROUTED, 1, method::TRAP]);
            TRANSACTION
                .set(&mut mad, self.subnet.epoch().load(Relaxed) << 2 & 0xffff_ffff | trap as u64);
            ATTRIBUTE.set(&mut mad, attribute::NOTICE);
            M_KEY.set(&mut mad, KEY.load(self.info()));
            self.write_notice(trap, &mut mad[DATA..]);
            Packet { lid: self.sm_lid(), path_bits: 0, sl: 0, pkey: Pkey::DEFAULT, mad }
        })
    }

    fn write_notice(self, trap: Trap, notice: &mut [u8]) {
        const GENERIC: u8 = 0x80;
        let ((number, kind), Lid(lid)) = (trap.code(), self.lid());
        notice[..4].copy_from_slice(&[GENERIC | kind, 0, 0, self.node().kind() as u8]);
        NUMBER.set(notice, number);
        bits(6, 0, 16).set(notice, lid);
        let (details, offender) = (&mut notice[10..], self.words[port::OFFENDER].load(Relaxed));
        match trap {
            Trap::LinkState => bits(0, 0, 16).set(details, lid),
            Trap::Capabilities => {
                bits(2, 0, 16).set(details, lid);
                bits(6, 0, 32).set(details, self.capabilities());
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
}

impl Visit<'_, '_> {
    pub fn repress(&mut self, mad: &[u8]) {
        let number = NUMBER.get(&mad[DATA..]);
        if let Some(trap) = Trap::ALL.into_iter().find(|trap| number == trap.code().0.into()) {
            port::TRAPS.update(self.input.end().words, |pending| pending & !trap.bit());
        }
    }
}

impl Subnet<'_> {
    /// Lists the end ports whose traps have not been repressed.
    pub fn repeat_traps(self, changes: &mut Changes) {
        if header::TRAPS.store(self.words, false) {
            let waiting = self.ends().filter(|end| port::TRAPS.is_set(end.words));
            changes.traps.extend(waiting.filter_map(Port::id));
            header::TRAPS.update(self.words, |any| any | u64::from(!changes.traps.is_empty()));
        }
    }
}
