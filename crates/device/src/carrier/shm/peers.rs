//! The peers that this process knows, and the connections over which it meets them.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::{ArcSwap, Guard};
use softverbs_os::Errno;
use softverbs_os::fabric::MemberId;
use softverbs_os::fork::PrivateFd;
use softverbs_os::mapping::Mapped;
use softverbs_os::memory::ProcessMemory;
use softverbs_os::socket::{Connection, Listener, Received};
use softverbs_os::sync::Lock;
use softverbs_proto::ids::Qpn;
use softverbs_shm::segment::Segment;

use super::message::{Message, Topic};
use super::peer::Peer;
use crate::process::Process;

/// The listener's token with the poller. Connections have serial numbers.
const LISTENER: u64 = 0;

/// Replaced as a whole, so that reading it takes no lock.
#[derive(Clone, Default)]
pub struct PeerList {
    pub all: Vec<Arc<Peer>>,
    by_block: BTreeMap<u32, Arc<Peer>>,
}

impl PeerList {
    pub fn member(&self, member: MemberId) -> Option<&Arc<Peer>> {
        self.all.iter().find(|peer| peer.member == member)
    }
}

/// A connection, and its peer once that has said who it is. Two processes that call each other at
/// the same moment have two.
#[derive(Clone)]
struct Session {
    connection: Arc<Connection>,
    peer: Option<Arc<Peer>>,
}

/// Its lock also orders changes to the list.
#[derive(Default)]
struct Sockets {
    listener: Option<Listener>,
    sessions: HashMap<u64, Session>,
}

/// What a socket has brought that others must act on.
pub enum SocketEvent<'a> {
    /// A peer has passed its segment.
    Introduced,
    Inquiry(Inquiry<'a>),
    Exited(&'a Arc<Peer>),
}

/// Someone asks for a report.
pub struct Inquiry<'a> {
    pub topic: Topic,
    pub connection: &'a Connection,
}

pub struct Peers {
    list: ArcSwap<PeerList>,
    sockets: Lock<Sockets>,
    /// A connection waits that we had no descriptor for.
    is_behind: AtomicBool,
    has_reported: AtomicBool,
}

impl Peers {
    pub fn new(process: &Process, listener: Listener) -> Result<Self, Errno> {
        process.progress.poller.watch(&listener, LISTENER)?;
        let this_process = Peer::new(process.member, None);
        this_process.introduce(process.segment.clone(), None);
        Ok(Self {
            list: ArcSwap::from_pointee(PeerList {
                all: vec![this_process],
                ..PeerList::default()
            }),
            sockets: Lock::new(Sockets { listener: Some(listener), sessions: HashMap::new() }),
            is_behind: AtomicBool::new(false),
            has_reported: AtomicBool::new(false),
        })
    }

    #[inline]
    pub fn list(&self) -> Guard<Arc<PeerList>> {
        self.list.load()
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind.load(Ordering::Relaxed)
    }

    fn change(&self, process: &Process, _held: &mut Sockets, change: impl FnOnce(&mut PeerList)) {
        let mut list = PeerList::clone(&self.list());
        change(&mut list);
        self.list.store(Arc::new(list));
        process.segment.ready.note_change();
    }

    fn add(&self, process: &Process, sockets: &mut Sockets, peer: &Arc<Peer>) {
        if !self.list().all.iter().any(|known| Arc::ptr_eq(known, peer)) {
            self.change(process, sockets, |list| list.all.push(peer.clone()));
        }
    }

    pub fn remove(&self, process: &Process, peer: &Arc<Peer>) {
        self.change(process, &mut self.sockets.lock(), |list| {
            list.all.retain(|known| !Arc::ptr_eq(known, peer));
            list.by_block.retain(|_, known| !Arc::ptr_eq(known, peer));
        });
    }

    /// Lets every peer know that this process has left.
    pub fn hang_up(&self, process: &Process) {
        let sockets = &mut *self.sockets.lock();
        *sockets = Sockets::default();
        self.change(process, sockets, |list| *list = PeerList::default());
    }

    /// The process that has the QP number, if any does. No call blocks, even if that is stopped.
    pub fn owner_of(&self, process: &Process, qpn: Qpn) -> Option<Arc<Peer>> {
        let block = process.fabric.block_of(qpn);
        let known = self.list().by_block.get(&block).cloned();
        known.or_else(|| self.find_owner(process, block))
    }

    #[cold]
    fn find_owner(&self, process: &Process, block: u32) -> Option<Arc<Peer>> {
        let member = process.fabric.owner(block)?;
        let sockets = &mut self.sockets.lock();
        let known = self.list().member(member).cloned();
        let peer = known.map_or_else(|| self.connect(process, sockets, member), Ok);
        let peer = peer.inspect_err(|&errno| self.report(process, errno)).ok()?;
        self.change(process, sockets, |list| drop(list.by_block.insert(block, peer.clone())));
        Some(peer)
    }

