//! Shows the fragments that go through shared memory as packets, for `--capture`.

use std::sync::atomic::AtomicU8;

use softverbs_engine::requester::Fragment;
use softverbs_observe::capture::CaptureFiles;
use softverbs_os::mapping::to_vec;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::AddressVector;
use softverbs_proto::attributes::PortAttr;
use softverbs_proto::grh::{GRH_LEN, Grh};
use softverbs_proto::ids::{Lid, Qpn};
use softverbs_proto::qp::Transport;
use softverbs_proto::responder::{Refusal, Request};
use softverbs_proto::route::Route;
use softverbs_wire::capture::{Path, exchange};
use softverbs_wire::packet::{Nak, Syndrome};

use super::context::QpContext;
use super::frame;
use crate::carrier::shm::Response;
use crate::process::Process;
use crate::process::multicast::Members;

/// The addresses on the packets between two QPs.
pub fn link_path(
    process: &Process,
    adapter: Adapter,
    address: &AddressVector,
    ends: [Qpn; 2],
) -> Path {
    let path = Path::new(adapter, address, ends);
    let PortAttr { lid, lmc, .. } = process.subnet.port(adapter).attr();
    let slid = Lid(lid.0 | u16::from(address.src_path_bits) & ((1 << lmc) - 1));
    Path { slid, grh: path.grh.map(|grh| process.subnet.with_present_gid(adapter, grh)), ..path }
}

/// A fragment as a link would carry it, with its network header apart from its data.
pub struct Captured {
    files: CaptureFiles,
    path: Path,
    request: Request,
    /// The message sequence number of its response.
    msn: u32,
    /// The DC key, or the Q_Key of SRD.
    key: u64,
    /// Present on a raw packet QP, whose frame is shown as it is.
    frame: Option<Vec<u8>>,
}

impl Captured {
    /// `None` if nobody captures it. The connection manager records its own messages, by the paths
    /// that they stand for.
    #[cold]
    pub fn of(process: &Process, qp: &QpContext, fragment: &Fragment) -> Option<Self> {
        let (wqe, datagram) = (qp.wqe(fragment), qp.queue.datagrams.get(fragment.place));
        let files = match datagram.and_then(|datagram| datagram.group) {
            _ if qp.is_manager() || wqe.opcode.is_local() => None,
            Some(group) => {
                let members = process.multicast.members_of(group).ok().flatten();
                let members: &Members = &members.unwrap_or_default();
                process
                    .captures
                    .files(members.iter().filter_map(|&(_, qpn)| process.member_with(qpn)))
            }
            None if datagram.is_some() && qp.transport().is_connectionless() => {
                process.captures.files(datagram.and_then(|it| process.member_with(it.qpn)))
            }
            None => process.captures.files(qp.peer.as_ref().map(|peer| peer.member)),
        }?;
        let mut request = qp.request(fragment);
        let mut path = link_path(
            process,
            qp.setup.adapter,
            &qp.attr.address,
            [request.src_qpn, request.dest_qpn],
        );
        if let Some((datagram, target)) = datagram.zip(qp.queue.targets.get(fragment.place)) {
            path =
                Path { dlid: datagram.destination.dlid, sl: request.sl, grh: target.grh, ..path };
        } else if let Some(datagram) = datagram {
            let header = qp.queue.data(wqe).0.first_chunk().filter(|_| datagram.has_grh);
            let grh = match (datagram.destination.route, qp.setup.adapter) {
                (Route::Adapter(id), adapter) if adapter.is_efa() => {
                    let [sgid, dgid] = [adapter.port.id, id].map(Adapter::efa_gid);
                    Some(Grh { sgid, dgid, traffic_class: 0, flow_label: 0, hop_limit: 1 })
                }
                _ => header.and_then(Grh::parse),
            };
            path = Path { dlid: datagram.destination.dlid, sl: request.sl, grh, ..path };
            let len = request.mtu.bytes().min(wqe.len);
            request = Request { len, total: len, ..request };
        }
        let mut frame = (qp.transport() == Transport::RawPacket).then(Vec::new);
        if let Some(bytes) = &mut frame {
            frame::read(process, qp, fragment, bytes).ok()?;
        }
        let key = qp.queue.targets.get(fragment.place).map_or(0, |target| target.key);
        Some(Self { files, path, request, msn: qp.queue.number(0), key, frame })
    }

    /// It is about to be published. Recording it now puts it before whatever it leads to.
    pub fn record_request(&self, payload: &[AtomicU8]) {
        let data = to_vec(
            payload.get(if self.request.has_grh { GRH_LEN } else { 0 }..).unwrap_or_default(),
        );
        self.files.record(|file| {
            exchange::requests(&self.request, self.key, &data)
                .for_each(|packet| file.add(&self.path, &packet));
        });
    }

    /// It goes nowhere. Its buffers are not read, so its first packet is shown with zeros.
    pub fn record_loss(&self, why: &str) {
        if let Some(frame) = &self.frame {
            return self.files.record(|file| file.add_ethernet(frame, why));
        }
        let blank = vec![0; self.request.mtu.bytes() as usize];
        if let Some(packet) = exchange::requests(&self.request, self.key, &blank).next() {
            self.files.record(|file| file.add_noted(&self.path, &packet, why));
        }
    }

    pub fn record_nak(&self, syndrome: Syndrome, why: &str) {
        let packet = exchange::refusal(&self.request, syndrome, self.msn);
        self.files.record(|file| file.add_noted(&self.path.reversed(), &packet, why));
    }

    pub fn record_response(&self, response: &Response<'_>) {
        let data = match *response {
            Response::Data(data) if self.request.opcode.returns_data() => to_vec(data),
            Response::Data(_) | Response::Ack(_) => Vec::new(),
            Response::Refused(Refusal::OutOfSequence, ..) => {
                return self.record_nak(Syndrome::Nak(Nak::Sequence), "");
            }
            Response::Refused(refusal, rnr_timer, _) => {
                return Syndrome::of(refusal.answer_on(self.request.transport, rnr_timer))
                    .into_iter()
                    .for_each(|it| self.record_nak(it, ""));
            }
        };
        self.files.record(|file| {
            let packets = exchange::responses(&self.request, &data, self.msn);
            packets.for_each(|packet| file.add(&self.path.reversed(), &packet));
        });
    }
}
