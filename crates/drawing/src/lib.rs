//! Draws a subnet by tier, as SVG. No I/O and no `unsafe`.

#![forbid(unsafe_code)]

mod layout;
mod snapshot;
mod svg;
mod text;
mod tiers;

pub use snapshot::{Cable, End, Node, Snapshot};

pub fn to_svg(snapshot: &Snapshot) -> String {
    svg::Picture::of(snapshot).to_string()
}
