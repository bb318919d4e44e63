//! A refusal in words: the facts of both ends, and the likely cure.

use std::sync::atomic::Ordering;

use softverbs_proto::grh::GRH_LEN;
use softverbs_proto::ids::{Key, PdId, Qpn};
use softverbs_proto::qp::Transport;
use softverbs_proto::region::Access;
use softverbs_proto::responder::{Refusal, Request, Responder};
use softverbs_proto::route::{ROCE_V1_SIDE, Route, without_side};
use softverbs_proto::work::{Opcode, Sge};
use softverbs_shm::qp::Snapshot;
use softverbs_shm::receive::{Receive, ReceiveQueue};
use softverbs_shm::segment::Segment;

use super::keys::KeyUse;
use crate::Regions;
use crate::journal::ProcessName;

/// UCX 1.22 sends this placeholder where it has no key for its fence, and then hangs.
const UCX_FENCE: (Opcode, u64, u32) = (Opcode::Read, 0, 0xff);

/// A request at its target.
pub struct RefusedRequest<'a> {
    pub request: &'a Request,
    pub segment: &'a Segment,
    /// `None` if there is no such QP.
    pub qp: Option<Snapshot>,
    /// The receive that it has taken.
    pub receive: Option<(ReceiveQueue<'a>, Receive<'a>)>,
}

/// For when nothing is known of the target.
pub fn briefly(refusal: Refusal, qpn: Qpn) -> String {
    match refusal {
        Refusal::NoReceive => format!("QP {qpn} has no receive posted; {POST_RECEIVES}"),
        _ => format!("QP {qpn} refused it ({refusal:?}); `softverbs status` shows that side"),
    }
}

const POST_RECEIVES: &str = "post receives before the peer sends, and repost them as they complete";

impl RefusedRequest<'_> {
    /// Whether the target QP did exist, and has been destroyed, reset or flushed.
    pub fn is_torn_down(&self, refusal: Refusal) -> bool {
        let Some((_, record)) = self.segment.qp(self.request.dest_qpn) else { return false };
        match refusal {
            Refusal::NoSuchQp => record.identity().is_none() && record.progress().life > 0,
            Refusal::NotReady => record.progress().life > 0,
            other => other == Refusal::InError,
        }
    }

    pub fn explain(&self, refusal: Refusal) -> String {
        let (qpn, owner) = (self.request.dest_qpn, ProcessName::owner_of(self.segment));
        let Some(qp) = &self.qp else {
            return if self.request.transport == Transport::XrcSend {
                format!(
                    "there is no XRC target QP {qpn}; it ends when its last handle is destroyed"
                )
            } else if self.is_torn_down(Refusal::NoSuchQp) {
                format!("{owner} has destroyed QP {qpn}; tear down once both ends are done")
            } else {
                format!("{owner} has no QP {qpn}; check the QP number that was exchanged")
            };
        };
        let queue = self.segment.receive_queue(qp.identity.receive_queue);
        let record = self.segment.qp(qpn).map(|(_, record)| record);
        let target = TargetQp {
            request: self.request,
            qp: &qp.responder,
            regions: self.segment,
            receives_posted: queue.map_or(0, |queue| queue.posts()),
            receive: self.receive.map(|(queue, receive)| (queue.pd(), receive.sges().collect())),
            dc_key: record.map_or(0, |record| record.dc_key.load(Ordering::Relaxed)),
        };
        target.explain(refusal)
    }
}

/// A request, and the facts of the QP that has refused it.
pub struct TargetQp<'a> {
    pub request: &'a Request,
    pub qp: &'a Responder,
    pub regions: &'a dyn Regions,
    /// How many its receive queue has ever had.
    pub receives_posted: u64,
    /// The receive that the request has taken: its queue's PD, and its buffers.
    pub receive: Option<(PdId, Vec<Sge>)>,
    pub dc_key: u64,
}

