//! Frames packets back to back, so that the kernel takes a *run* of them as one datagram to segment.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use softverbs_observe::explain::wire::Datagrams;
use softverbs_os::Errno;
use softverbs_os::sync::BriefGuard;
use softverbs_os::udp::{MOST_RUNS, Marks, Run, Socket};
use softverbs_proto::grh::Grh;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_proto::qp::QpAttr;
use softverbs_proto::statistics::Way;
use softverbs_wire::packet::{BTH_LEN, Bth, Envelope, Headers, UDP_PORT, finish_icrc};

use super::port::{Buffer, Port};
use super::tally::PacketTally;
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

/// The lengths of a run and of its first packet. All have the latter but the last, which may be shorter.
#[derive(Clone, Copy, Default)]
struct RunShape {
    len: u16,
    segment: u16,
}

/// Dropping it sends what it holds. A packet that the kernel does not take is lost.
pub struct Outbox<'a> {
    process: &'a Process,
    udp: &'a Port,
    buffer: BriefGuard<'a, Buffer>,
    to: Destination,
    /// The socket and the addresses of the packets that it holds.
    flow: Option<&'a Arc<Socket>>,
    envelope: Envelope,
    /// The runs that it holds. Those after the open one are empty.
    runs: [RunShape; MOST_RUNS],
    open: usize,
    /// Their bytes together.
    len: usize,
    /// How many packets the open run has. The kernel numbers them from zero, so this is also the IPv4
    /// identification of the next.
    packets: u16,
    /// How many more it can take.
    room: u16,
    tally: PacketTally,
    /// A fault rule has taken the sender's port down, so nothing leaves.
    pub is_unplugged: bool,
}

