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
        let (frame, _) = path.frame(self.link, packet);
        self.add_frame(&frame, frame.len(), comment);
    }

    /// A datagram as it was on the wire, whatever it holds.
    pub fn add_datagram(&mut self, grh: &Grh, source_port: u16, id: u16, datagram: &[u8]) {
        let frame = frame::ethernet(grh, source_port, id, datagram);
        self.add_frame(&frame, frame.len(), "");
    }

    /// Keeps only the headers, and the length.
    pub fn add_headers(&mut self, path: &Path, packet: &Packet<'_>, comment: &str) {
        let (frame, payload_at) = path.frame(self.link, packet);
        let kept = if packet.payload.is_empty() { &frame } else { &frame[..payload_at] };
        self.add_frame(kept, frame.len(), comment);
    }

    fn add_frame(&mut self, kept: &[u8], len: usize, comment: &str) {
        let mut record = match self.link {
            LinkLayer::InfiniBand => pcapng::erf_header(self.time, kept.len(), len),
            LinkLayer::Ethernet => Vec::new(),
        };
        let len = record.len() + len;
        record.extend_from_slice(kept);
        pcapng::add_packet(&mut self.bytes, self.time, &record, len, comment);
    }
}
