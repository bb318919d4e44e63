//! What processes tell each other over their sockets.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use softverbs_os::Errno;
use softverbs_os::fabric::MemberId;
use softverbs_os::fork::PrivateFd;
use softverbs_os::mapping::Mapped;
use softverbs_os::memory::ProcessMemory;
use softverbs_os::socket::{Connection, Received};
use softverbs_shm::segment::Segment;

use super::peer::Peer;
use super::peers::{LISTENER, Line, Sockets};
use crate::node::Node;
use crate::seam::status;
use crate::wire;

/// The fabric's table has made sure that both ends have the same version.
#[derive(Clone, Copy, Debug)]
pub enum Message {
    /// Comes first, with the sender's segment and, if it can give that, its memory.
    Hello(MemberId),
    /// Comes with the memory of a new link.
    Link {
        lane: usize,
    },
    /// Comes with a full link, from a process that is leaving. It is served after the others.
    LastLink,
    Wake,
    /// From `softverbs status`, which is no peer; and back, with the report.
    Inquiry,
}

impl Message {
    pub fn send(self, socket: &Connection, fds: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        let (kind, value) = match self {
            Self::Hello(member) => (1, member.raw()),
            Self::Link { lane } => (2, lane as u32),
            Self::Wake => (3, 0),
            Self::Inquiry => (4, 0),
            Self::LastLink => (5, 0),
        };
        socket.send(kind << 32 | u64::from(value), fds)
    }

    fn parse(word: u64) -> Option<Self> {
        match (word >> 32, word as u32) {
            (1, member) => MemberId::from_raw(member).map(Self::Hello),
            (2, lane) => Some(Self::Link { lane: lane as usize }),
            (3, _) => Some(Self::Wake),
            (4, _) => Some(Self::Inquiry),
            (5, _) => Some(Self::LastLink),
            _ => None,
        }
    }
}

impl Node {
    pub(super) fn call(&self, sockets: &mut Sockets, member: MemberId) -> Result<Arc<Peer>, Errno> {
        let connection = Arc::new(self.fabric.connect(member)?);
        self.greet(&connection)?;
        let peer = Peer::new(member, Some(connection.clone()));
        self.add_line(sockets, Line { connection, peer: Some(peer.clone()) })?;
        self.peers.enlist(sockets, &peer);
        Ok(peer)
    }

    fn greet(&self, connection: &Connection) -> Result<(), Errno> {
        let (hello, segment) = (Message::Hello(self.member), self.segment.file().as_fd());
        match ProcessMemory::open_own() {
            Some(memory) => hello.send(connection, &[segment, memory.as_fd()]),
            None => hello.send(connection, &[segment]),
        }
    }

    fn add_line(&self, sockets: &mut Sockets, line: Line) -> Result<(), Errno> {
        let token = self.numbers.serial();
        self.progress.poller.watch(&*line.connection, token)?;
        sockets.lines.insert(token, line);
        Ok(())
    }

    /// For the progress thread: deals with all that has arrived on the socket with this token.
    pub fn handle_socket(&self, token: u64) {
        if token == LISTENER {
            return self.accept_peers();
        } else if let Some(wire) = self.wire.as_ref().filter(|_| token >= wire::SOCKET) {
            return wire.handle_socket(token);
        }
        let Some(mut line) = self.peers.sockets.lock().lines.get(&token).cloned() else { return };
        loop {
            let outcome = match line.connection.receive() {
                Received::Nothing => return,
                Received::Closed => break,
                Received::Message(word, fds) => self.handle_message(token, &mut line, word, fds),
            };
            outcome.unwrap_or_else(|errno| self.report_trouble(errno));
        }
        self.peers.sockets.lock().lines.remove(&token);
        if let Some(peer) = &line.peer {
            self.bury(peer);
        }
    }

    pub fn accept_peers_if_behind(&self) {
        if self.peers.is_behind() {
            self.accept_peers();
        }
    }

    fn accept_peers(&self) {
        let sockets = &mut *self.peers.sockets.lock();
        let mut accept_all = || {
            while let Some(connection) =
                sockets.listener.as_ref().map_or(Ok(None), |it| it.accept())?
            {
                self.add_line(sockets, Line { connection: Arc::new(connection), peer: None })?;
            }
            Ok(())
        };
        let outcome = accept_all().inspect_err(|&errno| self.report_trouble(errno));
        self.peers.behind.store(outcome.is_err(), Ordering::Relaxed);
    }

    fn handle_message(
        &self,
        token: u64,
        line: &mut Line,
        word: u64,
        [first, second]: [Option<PrivateFd>; 2],
    ) -> Result<(), Errno> {
        // The kernel drops the descriptors that we have no room for.
        let file = first.map(Into::into).ok_or(Errno::MFILE);
        match (Message::parse(word), line.peer.clone()) {
            (Some(Message::Hello(member)), known) => {
                let peer = known.unwrap_or_else(|| self.answer(token, line, member));
                peer.introduce(Arc::new(Segment::open(file?)?), second.map(Into::into));
                peer.ring(self);
                self.relay_late_xrc_events();
            }
            (Some(Message::Link { lane }), Some(peer)) => {
                // Its other connection may have closed first, but what it sent must still arrive.
                self.peers.enlist(&mut self.peers.sockets.lock(), &peer);
                peer.adopt_link(lane, &file?)?;
            }
            (Some(Message::LastLink), Some(peer)) => {
                peer.last_links.lock().push(Mapped::new(&file?)?)
            }
            (Some(Message::Inquiry), None) => status::answer(self, &line.connection)?,
            _ => {}
        }
        Ok(())
    }

    /// Finds or makes the peer that has called us.
    fn answer(&self, token: u64, line: &mut Line, member: MemberId) -> Arc<Peer> {
        let sockets = &mut *self.peers.sockets.lock();
        let known = self.peers.roster().member(member).cloned();
        let peer = known.unwrap_or_else(|| {
            self.greet(&line.connection).unwrap_or_else(|errno| self.report_trouble(errno));
            Peer::new(member, Some(line.connection.clone()))
        });
        self.peers.enlist(sockets, &peer);
        line.peer = Some(peer.clone());
        sockets.lines.insert(token, line.clone());
        peer
    }
}
