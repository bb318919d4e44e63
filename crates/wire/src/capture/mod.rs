//! Traffic as a capture file shows it.
//!
//! Shared memory carries no packets, so [`exchange`] makes those that a link would have.

pub mod exchange;
mod frame;
pub mod pcapng;

use softverbs_proto::address::LinkLayer;
use softverbs_proto::grh::Grh;

use crate::packet::Packet;
pub use frame::Path;

/// Blocks for the end of a file.
pub struct Recording {
    link: LinkLayer,
    /// In nanoseconds since 1970.
    time: u64,
    pub bytes: Vec<u8>,
}

impl Recording {
    pub fn new(link: LinkLayer, time: u64) -> Self {
        Self { link, time, bytes: Vec::new() }
    }

    pub fn add(&mut self, path: &Path, packet: &Packet<'_>) {
        self.add_noted(path, packet, "");
    }

    pub fn add_noted(&mut self, path: &Path, packet: &Packet<'_>, comment: &str) {
        self.add_frame(&path.frame(self.link, packet), comment);
    }

    /// A datagram as it was on the wire, whatever it holds.
    pub fn add_datagram(&mut self, grh: &Grh, source_port: u16, id: u16, datagram: &[u8]) {
        self.add_frame(&frame::ethernet(grh, source_port, id, datagram), "");
    }

    /// A raw packet QP's frame. A capture of InfiniBand has no way to show one.
    pub fn add_ethernet(&mut self, frame: &[u8], comment: &str) {
        if self.link == LinkLayer::Ethernet {
            self.add_frame(frame, comment);
        }
    }

    fn add_frame(&mut self, frame: &[u8], comment: &str) {
        let mut record = match self.link {
            LinkLayer::InfiniBand => pcapng::erf_header(self.time, frame.len()),
            LinkLayer::Ethernet => Vec::new(),
        };
        record.extend_from_slice(frame);
        pcapng::add_packet(&mut self.bytes, self.time, &record, comment);
    }
}
