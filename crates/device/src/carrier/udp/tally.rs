//! Counts a batch of packets to or from other hosts, for the adapter's `hw_counters`.

use softverbs_proto::statistics::{Class, Statistic, Way};
use softverbs_wire::packet::Headers;

use crate::process::Process;

/// Ethernet's, IPv4's and UDP's.
const OUTER_HEADERS: usize = 14 + 20 + 8;
/// A host's adapters share one address, and the first counts its packets.
pub(super) const COUNTING_PORT: u16 = 0;

#[derive(Default)]
pub struct PacketTally {
    packets: u64,
    bytes: u64,
    /// For each class, the requests and their payload.
    requests: [[u64; 2]; Class::ALL.len()],
}

impl PacketTally {
    #[inline(always)]
    pub fn add(&mut self, headers: &Headers, payload_len: usize) {
        self.add_many(headers, payload_len, 1);
    }

    #[inline(always)]
    pub fn add_many(&mut self, headers: &Headers, payload_len: usize, count: u64) {
        let operation = headers.operation;
        self.packets += count;
        self.bytes += count * (OUTER_HEADERS + headers.datagram_len(payload_len)) as u64;
        let (class, len) = match operation {
            _ if operation.is_response() => return,
            _ if operation.is_send() => (Class::Send, payload_len as u64),
            _ if operation.has_atomic_eth() => (Class::Atomic, 8),
            _ if operation.has_payload() => (Class::Write, payload_len as u64),
            _ => (Class::Read, headers.reth.len.into()),
        };
        let [requests, payload] = &mut self.requests[class as usize];
        *requests += count * u64::from(operation.position().starts());
        *payload += count * len;
    }

    #[inline]
    pub fn report(&mut self, process: &Process, way: Way) {
        if self.packets == 0 {
            return;
        }
        let Self { packets, bytes, requests } = std::mem::take(self);
        let requests =
            Class::ALL.into_iter().zip(requests).flat_map(|(class, [count, payload])| {
                [
                    (Statistic::Requests(way, class), count),
                    (Statistic::Payload(way, class), payload),
                ]
            });
        let totals = [(Statistic::Packets(way), packets), (Statistic::Bytes(way), bytes)];
        process.counts.add(COUNTING_PORT, totals.into_iter().chain(requests));
    }
}