impl TargetQp<'_> {
    pub fn explain(&self, refusal: Refusal) -> String {
        let (request, qp, owner) = (self.request, self.qp, self.regions.owner());
        let target = &format!("QP {} of {owner}", request.dest_qpn);
        match refusal {
            Refusal::NoSuchQp if request.route.reaches(qp.adapter ^ ROCE_V1_SIDE) => {
                let [ours, theirs] = if qp.adapter < ROCE_V1_SIDE { [1, 2] } else { [2, 1] };
                format!(
                    "it is sent by RoCE v{ours}, but {target} is connected by RoCE v{theirs}; give both \
                     ends a GID index of one type"
                )
            }
            Refusal::NoSuchQp => {
                let led_to = match request.route {
                    Route::Adapter(id) => format!("adapter {}", without_side(id)),
                    _ => "no adapter".into(),
                };
                format!(
                    "{target} is on adapter {}, but the address leads to {led_to}; use the LID or \
                     GID of the peer's own port",
                    without_side(qp.adapter)
                )
            }
            Refusal::NotReady => format!(
                "{target} is in the {} state; wait until the peer has reached RTR before sending",
                qp.state
            ),
            Refusal::InError => format!(
                "{target} is in the error state; it failed earlier, or the peer has disconnected"
            ),
            Refusal::WrongTransport if request.transport == Transport::Dci => format!(
                "{target} is of type {}; set remote_dctn to the number of a DC target",
                qp.transport
            ),
            Refusal::WrongTransport => format!(
                "{target} is of type {}, and the sender of type {}; create both alike",
                qp.transport, request.transport
            ),
            Refusal::WrongSource if request.transport == Transport::Dci => {
                format!(
                    "{target} cannot see its initiator; check `ulimit -n` and `ulimit -v` there"
                )
            }
            Refusal::WrongDcKey => format!(
                "{target} has the DC key {:#x}, and the request has another; set remote_dc_key to \
                 the target's dct_access_key",
                self.dc_key
            ),
            Refusal::UnknownPeer => format!(
                "the PD of {target} has no address handle for the sender's GID, and EFA \
                 needs one there for a read or a write; call ibv_create_ah at both ends"
            ),
            Refusal::WrongSource => format!(
                "{target} is connected to QP {}, not to QP {}; check its dest_qp_num",
                qp.peer, request.src_qpn
            ),
            Refusal::WrongQkey => format!(
                "it has Q_Key {:#x}, but {target} has Q_Key {:#x}; set remote_qkey to the \
                 receiver's qkey",
                if request.transport == Transport::Srd { request.qkey } else { request.key },
                qp.qkey
            ),
            Refusal::WrongPkey => format!(
                "it has P_Key {:#06x}, but {target} has P_Key {:#06x}; choose with pkey_index a \
                 partition that both are in, at least one as a full member",
                request.pkey.0, qp.pkey.0
            ),
            Refusal::OutOfSequence => format!(
                "it has PSN {:#x}, but {target} expects PSN {:#x}; each end's sq_psn must be the \
                 other's rq_psn",
                request.psn.get(),
                qp.expected_psn.get()
            ),
            Refusal::WrongMtu => format!(
                "the sender's path MTU is {}, but that of {target} is {}, and {} bytes need more \
                 than one packet; give both ends the same path_mtu",
                request.mtu.bytes(),
                qp.mtu.bytes(),
                request.total
            ),
            Refusal::WrongLength => format!("{target} got packets whose lengths do not add up"),
            Refusal::Forbidden => {
                let right = request.remote_access();
                let resources = match request.opcode.returns_data() {
                    true => ", and make sure that its max_dest_rd_atomic is not 0",
                    false => "",
                };
                format!("{target} lacks {right}; add that to its qp_access_flags{resources}")
            }
            Refusal::TooManyReads => format!(
                "{target} has max_dest_rd_atomic {}, but this request came while it was answering \
                 {} reads or atomics; make the sender's max_rd_atomic (rdma_cm's initiator_depth) \
                 no greater than that",
                qp.max_dest_rd_atomic,
                request.imm.max(qp.max_dest_rd_atomic.into())
            ),
            Refusal::Misaligned => format!(
                "the word at {:#x} is not aligned to 8 bytes in the memory behind {target}; align \
                 what atomics work on",
                request.va
            ),
            Refusal::RemoteKey(_) if (request.opcode, request.va, request.key) == UCX_FENCE => {
                "it reads address 0 under rkey 0xff, as UCX's fence does on all adapters but \
                 NVIDIA's; set UCX_FENCE_MODE=weak"
                    .into()
            }
            Refusal::RemoteKey(fault) => self.remote_key(request.key, qp).explain(fault),
            Refusal::InvalidateKey(fault) => {
                format!("cannot invalidate: {}", self.remote_key(request.imm, qp).explain(fault))
            }
            Refusal::ReceiveTooSmall => self.explain_room(target),
            Refusal::ReceiveKey(fault) => match self.faulty_buffer() {
                Some(buffer) => format!("the receive is at fault: {}", buffer.explain(fault)),
                None => briefly(refusal, request.dest_qpn),
            },
            Refusal::NoSuchSrq => format!(
                "the XRC domain of {target} has no SRQ {}; set remote_srqn to what \
                 ibv_get_srq_num gave the peer",
                request.srqn
            ),
            Refusal::NoReceive if request.transport == Transport::XrcSend => {
                format!(
                    "XRC SRQ {} of {owner} has no receive posted; {POST_RECEIVES}",
                    request.srqn
                )
            }
            Refusal::NoReceive => match self.receives_posted {
                0 => format!("{target} has no receive posted, and never had one; {POST_RECEIVES}"),
                all => {
                    format!("{target} has no receive posted, all {all} being used; {POST_RECEIVES}")
                }
            },
        }
    }

    fn remote_key(&self, key: u32, qp: &Responder) -> KeyUse<'_> {
        KeyUse {
            regions: self.regions,
            field: "rkey",
            key: Key(key),
            pd: qp.pd,
            access: self.request.remote_access(),
            address: self.request.va,
            len: self.request.total,
        }
    }

    /// The receive's first bad buffer, or else its first.
    fn faulty_buffer(&self) -> Option<KeyUse<'_>> {
        let (pd, sges) = self.receive.as_ref()?;
        (sges.iter().filter(|sge| sge.length > 0))
            .map(|&sge| KeyUse::local(self.regions, *pd, Access::LOCAL_WRITE, sge))
            .min_by_key(|buffer| buffer.check().is_ok())
    }

    fn explain_room(&self, target: &str) -> String {
        let Some((_, sges)) = &self.receive else {
            return format!(
                "the message has {} bytes with its header, too many for the buffer that it matched \
                 at {target}; add a larger one",
                self.request.total
            );
        };
        let room: u64 = sges.iter().map(|sge| u64::from(sge.length)).sum();
        let needed = self.request.total.saturating_add(self.request.headroom());
        let message = match self.request.transport {
            Transport::Ud => {
                let len = needed.saturating_sub(GRH_LEN as u32);
                format!("{len} bytes and needs {needed} with the 40 for a datagram's GRH")
            }
            // No packet of a send tells how many follow.
            _ if self.request.route == Route::Wire && !self.request.is_last() => {
                format!("more than {} bytes", needed - 1)
            }
            _ => format!("{needed} bytes"),
        };
        format!(
            "the message has {message}, but the receive buffer at {target} holds {room}; post \
             larger receives"
        )
    }
}
