//! This process's share of UDP port 4791, and the buffers and sockets that it sends from.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use softverbs_engine::packets::Sequencer;
use softverbs_observe::Error;
use softverbs_os::fabric::{BLOCK_BITS, Fabric, SharedPort};
use softverbs_os::poller::Poller;
use softverbs_os::settings::Settings;
use softverbs_os::sync::{BriefLock, Lock};
use softverbs_os::udp::{Batch, Interface, Socket, multicast};
use softverbs_proto::address::Mtu;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_shm::segment::LANES;
use softverbs_wire::packet::{IcrcCache, UDP_PORT};

use super::connection_table::{ConnectionTable, Ends};
use super::efa_hosts::EfaHosts;
use super::groups::Groups;
use super::standby::Standby;
use super::unsent::Unsent;
use super::watch::Watch;
use crate::process::Process;
use crate::process::lanes::lane;
use crate::process::progress::{LONGEST_NAP, TICK};

/// The tokens that the progress thread's poller gives for the processes that share the port, and for
/// the UDP socket.
const OTHER_PROCESSES: u64 = u64::MAX - 1;
pub const SOCKET: u64 = u64::MAX - 2;
/// Each round of a window costs the sender a few system calls, which are negligible beside this much.
const LARGEST_WINDOW: usize = 4 << 20;

/// Source ports, chosen by the process that a packet goes to. The receiving kernel may join packets
/// from one port, and then gives them all to the process that the first is for. The first
/// port is for QP1.
const FLOWS: usize = 17;

/// What an outbox works with.
#[derive(Default)]
#[repr(align(128))]
pub struct Buffer {
    /// Allocated on first use.
    pub bytes: Vec<u8>,
    pub crcs: IcrcCache,
}

/// What owes responses to another host.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Responder {
    /// By its index.
    Qp(u32),
    XrcTarget(Qpn),
    Connection(Ends),
}

pub struct Port {
    pub address: Gid,
    ifindex: u32,
    /// The address, with no port.
    source: SocketAddr,
    /// Empty once the process has left its fabric.
    pub(super) port: ArcSwapOption<SharedPort>,
    /// So is this.
    pub(super) standby: Lock<Option<Standby>>,
    /// In bytes.
    largest_window: usize,
    pub(super) batch: Lock<Batch>,
    /// One of these is held for every copy to or from registered memory.
    pub(super) buffers: [BriefLock<Buffer>; LANES],
    /// Opened on first use; empty if that failed.
    flows: [OnceLock<Option<Arc<Socket>>>; FLOWS],
    pub(super) segments: AtomicBool,
    pub(super) unsent: Unsent,
    pub groups: Groups,
    pub efa_hosts: EfaHosts,
    /// These two are taken as a QP is. An XRC target has a sequencer in each process whose SRQs it
    /// fills, for the life of the target that is beside it.
    pub(super) connections: Lock<ConnectionTable>,
    pub xrc_sequencers: Lock<BTreeMap<Qpn, (u32, Sequencer)>>,
    /// The number of the latest connection that a DC or SRD initiator of ours has opened.
    last_connection: AtomicU32,
    responders: Lock<BTreeSet<Responder>>,
    has_responders: AtomicBool,
    /// The QP that stands in for QP1, or zero.
    manager: AtomicU32,
    /// Counts the system calls that have sent or received packets.
    traffic: AtomicU64,
    watch: Lock<Watch>,
}

impl Port {
    /// `None` if the settings ask for none.
    pub fn open(
        settings: &Settings,
        fabric: &Fabric,
        poller: &Poller,
    ) -> Result<Option<Box<Self>>, Error> {
        let Some(Interface { uplink, .. }) = settings.interface()? else { return Ok(None) };
        let port = fabric.share_port(Interface::socket_address(&uplink, UDP_PORT))?;
        let room = port.socket.prepare_to_receive(settings.wire_offload);
        let standby = Lock::new(Some(Standby::new(&port, poller, OTHER_PROCESSES)?));
        fabric.shuffle_blocks();
        Ok(Some(Box::new(Self {
            address: uplink.address,
            ifindex: uplink.ifindex,
            source: Interface::socket_address(&uplink, 0),
            segments: AtomicBool::new(settings.wire_offload && port.socket.can_segment()),
            port: ArcSwapOption::new(Some(Arc::new(port))),
            standby,
            // The peer's buffer is likely to be like ours, and the kernel's records take half of it.
            largest_window: (room / 2).min(LARGEST_WINDOW),
            batch: Lock::default(),
            buffers: Default::default(),
            flows: Default::default(),
            unsent: Unsent::default(),
            groups: Groups::new(uplink, SOCKET),
            efa_hosts: EfaHosts::default(),
            connections: Lock::default(),
            xrc_sequencers: Lock::default(),
            last_connection: AtomicU32::new(softverbs_os::random() as u32),
            responders: Lock::default(),
            has_responders: AtomicBool::new(false),
            manager: AtomicU32::new(0),
            traffic: AtomicU64::new(0),
            watch: Lock::default(),
        })))
    }

