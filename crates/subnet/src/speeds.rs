//! The widths and speeds that a port supports and has enabled, and what two ports agree on.

use softverbs_topology::{Speed, Width};

use crate::agent::port_info::{EXT_SPEEDS, EXT_SPEEDS_2, SPEEDS, WIDTHS};
use crate::bits::Bits;
use crate::state::{Port, port};

/// Three fields of PortInfo that give each of several choices a bit.
pub(crate) struct Choices {
    pub supported: Bits,
    pub enabled: Bits,
    pub active: Bits,
    /// The value of `enabled` that stands for all that is supported.
    pub all: u64,
}

/// Each group's speeds, from its lowest bit up. FDR10 is in a vendor's attribute.
const GROUPS: [(&Choices, &[Speed]); 3] = [
    (&SPEEDS, &[Speed::Sdr, Speed::Ddr, Speed::Qdr]),
    (&EXT_SPEEDS, &[Speed::Fdr, Speed::Edr, Speed::Hdr, Speed::Ndr]),
    (&EXT_SPEEDS_2, &[Speed::Xdr]),
];

pub(crate) fn decode(width: u64, speed: u64) -> (Width, Speed) {
    let (width, speed) = (Width::ALL.get(width as usize), Speed::ALL.get(speed as usize));
    (width.copied().unwrap_or_default(), speed.copied().unwrap_or_default())
}

/// The bits of a group's speeds up to `limit`.
fn up_to(speeds: &[Speed], limit: Speed) -> u64 {
    (1 << speeds.partition_point(|&speed| speed <= limit)) - 1
}

impl Port<'_> {
    /// The most that it can do, which is what the topology says of its cable.
    pub(crate) fn ability(self) -> (Width, Speed) {
        decode(port::WIDTH.load(self.words), port::SPEED.load(self.words))
    }

    /// Each group of choices, with the bits that the port supports and the one that is active.
    pub(crate) fn choices(self) -> [(&'static Choices, u64, u64); 4] {
        let ((widest, fastest), (width, speed)) = (self.ability(), self.rate());
        let widths =
            Width::ALL.into_iter().filter(|&it| it == widest || it < widest && it != Width::X2);
        let widths = widths.fold(0, |mask, width| mask | width.bit());
        let [a, b, c] = GROUPS.map(|(choices, speeds)| {
            let active = up_to(speeds, speed).checked_ilog2().map_or(0, |bit| 1 << bit);
            (choices, up_to(speeds, fastest), active)
        });
        [(&WIDTHS, widths.into(), width.bit().into()), a, b, c]
    }

    fn allows(self, speed: Speed) -> bool {
        let in_group = |(choices, speeds): &(&Choices, &[Speed])| {
            let bit = speeds.iter().position(|&it| it == speed)?;
            Some(choices.enabled.load(self.info()) >> bit & 1 != 0)
        };
        GROUPS.iter().find_map(in_group).unwrap_or_else(|| port::FDR10_ENABLED.is_set(self.words))
    }

    pub(crate) fn negotiate(self, peer: Self) -> (Width, Speed) {
        let widths = WIDTHS.enabled.load(self.info()) & WIDTHS.enabled.load(peer.info());
        let width = Width::ALL.into_iter().rfind(|width| widths & u64::from(width.bit()) != 0);
        let speed = Speed::ALL.into_iter().rfind(|&speed| self.allows(speed) && peer.allows(speed));
        (width.unwrap_or(Width::X1), speed.unwrap_or(Speed::Sdr))
    }

    /// The link's nominal rate in Mb/s.
    pub fn megabits(self) -> u32 {
        let (width, speed) = self.rate();
        u32::from(width.lanes()) * speed.megabits()
    }
}
