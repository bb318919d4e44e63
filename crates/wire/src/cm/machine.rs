//! All connections of one manager: which of them a message or a timeout belongs to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use softverbs_proto::ids::Qpn;

use super::connection::{Connection, Event, State, Step, WrongState};
use super::message::*;

/// With this many connections, a manager takes no requests: a flood must not use up its memory.
const CROWDED: usize = 1 << 16;

/// A communication manager. `P` is how the carrier names another one.
///
/// Feed it calls, [`Self::handle_message`] and [`Self::handle_timeout`]. After each, drain
/// [`Self::poll_event`] and [`Self::poll_transmit`], and look at [`Self::poll_timeout`] again.
/// Every connection stays until it is released or forgotten. The IDs in the messages that it is
/// given are filled in here.
pub struct Machine<P> {
    connections: BTreeMap<CommId, (P, Connection)>,
    by_remote_id: BTreeMap<(P, CommId), CommId>,
    by_remote_qpn: BTreeMap<(P, Qpn), CommId>,
    deadlines: BTreeSet<(Instant, CommId)>,
    last_id: CommId,
    /// The bits that differ among its IDs.
    id_mask: CommId,
    transmits: VecDeque<(P, Message)>,
    events: VecDeque<(CommId, Event)>,
    /// Present if its user wants [`Self::poll_final_message`].
    changed: Option<BTreeSet<CommId>>,
}

impl<P: Copy + Ord> Machine<P> {
    /// With a random `seed`, messages for an earlier manager at the same address match nothing.
    pub fn new(seed: u32) -> Self {
        Self {
            connections: BTreeMap::new(),
            by_remote_id: BTreeMap::new(),
            by_remote_qpn: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            last_id: seed,
            id_mask: CommId::MAX,
            transmits: VecDeque::new(),
            events: VecDeque::new(),
            changed: None,
        }
    }

    /// Its IDs keep all but the low `bits` of the seed. Those must number more than its connections.
    #[must_use]
    pub fn varying(self, bits: u32) -> Self {
        Self { id_mask: CommId::MAX >> (CommId::BITS - bits), ..self }
    }

    /// From now on, also drain [`Self::poll_final_message`].
    pub fn track_final_messages(&mut self) {
        self.changed = Some(BTreeSet::new());
    }

    /// A connection that has changed, and what its peer must be told if this manager is killed.
    pub fn poll_final_message(&mut self, now: Instant) -> Option<(CommId, Option<(P, Message)>)> {
        let id = self.changed.as_mut()?.pop_first()?;
        let message = |(peer, it): &(P, Connection)| Some((*peer, it.final_message(now)?));
        Some((id, self.connections.get(&id).and_then(message)))
    }

    pub fn peer(&self, id: CommId) -> Option<P> {
        self.connections.get(&id).map(|&(peer, _)| peer)
    }

    pub fn poll_transmit(&mut self) -> Option<(P, Message)> {
        self.transmits.pop_front()
    }

