//! The widths and speeds that a port supports and has enabled, and what two ports agree on.

use softverbs_topology::{Speed, Width};

use crate::cable;
use crate::layout::port;
use crate::layout::port_info::{Choices, EXT_SPEEDS, EXT_SPEEDS_2, SPEEDS, WIDTHS};
use crate::state::Port;

/// Each group's speeds, from its lowest bit up. FDR10 is in a vendor's attribute.
const GROUPS: [(&Choices, &[Speed]); 3] = [
    (&SPEEDS, &[Speed::Sdr, Speed::Ddr, Speed::Qdr]),
    (&EXT_SPEEDS, &[Speed::Fdr, Speed::Edr, Speed::Hdr, Speed::Ndr]),
    (&EXT_SPEEDS_2, &[Speed::Xdr]),
];

/// The bits of a group's speeds up to `limit`.
fn up_to(speeds: &[Speed], limit: Speed) -> u64 {
    (1 << speeds.partition_point(|&speed| speed <= limit)) - 1
}

/// Each group of choices, with the bits that the port supports and the one that is active.
pub(crate) fn link_choices(port: Port<'_>) -> [(&'static Choices, u64, u64); 4] {
    let ((widest, fastest), (width, speed)) = (port.ability(), cable::reported_rate(port));
    let is_usual = |width| width != Width::X2 || port.subnet.is_omni_path();
    let widths = Width::ALL.into_iter().filter(|&it| it == widest || it < widest && is_usual(it));
    let widths = widths.fold(0, |mask, width| mask | width.bit());
    let [a, b, c] = GROUPS.map(|(choices, speeds)| {
        let active = up_to(speeds, speed).checked_ilog2().map_or(0, |bit| 1 << bit);
        (choices, up_to(speeds, fastest), active)
    });
    [(&WIDTHS, widths.into(), width.bit().into()), a, b, c]
}

/// Makes the port one that supports up to this width and speed, and has all of them enabled.
pub(crate) fn set_ability(port: Port<'_>, width: Width, speed: Speed) {
    port::WIDTH.store(port.words, width as u8);
    port::SPEED.store(port.words, speed as u8);
    enable_all(port);
}

pub(crate) fn enable_all(port: Port<'_>) {
    for (choices, supported, _) in link_choices(port) {
        choices.enabled.store(port.info(), supported);
    }
    port::FDR10_ENABLED.store(port.words, port.ability().1 == Speed::Fdr10);
}

fn allows(port: Port<'_>, speed: Speed) -> bool {
    let in_group = |(choices, speeds): &(&Choices, &[Speed])| {
        let bit = speeds.iter().position(|&it| it == speed)?;
        Some(choices.enabled.load(port.info()) >> bit & 1 != 0)
    };
    GROUPS.iter().find_map(in_group).unwrap_or_else(|| port::FDR10_ENABLED.is_set(port.words))
}

pub(crate) fn negotiate(port: Port<'_>, peer: Port<'_>) -> (Width, Speed) {
    let widths = WIDTHS.enabled.load(port.info()) & WIDTHS.enabled.load(peer.info());
    let width = Width::ALL.into_iter().rfind(|width| widths & u64::from(width.bit()) != 0);
    let speed = Speed::ALL.into_iter().rfind(|&speed| allows(port, speed) && allows(peer, speed));
    (width.unwrap_or(Width::X1), speed.unwrap_or(Speed::Sdr))
}
