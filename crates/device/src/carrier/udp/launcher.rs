//! A launcher's part in its address's port. It has no adapter, and so only stands by.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Instant;

use softverbs_observe::Error;
use softverbs_os::fabric::{Fabric, SharedPort};
use softverbs_os::poller::Poller;
use softverbs_os::settings::Settings;
use softverbs_os::thread;
use softverbs_os::udp::{Batch, Interface, Marks, Run, Socket};
use softverbs_proto::ids::{Gid, Psn};
use softverbs_wire::capture::exchange::management;
use softverbs_wire::mad::Mad;
use softverbs_wire::packet::{Envelope, UDP_PORT};

use super::inbox::check;
use super::standby::{Disconnects, Standby, answer};

const OTHER_PROCESSES: u64 = 0;
const PACKETS: u64 = 1;

/// Dropping it tells other hosts of the processes that have been killed by then.
pub struct LauncherStandby {
    shared: Arc<Shared>,
    /// Absent if enough launchers have a share already, and once the thread has taken it.
    share: Option<(SharedPort, Standby)>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    fabric: Fabric,
    sender: Socket,
    poller: Poller,
    is_stopping: AtomicBool,
}

impl LauncherStandby {
    /// `None` if the settings have no wire.
    pub fn join(settings: &Settings) -> Result<Option<Self>, Error> {
        let Some(Interface { uplink, .. }) = settings.interface()? else { return Ok(None) };
        let (fabric, poller) = (Fabric::join(settings)?, Poller::new()?);
        let sender = Socket::bind(Interface::socket_address(&uplink, 0), false)?;
        sender.refuse_input();
        // If the port cannot be had, the command's own processes say why.
        let port = fabric.share_port(Interface::socket_address(&uplink, UDP_PORT));
        let mut share = None;
        if let Some(port) = port.ok().filter(SharedPort::keep_for_launcher) {
            port.socket.prepare_to_receive(settings.wire_offload);
            poller.watch_level(&port.socket, PACKETS)?;
            let standby = Standby::new(&port, &poller, OTHER_PROCESSES)?;
            share = Some((port, standby));
        }
        let shared = Arc::new(Shared { fabric, sender, poller, is_stopping: false.into() });
        Ok(Some(Self { shared, share, thread: None }))
    }

    /// Starts its thread. That is a step of its own, since a launcher forks before it has one.
    pub fn start(&mut self) {
        let Some((port, standby)) = self.share.take() else { return };
        let shared = self.shared.clone();
        self.thread = thread::spawn("softverbs", move || shared.serve(port, standby)).ok();
    }
}

impl Drop for LauncherStandby {
    fn drop(&mut self) {
        let shared = &*self.shared;
        // Release: pairs with the load in `serve`.
        shared.is_stopping.store(true, Ordering::Release);
        shared.poller.wake();
        let _ = self.thread.take().map(JoinHandle::join);
        shared.finish(Disconnects::default());
    }
}

impl Shared {
    fn address(&self) -> SocketAddr {
        self.sender.address()
    }

    fn serve(&self, port: SharedPort, mut standby: Standby) {
        let mut batch = Batch::default();
        while !self.is_stopping.load(Ordering::Acquire) {
            let timeout =
                standby.work(&self.fabric, &port, &self.poller, |host, mad| self.send(host, mad));
            self.poller.wait(timeout, |token| match token {
                PACKETS => self.answer_packets(&port, &mut batch),
                _ => standby.handle_sockets(&port, &self.poller),
            });
            if std::mem::take(&mut standby.watch.is_wanted_elsewhere) && port.has_only_launchers() {
                break;
            }
        }
        drop((port, standby.watch));
        self.finish(standby.disconnects);
    }

    fn finish(&self, mut disconnects: Disconnects) {
        disconnects.collect(&self.fabric, self.address().ip(), Instant::now());
        let send = |host, mad: &Mad| self.send(host, mad);
        while let Some(due) = disconnects.send(&self.fabric, Instant::now(), send) {
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
    }

    fn answer_packets(&self, port: &SharedPort, batch: &mut Batch) {
        let own = self.address().ip();
        for arrival in batch.fill(&port.socket) {
            let (source, source_port) = (arrival.source.ip().into(), arrival.source.port());
            let envelope = Envelope { source, destination: own.into(), source_port };
            for datagram in arrival.bytes.chunks(arrival.segment) {
                if let Ok(packet) = check(&envelope, 0, datagram)
                    && let Some(mad) = answer(&self.fabric, own, &packet.headers, packet.payload)
                {
                    self.send(source, &mad);
                }
            }
        }
    }

    fn send(&self, host: Gid, mad: &Mad) {
        let (source, source_port) = (self.address().ip().into(), self.address().port());
        let (envelope, mut bytes) =
            (Envelope { source, destination: host, source_port }, Vec::new());
        management(mad, Psn::default()).encode(&envelope, 0, &mut bytes);
        let to = self.sender.neighbour(host.ip(), UDP_PORT);
        let _ = self.sender.send(to, Marks::default(), Run { bytes: &bytes, segment: bytes.len() });
    }
}