    pub fn poll_event(&mut self) -> Option<(CommId, Event)> {
        self.events.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// The managers with which there are connections.
    pub fn peers(&self) -> BTreeSet<P> {
        self.connections.values().map(|&(peer, _)| peer).collect()
    }

    pub fn state(&self, id: CommId) -> State {
        self.connections.get(&id).map_or(State::Closed, |(_, connection)| connection.state)
    }

    pub fn connect(&mut self, now: Instant, peer: P, req: Req, ece_options: u32) -> CommId {
        self.open(now, peer, |step, id| Connection::connect(step, id, req, ece_options))
    }

    /// Asks which UD QP offers a service.
    pub fn resolve(&mut self, now: Instant, peer: P, req: SidrReq) -> CommId {
        self.open(now, peer, |step, id| Connection::resolve(step, id, req))
    }

    pub fn accept(
        &mut self,
        now: Instant,
        id: CommId,
        rep: Rep,
        ece_options: u32,
    ) -> Result<(), WrongState> {
        self.step(now, id, |connection, step| connection.accept(step, rep, ece_options))?
    }

    /// Answers a SIDR request.
    pub fn answer(&mut self, now: Instant, id: CommId, rep: SidrRep) -> Result<(), WrongState> {
        self.step(now, id, |connection, step| connection.answer(step, rep))?
    }

    pub fn reject(&mut self, now: Instant, id: CommId, rej: Rej) -> Result<(), WrongState> {
        self.step(now, id, |connection, step| connection.reject(step, rej))?
    }

    /// Sends the RTU.
    pub fn establish(&mut self, now: Instant, id: CommId) -> Result<(), WrongState> {
        self.step(now, id, Connection::establish)?
    }

    /// Data has arrived, which stands for an RTU that has not.
    pub fn confirm(&mut self, now: Instant, id: CommId) -> Result<(), WrongState> {
        self.step(now, id, Connection::confirm)?
    }

    /// Sends a DREQ, or answers the peer's. Does nothing if there is no connection to end.
    pub fn disconnect(&mut self, now: Instant, id: CommId) {
        let _ = self.step(now, id, Connection::disconnect);
    }

    /// Rejects or disconnects as need be, and reports no more events for the connection.
    pub fn release(&mut self, now: Instant, id: CommId) {
        let _ = self.step(now, id, Connection::release);
    }

    /// Drops a request without a word, so that the peer's next try counts as a new one.
    pub fn forget(&mut self, now: Instant, id: CommId) {
        let _ = self.step(now, id, |connection, _| {
            (connection.state, connection.released) = (State::Closed, true);
        });
    }

    /// Releases the connections with the chosen peers, for a manager that is about to end. It cannot
    /// wait to see whether its last messages arrive, so it sends each three times.
    pub fn abandon(&mut self, now: Instant, chosen: impl Fn(P) -> bool) {
        let theirs = self.connections.iter().filter(|(_, (peer, _))| chosen(*peer));
        for id in theirs.map(|(&id, _)| id).collect::<Vec<_>>() {
            let _ = self.step(now, id, |connection, step| {
                connection.release(step);
                (0..2).for_each(|_| connection.repeat(step));
            });
        }
    }

    /// The carrier knows that the manager has ended.
    pub fn handle_departure(&mut self, now: Instant, peer: P) {
        let theirs = self.connections.iter().filter(|(_, (other, _))| *other == peer);
        for id in theirs.map(|(&id, _)| id).collect::<Vec<_>>() {
            let _ = self.step(now, id, Connection::lose_peer);
        }
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.deadlines.first().filter(|&&(due, _)| due <= now) {
            let _ = self.step(now, id, Connection::time_out);
        }
    }

    pub fn handle_message(&mut self, now: Instant, peer: P, message: &Message) {
        let Some(id) = self.addressee(peer, &message.body) else {
            return self.handle_unknown_connection(now, peer, message);
        };
        if let Body::Rep(rep) = message.body
            && self.connections[&id].1.state == State::ReqSent
            && self.end_stale(now, peer, rep.sender_qpn())
        {
            let rej = Rej { reason: reason::STALE_CONNECTION, ..Rej::default() };
            let _ = self.step(now, id, |connection, step| {
                connection.handle(step, message);
                step.events = vec![Event::Rejected(rej)];
                connection.reject(step, rej)
            });
        } else {
            let _ = self.step(now, id, |connection, step| connection.handle(step, message));
        }
    }

    fn addressee(&self, peer: P, body: &Body) -> Option<CommId> {
        let (theirs, ours) = body.ids();
        if ours == 0 && matches!(body, Body::Req(_) | Body::SidrReq(_) | Body::Rej(_)) {
            return self.by_remote_id.get(&(peer, theirs)).copied();
        }
        let (known, connection) = self.connections.get(&ours)?;
        (*known == peer && [0, theirs].contains(&connection.remote_id)).then_some(ours)
    }

    /// A message that belongs to no connection.
    fn handle_unknown_connection(&mut self, now: Instant, peer: P, message: &Message) {
        let Message { transaction, ece_options, body } = *message;
        let answer = match body {
            Body::Req(Req { local_id: 0, .. }) | Body::SidrReq(SidrReq { request_id: 0, .. }) => {
                return;
            }
            Body::Req(_) | Body::SidrReq(_) if self.connections.len() >= CROWDED => return,
            Body::Req(req) if self.end_stale(now, peer, req.qpn) => {
                Some(rejection(message, subject::REQ, reason::STALE_CONNECTION))
            }
            Body::Req(req) => {
                let id = self.open(now, peer, |_, id| Connection::requested(id, transaction, &req));
                return self.events.push_back((id, Event::Request { req, ece_options }));
            }
            Body::SidrReq(req) => {
                let id =
                    self.open(now, peer, |_, id| Connection::sidr_requested(id, transaction, &req));
                return self.events.push_back((id, Event::SidrRequest(req)));
            }
            _ => answer_without_listener(message),
        };
        self.transmits.extend(answer.map(|answer| (peer, answer)));
    }

    /// A peer that offers a QP which we think is connected has forgotten that (IBA 12.9.8.3.1).
    fn end_stale(&mut self, now: Instant, peer: P, qpn: Qpn) -> bool {
        let stale = self.by_remote_qpn.get(&(peer, qpn)).copied();
        stale.inspect(|&id| self.disconnect(now, id)).is_some()
    }

    fn open(
        &mut self,
        now: Instant,
        peer: P,
        make: impl FnOnce(&mut Step, CommId) -> Connection,
    ) -> CommId {
        let id = loop {
            self.last_id ^= (self.last_id ^ self.last_id.wrapping_add(1)) & self.id_mask;
            if self.last_id != 0 && !self.connections.contains_key(&self.last_id) {
                break self.last_id;
            }
        };
        let mut step = Step::at(now);
        let connection = make(&mut step, id);
        self.file(id, peer, connection, step);
        id
    }

    /// Takes the connection out of every index, lets it change, and files it again.
    fn step<T>(
        &mut self,
        now: Instant,
        id: CommId,
        change: impl FnOnce(&mut Connection, &mut Step) -> T,
    ) -> Result<T, WrongState> {
        let (peer, mut connection) = self.connections.remove(&id).ok_or(WrongState)?;
        unlist(&mut self.by_remote_id, (peer, connection.remote_id), id);
        if let Some(qpn) = connection.remote_qpn {
            unlist(&mut self.by_remote_qpn, (peer, qpn), id);
        }
        if let Some(deadline) = connection.deadline {
            self.deadlines.remove(&(deadline, id));
        }
        let mut step = Step::at(now);
        let outcome = change(&mut connection, &mut step);
        self.file(id, peer, connection, step);
        Ok(outcome)
    }

    fn file(&mut self, id: CommId, peer: P, connection: Connection, step: Step) {
        self.changed.iter_mut().for_each(|changed| _ = changed.insert(id));
        self.transmits.extend(step.messages.into_iter().map(|message| (peer, message)));
        if !connection.released {
            self.events.extend(step.events.into_iter().map(|event| (id, event)));
        } else if connection.state == State::Closed {
            return;
        }
        if connection.remote_id != 0 {
            self.by_remote_id.insert((peer, connection.remote_id), id);
        }
        self.by_remote_qpn.extend(connection.remote_qpn.map(|qpn| ((peer, qpn), id)));
        self.deadlines.extend(connection.deadline.map(|deadline| (deadline, id)));
        self.connections.insert(id, (peer, connection));
    }
}

/// What a manager says that has neither connections nor listeners.
pub fn answer_without_listener(message: &Message) -> Option<Message> {
    let answer = |body| Message::new(message.transaction, body);
    Some(match message.body {
        Body::Req(_) => rejection(message, subject::REQ, reason::INVALID_SERVICE_ID),
        Body::Rep(_) => rejection(message, subject::REP, reason::INVALID_COMM_ID),
        Body::SidrReq(SidrReq { request_id, service_id, .. }) => {
            let status = sidr_status::UNSUPPORTED;
            answer(Body::SidrRep(SidrRep { request_id, status, service_id, ..SidrRep::default() }))
        }
        Body::Dreq(dreq) => {
            answer(Body::Drep(Confirmation { local_id: dreq.remote_id, remote_id: dreq.local_id }))
        }
        _ => return None,
    })
}

/// For a message that has not become part of a connection.
fn rejection(message: &Message, subject: u8, reason: u16) -> Message {
    let (remote_id, _) = message.body.ids();
    Message::new(
        message.transaction,
        Body::Rej(Rej { remote_id, subject, reason, ..Rej::default() }),
    )
}

/// Removes the entry, unless another connection has taken the key over.
fn unlist<K: Ord>(index: &mut BTreeMap<K, CommId>, key: K, id: CommId) {
    if index.get(&key) == Some(&id) {
        index.remove(&key);
    }
}
