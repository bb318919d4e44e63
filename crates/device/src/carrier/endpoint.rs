//! A process together with its carriers: all that a QP needs in order to send.

use std::sync::Arc;

use softverbs_observe::Error;
use softverbs_os::fabric::{Fabric, Notice};
use softverbs_os::settings::Settings;
use softverbs_proto::ids::Qpn;
use softverbs_shm::segment::Segment;

use super::shm::{DelayLine, Peer, Peers};
use super::udp::Port;
use crate::process::Process;
use crate::process::progress::Progress;

pub struct Endpoint {
    pub process: Process,
    pub peers: Peers,
    pub delayed: DelayLine,
    /// Present under `--wire`.
    pub udp: Option<Box<Port>>,
}

impl Endpoint {
    pub fn join(settings: &Settings) -> Result<Self, Error> {
        let (fabric, segment) = (Fabric::join(settings)?, Segment::create()?);
        let progress = Progress::new()?;
        let udp = Port::open(settings, &fabric, &progress.poller)?;
        let (member, listener) = fabric.enrol()?;
        let process = Process::new(settings, fabric, member, segment, progress)?;
        Ok(Self {
            peers: Peers::new(&process, listener)?,
            delayed: DelayLine::default(),
            process,
            udp,
        })
    }

    /// A new QP's index in this process, and its number on the fabric.
    pub fn take_qp_number(&self) -> Result<(u32, Qpn), Error> {
        let Process { numbers, fabric, member, segment, .. } = &self.process;
        numbers.take_qp(fabric.block_bits(), |place| {
            let block = if place == 0 { member.first_block() } else { fabric.extend(*member)? };
            self.udp.iter().try_for_each(|udp| udp.attract_block(block))?;
            segment.add_block(block, fabric.block_bits(), place);
            Ok(block)
        })
    }

    /// The process that has the QP number, if any does. No call blocks, even if that is stopped.
    pub fn owner_of(&self, qpn: Qpn) -> Option<Arc<Peer>> {
        self.peers.owner_of(&self.process, qpn)
    }

    /// Whether a rule has taken down a port in the process that has this QP: by default the QP's own.
    pub fn is_unplugged(&self, qpn: Qpn, port: Option<u16>) -> bool {
        let own_port = |segment: &Segment| Some(segment.qp(qpn)?.1.identity()?.adapter);
        self.owner_of(qpn).is_some_and(|peer| {
            self.process.board.notice(peer.member).contains(Notice::PORT_DOWN)
                && peer.segment().is_none_or(|segment| {
                    port.or_else(|| own_port(segment))
                        .is_some_and(|port| segment.is_unplugged(port))
                })
        })
    }
}
