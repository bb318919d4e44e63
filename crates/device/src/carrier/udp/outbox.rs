//! Frames packets back to back, so that the kernel takes a *run* of them as one datagram to segment.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use softverbs_observe::explain::wire::Datagrams;
use softverbs_os::Errno;
use softverbs_os::sync::BriefGuard;
use softverbs_os::udp::{MOST_RUNS, Marks, Socket};
use softverbs_proto::grh::Grh;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_proto::qp::QpAttr;
use softverbs_proto::statistics::Way;
use softverbs_wire::packet::{Envelope, Headers, UDP_PORT, finish_icrc};

use super::port::{Buffer, Port};
use super::tally::PacketTally;
use super::unsent::Run;
use crate::process::Process;
use crate::process::lanes::lane;

/// What one run can have, on every kernel that segments.
const MOST_BYTES: usize = 65_000;
const MOST_PACKETS: usize = 64;

/// Where packets go.
#[derive(Clone, Copy)]
pub struct Destination {
    pub host: Gid,
    /// The number that tells which process there gets them.
    pub qpn: Qpn,
    pub marks: Marks,
}

impl Destination {
    /// The peer of a connected QP.
    pub fn of(attr: &QpAttr) -> Option<Self> {
        let grh = attr.address.grh?;
        let marks = Marks { traffic_class: grh.traffic_class, hop_limit: grh.hop_limit };
        Some(Self { host: grh.dgid, qpn: attr.dest_qpn, marks })
    }

    /// A QP behind this network header.
    pub fn behind(grh: &Grh, qpn: Qpn) -> Self {
        let marks = Marks { traffic_class: grh.traffic_class, hop_limit: grh.hop_limit };
        Self { host: grh.dgid, qpn, marks }
    }
}

/// Dropping it sends what it holds. A packet that the kernel does not take is lost.
pub struct Outbox<'a> {
    process: &'a Process,
    udp: &'a Port,
    buffer: BriefGuard<'a, Buffer>,
    to: Destination,
    /// That of the packets that it holds.
    envelope: Envelope,
    len: usize,
    packets: u16,
    /// How many packets make a full run.
    run: u16,
    /// The length of the first packet. All have it but the last, which may be shorter.
    segment: usize,
    tally: PacketTally,
    /// A fault rule has taken the sender's port down, so nothing leaves.
    pub is_unplugged: bool,
}

impl<'a> Outbox<'a> {
    /// The caller may hold a QP, but takes none until it has dropped the result.
    pub fn new(process: &'a Process, udp: &'a Port, to: Destination) -> Self {
        let buffer = udp.buffers[lane()].lock();
        let tally = PacketTally::default();
        Self {
            process,
            udp,
            buffer,
            to,
            envelope: Envelope { source: udp.address, destination: to.host, source_port: UDP_PORT },
            len: 0,
            packets: 0,
            run: 0,
            segment: 0,
            tally,
            is_unplugged: false,
        }
    }

    /// Adds a packet with `len` bytes of payload, unless `fill` fails to supply them.
    #[inline]
    pub fn push<E>(
        &mut self,
        headers: &Headers,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.push_with_crc(headers, len, |payload, _| fill(payload).map(|()| None))
    }

    /// The same for a `fill` that may compute the ICRC as it goes. It gets the CRC up to the last four
    /// bytes of the headers, and those bytes.
    #[inline(always)]
    pub fn push_with_crc<E>(
        &mut self,
        headers: &Headers,
        len: usize,
        fill: impl FnOnce(&mut [u8], (u32, [u8; 4])) -> Result<Option<u32>, E>,
    ) -> Result<(), E> {
        let size = headers.datagram_len(len);
        let joins = size <= self.segment
            && self.len == self.segment * usize::from(self.packets)
            && usize::from(self.packets) < usize::from(self.run) * MOST_RUNS;
        if !joins {
            self.begin_batch(size);
        }
        let (start, Buffer { bytes, crcs }) = (headers.encoded_len(), &mut *self.buffer);
        let datagram = &mut bytes[self.len..][..size];
        headers.frame(len, datagram);
        // The kernel numbers the packets of a run from zero.
        let (head, &last) = datagram[..start].split_last_chunk().expect("every packet has a BTH");
        let (done, crc) =
            (head.len(), crcs.start(self.envelope, self.packets % self.run, head, size));
        let crc = crc.expect("every packet has a BTH");
        match fill(&mut datagram[start..][..len], (crc, last))? {
            Some(crc) => finish_icrc(crc, &mut datagram[start + len..]),
            None => finish_icrc(crc, &mut datagram[done..]),
        }
        (self.len, self.packets) = (self.len + size, self.packets + 1);
        self.tally.add(headers, len);
        Ok(())
    }

