//! The RoCEv2 carrier: packets in UDP datagrams, to and from other hosts.
//!
//! Whoever polls reads the socket and executes what it finds. The progress thread does so while
//! nobody polls, and only then asks the kernel to wake it for a packet.

mod inbox;
pub mod outbox;
pub mod target;
mod unsent;
mod watch;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use softverbs_os::fabric::{Fabric, SharedPort};
use softverbs_os::poller::Poller;
use softverbs_os::settings::Settings;
use softverbs_os::sync::{BriefLock, Lock};
use softverbs_os::udp::{Batch, Interface, Socket};
use softverbs_proto::address::Mtu;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_shm::segment::LANES;
use softverbs_wire::packet::UDP_PORT;

use crate::Error;
pub use inbox::{Incoming, Reader};
use outbox::{Buffer, FLOWS};
use unsent::Unsent;
use watch::Watch;

/// The tokens that the progress thread's poller gives for the door and for the UDP socket.
const DOOR: u64 = u64::MAX - 1;
pub const SOCKET: u64 = u64::MAX - 2;
/// More in flight than this gains nothing between hosts that are near each other.
const LARGEST_WINDOW: usize = 1 << 20;

pub struct Wire {
    address: Gid,
    /// The address, with no port.
    source: SocketAddr,
    /// Empty once the node has stopped.
    port: ArcSwapOption<SharedPort>,
    /// In bytes.
    largest_window: usize,
    batch: Lock<Batch>,
    /// One of these is held for every copy to or from registered memory.
    buffers: [BriefLock<Buffer>; LANES],
    /// Opened on first use; empty if that failed.
    flows: [OnceLock<Option<Arc<Socket>>>; FLOWS],
    segments: AtomicBool,
    unsent: Unsent,
    /// The indices of QPs that have a response to send.
    debtors: Lock<VecDeque<u32>>,
    has_debtors: AtomicBool,
    /// The QP that stands in for QP1, or zero.
    manager: AtomicU32,
    /// Changes with every arrival.
    traffic: AtomicU64,
    watch: Lock<Watch>,
}

impl Wire {
    /// `None` if the settings ask for none.
    pub fn open(
        settings: &Settings,
        fabric: &Fabric,
        poller: &Poller,
    ) -> Result<Option<Box<Self>>, Error> {
        let Some(Interface { uplink, .. }) = settings.interface()? else { return Ok(None) };
        let port = fabric.share_port(Interface::socket_address(&uplink, UDP_PORT))?;
        let room = port.socket.prepare_to_receive(settings.wire_offload);
        poller.watch(port.door(), DOOR)?;
        fabric.shuffle_blocks();
        Ok(Some(Box::new(Self {
            address: uplink.address,
            source: Interface::socket_address(&uplink, 0),
            segments: AtomicBool::new(settings.wire_offload && port.socket.can_segment()),
            port: ArcSwapOption::new(Some(Arc::new(port))),
            // The peer's buffer is likely to be like ours, and the kernel's records take half of it.
            largest_window: (room / 2).min(LARGEST_WINDOW),
            batch: Lock::default(),
            buffers: Default::default(),
            flows: Default::default(),
            unsent: Unsent::default(),
            debtors: Lock::default(),
            has_debtors: AtomicBool::new(false),
            manager: AtomicU32::new(0),
            traffic: AtomicU64::new(0),
            watch: Lock::default(),
        })))
    }

    /// Gives up the seat, which objects that outlive their context would otherwise keep.
    pub fn close(&self) {
        self.port.store(None);
    }

    /// In packets.
    pub fn largest_window(&self, mtu: Mtu) -> u32 {
        // A small packet takes as much of a socket's buffer as one of a kilobyte.
        (self.largest_window / mtu.bytes().max(1024) as usize) as u32
    }

    /// Whether datagrams wait for room in their socket.
    pub fn is_congested(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn traffic(&self) -> u64 {
        self.traffic.load(Ordering::Relaxed)
    }

    /// Lets the processes join that wait to share the port. Packets wait for [`Self::look_in`].
    pub fn handle_socket(&self, token: u64) {
        self.port.load().iter().filter(|_| token == DOOR).for_each(|port| port.welcome());
    }

    /// From now on, the packets for this block of QP numbers come to this process.
    pub fn attract_block(&self, block: u32) -> Result<(), Error> {
        Ok(self.port.load().iter().try_for_each(|port| port.attract_block(block))?)
    }

    /// From now on, so do those for QP1.
    pub fn attract_qp1(&self) -> Result<(), Error> {
        Ok(self.port.load().iter().try_for_each(|port| port.attract_qp1())?)
    }

    /// The QP sends as QP1, and gets what comes to this process for that.
    pub fn set_manager(&self, qpn: Qpn) {
        self.manager.store(qpn.get(), Ordering::Relaxed);
    }

    pub fn manager(&self) -> Qpn {
        Qpn::new(self.manager.load(Ordering::Relaxed))
    }

    /// Returns once no copy goes on that began before the call.
    pub fn wait_for_copies(&self) {
        self.buffers.iter().for_each(|buffer| drop(buffer.lock()));
    }

    /// Has the QP with this index respond in the next pass.
    pub fn note_debt(&self, index: u32) {
        self.debtors.lock().push_back(index);
        self.has_debtors.store(true, Ordering::Relaxed);
    }
}