impl<'a> Outbox<'a> {
    /// The caller may hold a QP, but takes none until it has dropped the result.
    pub fn new(process: &'a Process, udp: &'a Port, to: Destination) -> Self {
        Self {
            process,
            udp,
            buffer: udp.buffers[lane()].lock(),
            to,
            flow: None,
            envelope: Envelope { source: udp.address, destination: to.host, source_port: UDP_PORT },
            runs: Default::default(),
            open: 0,
            len: 0,
            packets: 0,
            room: 0,
            tally: PacketTally::default(),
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
        self.make_room(size);
        let (start, Buffer { bytes, crcs }) = (headers.encoded_len(), &mut *self.buffer);
        let datagram = &mut bytes[self.len..][..size];
        headers.frame(len, datagram);
        let (head, &last) = datagram[..start].split_last_chunk().expect("every packet has a BTH");
        let (done, crc) = (head.len(), crcs.start(self.envelope, self.packets, head, size));
        let crc = crc.expect("every packet has a BTH");
        match fill(&mut datagram[start..][..len], (crc, last))? {
            Some(crc) => finish_icrc(crc, &mut datagram[start + len..]),
            None => finish_icrc(crc, &mut datagram[done..]),
        }
        self.note_added(headers, len, 1);
        Ok(())
    }

    /// Adds `count` middle packets of an RC message, which differ from `first` only in their PSNs, and
    /// have `len` bytes each. `fill` gets each one's index too. Returns how many it has supplied.
    #[inline(always)]
    pub fn push_middle<E>(
        &mut self,
        first: &Headers,
        (len, count): (usize, u32),
        mut fill: impl FnMut(u32, &mut [u8], (u32, [u8; 4])) -> Result<Option<u32>, E>,
    ) -> u32 {
        let (size, mut done) = (first.datagram_len(len), 0);
        let [fixed @ .., _, _, _, _] = first.encode_bth(len);
        while done < count {
            let room = u32::from(self.make_room(size)).min(count - done) as u16;
            let Buffer { bytes, crcs } = &mut *self.buffer;
            let (start, mut added) = (crcs.before_psn(self.envelope, fixed, size), 0);
            for datagram in bytes[self.len..][..size * usize::from(room)].chunks_exact_mut(size) {
                let bth = Bth { psn: first.bth.psn.after(done), ..first.bth };
                let [.., b8, b9, b10, b11] = Headers { bth, ..*first }.encode_bth(len);
                let (crc, last) = (start.with_id(self.packets + added), [b8, b9, b10, b11]);
                datagram[..fixed.len()].copy_from_slice(&fixed);
                datagram[fixed.len()..BTH_LEN].copy_from_slice(&last);
                match fill(done, &mut datagram[BTH_LEN..][..len], (crc, last)) {
                    Ok(Some(crc)) => finish_icrc(crc, &mut datagram[BTH_LEN + len..]),
                    Ok(None) => finish_icrc(crc, &mut datagram[fixed.len()..]),
                    Err(_) => break,
                }
                (done, added) = (done + 1, added + 1);
            }
            self.note_added(first, len, added);
            if added < room {
                break;
            }
        }
        done
    }

    /// Returns how many packets of this size the open run can take, which is at least one.
    #[inline(always)]
    fn make_room(&mut self, size: usize) -> u16 {
        let segment = usize::from(self.runs[self.open].segment);
        if self.room == 0 || size > segment {
            self.open_run(size);
        } else if size < segment {
            self.room = 1;
        }
        self.room
    }

    #[inline(always)]
    fn note_added(&mut self, headers: &Headers, len: usize, count: u16) {
        let bytes = headers.datagram_len(len) * usize::from(count);
        self.len += bytes;
        self.runs[self.open].len += bytes as u16;
        (self.packets, self.room) = (self.packets + count, self.room - count);
        self.tally.add_many(headers, len, count.into());
    }

    /// Begins a run whose first packet has this size.
    fn open_run(&mut self, size: usize) {
        if self.packets > 0 && self.open + 1 == MOST_RUNS {
            self.flush();
        } else if self.packets > 0 {
            self.open += 1;
        }
        let most = if self.udp.segments.load(Ordering::Relaxed) { MOST_PACKETS } else { 1 };
        self.runs[self.open].segment = size as u16;
        (self.packets, self.room) = (0, (MOST_BYTES / size).min(most) as u16);
        if self.len == 0 {
            self.flow = self.udp.flow(self.to.qpn);
            self.envelope.source_port = self.flow.map_or(UDP_PORT, |flow| flow.address().port());
            if self.buffer.bytes.is_empty() {
                self.buffer.bytes = vec![0; MOST_RUNS * MOST_BYTES];
            }
        }
    }

    fn flush(&mut self) {
        let (len, shapes) = (std::mem::take(&mut self.len), std::mem::take(&mut self.runs));
        self.open = 0;
        if len == 0 || self.is_unplugged {
            return;
        }
        let Some(port) = &*self.udp.port.load() else { return };
        let Self { process, udp, flow, envelope, to: Destination { host, marks, .. }, .. } = *self;
        let socket = flow.map_or(&port.socket, |flow| flow);
        let to = socket.neighbour(host.ip(), UDP_PORT);
        let call = Call { process, udp, flow, socket, envelope, to, marks };
        let mut rest = &mut self.buffer.bytes[..len];
        let mut runs = shapes.map(|RunShape { len, segment }| {
            (rest.split_off_mut(..len.into()).unwrap_or_default(), usize::from(segment))
        });
        let runs = &mut runs[..shapes.iter().filter(|run| run.len > 0).count()];
        let sent = if runs.len() > 1 { call.try_send_runs(runs) } else { 0 };
        runs[sent..].iter_mut().for_each(|(bytes, segment)| call.send_run(bytes, *segment));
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
}

impl Call<'_> {
    /// Sends the runs at once while nothing stands in the way, and returns their number.
    fn try_send_runs(&self, runs: &[(&mut [u8], usize)]) -> usize {
        let runs = runs.iter().map(|(bytes, segment)| Run { bytes, segment: *segment });
        let is_plain = !self.udp.is_congested() && self.process.captures.files(None).is_none();
        let send = || self.socket.send_runs(self.to, self.marks, runs.clone()).ok();
        let count = is_plain.then(send).flatten().unwrap_or(0);
        for run in runs.take(count) {
            self.udp.note_traffic();
            self.datagrams(run).sent(&self.process.log, Ok(()));
        }
        count
    }

    fn send_run(&self, bytes: &mut [u8], segment: usize) {
        let has_several = bytes.len() > segment;
        let at_once = has_several && self.udp.segments.load(Ordering::Relaxed);
        // These say that the route's device cannot segment; or that a packet is too long for it.
        if at_once && !matches!(self.send(Run { bytes, segment }), Err(Errno::IO | Errno::INVAL)) {
            return;
        }
        let mut all_went = true;
        for bytes in bytes.chunks_mut(segment) {
            if has_several {
                self.envelope.seal(0, bytes);
            }
            all_went &= self.send(Run { bytes, segment }).is_ok();
        }
        if at_once && all_went {
            self.udp.segments.store(false, Ordering::Relaxed);
        }
    }

    fn datagrams<'a>(&'a self, Run { bytes, segment }: Run<'a>) -> Datagrams<'a> {
        Datagrams { envelope: &self.envelope, marks: self.marks, bytes, segment }
    }

    fn send(&self, run: Run<'_>) -> Result<(), Errno> {
        self.udp.note_traffic();
        let datagrams = self.datagrams(run);
        datagrams.capture(&self.process.captures);
        let outcome = match self.flow {
            Some(flow) => self.udp.unsent.send(flow, self.to, self.marks, run),
            None => self.socket.send(self.to, self.marks, run),
        };
        if self.udp.is_congested() {
            self.process.progress.ring();
        }
        datagrams.sent(&self.process.log, outcome);
        outcome
    }
}