    /// Sends what it holds, and prepares for packets of this size.
    fn begin_batch(&mut self, size: usize) {
        self.flush();
        let most = if self.udp.segments.load(Ordering::Relaxed) { MOST_PACKETS } else { 1 };
        (self.segment, self.run) = (size, (MOST_BYTES / size).min(most) as u16);
        if let Some(flow) = self.udp.flow(self.to.qpn) {
            self.envelope.source_port = flow.address().port();
        }
        if self.buffer.bytes.is_empty() {
            self.buffer.bytes = vec![0; MOST_RUNS * MOST_BYTES];
        }
    }

    fn flush(&mut self) {
        let (len, packets) = (std::mem::take(&mut self.len), std::mem::take(&mut self.packets));
        let segment = std::mem::take(&mut self.segment);
        if packets == 0 || self.is_unplugged {
            return;
        }
        let Some(port) = &*self.udp.port.load() else { return };
        let flow = self.udp.flow(self.to.qpn);
        let socket = flow.map_or(&port.socket, |flow| flow);
        let to = socket.neighbour(self.to.host.ip(), UDP_PORT);
        let (process, udp, envelope, marks) =
            (self.process, self.udp, self.envelope, self.to.marks);
        let call = Call { process, udp, flow, socket, envelope, to, marks, segment };
        let (bytes, run) = (&mut self.buffer.bytes[..len], segment * usize::from(self.run));
        let sent = if len > run { call.try_send_runs(bytes, run) } else { 0 };
        bytes.chunks_mut(run).skip(sent).for_each(|run| call.send_run(run));
    }
}

impl Drop for Outbox<'_> {
    fn drop(&mut self) {
        self.flush();
        if !self.is_unplugged {
            self.tally.report(self.process, Way::Tx);
        }
    }
}

struct Call<'a> {
    process: &'a Process,
    udp: &'a Port,
    flow: Option<&'a Arc<Socket>>,
    socket: &'a Socket,
    envelope: Envelope,
    to: SocketAddr,
    marks: Marks,
    segment: usize,
}

impl Call<'_> {
    /// Sends runs of this length at once while nothing stands in the way, and returns their number.
    fn try_send_runs(&self, bytes: &[u8], run: usize) -> usize {
        let is_plain = run > self.segment
            && !self.udp.is_congested()
            && self.process.captures.files(None).is_none();
        let send = || self.socket.send_runs(self.to, self.marks, bytes, self.segment, run).ok();
        let count = is_plain.then(send).flatten().unwrap_or(0);
        for run in bytes.chunks(run).take(count) {
            self.udp.note_traffic();
            self.datagrams(run).sent(&self.process.log, Ok(()));
        }
        count
    }

    fn send_run(&self, bytes: &mut [u8]) {
        let has_several = bytes.len() > self.segment;
        let at_once = has_several && self.udp.segments.load(Ordering::Relaxed);
        // These say that the route's device cannot segment; or that a packet is too long for it.
        if at_once && !matches!(self.send(bytes), Err(Errno::IO | Errno::INVAL)) {
            return;
        }
        let mut all_went = true;
        for packet in bytes.chunks_mut(self.segment) {
            if has_several {
                self.envelope.seal(0, packet);
            }
            all_went &= self.send(packet).is_ok();
        }
        if at_once && all_went {
            self.udp.segments.store(false, Ordering::Relaxed);
        }
    }

    fn datagrams<'a>(&'a self, bytes: &'a [u8]) -> Datagrams<'a> {
        Datagrams { envelope: &self.envelope, marks: self.marks, bytes, segment: self.segment }
    }

    fn send(&self, bytes: &[u8]) -> Result<(), Errno> {
        self.udp.note_traffic();
        let datagrams = self.datagrams(bytes);
        datagrams.capture(&self.process.captures);
        let run = Run { to: self.to, marks: self.marks, bytes, segment: self.segment };
        let outcome = match self.flow {
            Some(flow) => self.udp.unsent.send(flow, run),
            None => run.send(self.socket),
        };
        if self.udp.is_congested() {
            self.process.progress.ring();
        }
        datagrams.sent(&self.process.log, outcome);
        outcome
    }
}