    /// Gives up the share, which objects that outlive their context would otherwise keep.
    pub fn close(&self) {
        self.port.store(None);
        *self.standby.lock() = None;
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

    /// Whether another thread is dealing with packets that it has read.
    pub fn is_being_read(&self) -> bool {
        self.batch.try_lock().is_none()
    }

    pub fn traffic(&self) -> u64 {
        self.traffic.load(Ordering::Relaxed)
    }

    pub(super) fn note_traffic(&self) {
        self.traffic.store(self.traffic().wrapping_add(1), Ordering::Relaxed);
    }

    /// The socket to send to this QP from. `None` if there is no descriptor to spare: then the
    /// port's own socket serves.
    pub(super) fn flow(&self, qpn: Qpn) -> Option<&Arc<Socket>> {
        let block = (qpn.get() >> BLOCK_BITS).checked_sub(1);
        let open = || {
            let socket = Socket::bind(self.source, false).ok()?;
            socket.refuse_input();
            multicast::send_on(&socket, self.ifindex);
            Some(Arc::new(socket))
        };
        self.flows[block.map_or(0, |block| 1 + block as usize % (FLOWS - 1))]
            .get_or_init(open)
            .as_ref()
    }

    /// Notices the processes that come to the port or leave it. Packets are read by [`super::inbox`].
    pub fn handle_socket(&self, poller: &Poller, token: u64) {
        if let (OTHER_PROCESSES, Some(port)) = (token, &*self.port.load()) {
            self.standby.lock().iter_mut().for_each(|it| it.handle_sockets(port, poller));
        }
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

    pub fn next_connection(&self) -> u32 {
        self.last_connection.fetch_add(1, Ordering::Relaxed).wrapping_add(1)
    }

    /// Has it send more responses in the next pass.
    pub fn add_responder(&self, process: &Process, responder: Responder) {
        self.responders.lock().insert(responder);
        self.has_responders.store(true, Ordering::Relaxed);
        process.progress.ring();
    }

    /// Those that have been added. For the sake of a process that ends in a signal handler, this
    /// waits for no lock.
    #[inline]
    pub fn take_responders(&self) -> Option<BTreeSet<Responder>> {
        let responders =
            self.has_responders.load(Ordering::Relaxed).then(|| self.responders.try_lock());
        let mut responders = responders.flatten()?;
        self.has_responders.store(false, Ordering::Relaxed);
        Some(std::mem::take(&mut responders))
    }

    /// Whether the calling thread could send without waiting for a lock.
    pub fn is_free(&self) -> bool {
        self.buffers[lane()].try_lock().is_some()
    }

    /// For a process that is about to end: sends the datagrams that wait for room.
    pub fn finish(&self) {
        self.unsent.finish();
    }

    /// The progress thread has executed a request that no poller would have.
    pub fn note_thread_needed(&self) {
        self.watch.lock().note_needed();
    }

    /// For the progress thread, before it waits for `timeout`. Returns how long it may.
    pub fn before_wait(&self, process: &Process, timeout: Option<Duration>) -> Option<Duration> {
        let watch = &mut *self.watch.lock();
        let stands_by = process.progress.program_polls()
            && timeout.is_some_and(|timeout| timeout <= LONGEST_NAP)
            && !watch.was_needed_lately();
        // Watching costs the kernel time for each arrival, and only a thread that sleeps needs it.
        self.set_watch(process, watch, !stands_by && timeout != Some(Duration::ZERO));
        let has_work = self.has_responders.load(Ordering::Relaxed) || self.is_congested();
        timeout.into_iter().chain(has_work.then_some(TICK)).min()
    }

    /// The program is about to sleep, so packets must wake the progress thread.
    pub fn watch_for_packets(&self, process: &Process) {
        self.set_watch(process, &mut self.watch.lock(), true);
    }

    fn set_watch(&self, process: &Process, watch: &mut Watch, is_on: bool) {
        if let Some(port) = &*self.port.load() {
            watch.set(&process.progress.poller, (&port.socket, SOCKET), is_on);
        }
    }
}