    /// Says once why peers cannot be reached, unless it is just that they have ended.
    #[cold]
    pub fn report(&self, process: &Process, errno: Errno) {
        let ended =
            [Errno::NOENT, Errno::CONNREFUSED, Errno::CONNRESET, Errno::PIPE].contains(&errno);
        if !ended && !self.has_reported.swap(true, Ordering::Relaxed) {
            process.log.say(format_args!(
                "cannot exchange data with another process: {errno}; each peer takes up to four \
                 descriptors and 70 MiB of address space, so check `ulimit -n` and `ulimit -v`"
            ));
        }
    }

    fn connect(
        &self,
        process: &Process,
        sockets: &mut Sockets,
        member: MemberId,
    ) -> Result<Arc<Peer>, Errno> {
        let connection = Arc::new(process.fabric.connect(member)?);
        greet(process, &connection)?;
        let peer = Peer::new(member, Some(connection.clone()));
        sockets.add(process, Session { connection, peer: Some(peer.clone()) })?;
        self.add(process, sockets, &peer);
        Ok(peer)
    }

    /// For the progress thread: deals with all that has arrived on the socket with this token.
    pub fn handle_socket(&self, process: &Process, token: u64, report: impl Fn(SocketEvent<'_>)) {
        if token == LISTENER {
            return self.accept(process);
        }
        let Some(mut session) = self.sockets.lock().sessions.get(&token).cloned() else { return };
        loop {
            let (message, fds) = match session.connection.receive() {
                Received::Nothing => return,
                Received::Closed => break,
                Received::Message(word, fds) => (Message::parse(word), fds),
            };
            match (message, self.handle_message(process, token, &mut session, message, fds)) {
                (_, Err(errno)) => self.report(process, errno),
                (Some(Message::Hello(_)), _) => report(SocketEvent::Introduced),
                // A process under `--real` asks for a QP on its adapter, and waits for a hang-up.
                (None, _) => break,
                (Some(Message::Inquiry(topic)), _) => {
                    report(SocketEvent::Inquiry(Inquiry {
                        topic,
                        connection: &session.connection,
                    }));
                }
                _ => {}
            }
        }
        self.sockets.lock().sessions.remove(&token);
        session.peer.iter().for_each(|peer| report(SocketEvent::Exited(peer)));
    }

    /// Accepts the connections that wait.
    pub fn accept(&self, process: &Process) {
        let sockets = &mut *self.sockets.lock();
        let mut accept_all = || {
            while let Some(connection) =
                sockets.listener.as_ref().map_or(Ok(None), |it| it.accept())?
            {
                sockets.add(process, Session { connection: Arc::new(connection), peer: None })?;
            }
            Ok(())
        };
        let outcome = accept_all().inspect_err(|&errno| self.report(process, errno));
        self.is_behind.store(outcome.is_err(), Ordering::Relaxed);
    }

    fn handle_message(
        &self,
        process: &Process,
        token: u64,
        session: &mut Session,
        message: Option<Message>,
        [first, second]: [Option<PrivateFd>; 2],
    ) -> Result<(), Errno> {
        // The kernel drops the descriptors that we have no room for.
        let file = first.map(Into::into).ok_or(Errno::MFILE);
        match (message, session.peer.clone()) {
            (Some(Message::Hello(member)), known) => {
                let peer = known.unwrap_or_else(|| self.answer(process, token, session, member));
                peer.introduce(Arc::new(Segment::open(file?)?), second.map(Into::into));
                peer.notify_of_requests(process);
            }
            (Some(Message::Link { lane }), Some(peer)) => {
                // Its other connection may have closed first, but what it sent must still arrive.
                self.add(process, &mut self.sockets.lock(), &peer);
                peer.adopt_link(lane, &file?)?;
                process.segment.ready.insert(peer.member);
            }
            (Some(Message::LastLink), Some(peer)) => {
                peer.last_links.lock().push(Mapped::new(&file?)?)
            }
            _ => {}
        }
        Ok(())
    }

    /// Finds or makes the peer that has connected to us.
    fn answer(
        &self,
        process: &Process,
        token: u64,
        session: &mut Session,
        member: MemberId,
    ) -> Arc<Peer> {
        let sockets = &mut *self.sockets.lock();
        let known = self.list().member(member).cloned();
        let peer = known.unwrap_or_else(|| {
            greet(process, &session.connection).unwrap_or_else(|errno| self.report(process, errno));
            Peer::new(member, Some(session.connection.clone()))
        });
        self.add(process, sockets, &peer);
        session.peer = Some(peer.clone());
        sockets.sessions.insert(token, session.clone());
        peer
    }
}

impl Sockets {
    fn add(&mut self, process: &Process, session: Session) -> Result<(), Errno> {
        let token = process.numbers.serial();
        process.progress.poller.watch(&*session.connection, token)?;
        self.sessions.insert(token, session);
        Ok(())
    }
}

fn greet(process: &Process, connection: &Connection) -> Result<(), Errno> {
    let (hello, segment) = (Message::Hello(process.member), process.segment.file().as_fd());
    match ProcessMemory::open_own() {
        Some(memory) => hello.send(connection, &[segment, memory.as_fd()]),
        None => hello.send(connection, &[segment]),
    }
}
