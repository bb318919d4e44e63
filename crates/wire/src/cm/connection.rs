//! The states of one connection or SIDR request (IBA 12.9.7).

use std::time::{Duration, Instant};

use softverbs_proto::ids::Qpn;

use super::message::*;

/// What an MRA asks for: about 69 seconds.
const SERVICE_TIMEOUT: u8 = 24;
/// About 17 seconds, though a peer may ask for hours.
const LONGEST_TIMEWAIT: u8 = 22;
/// A SIDR request has no fields for these.
const SIDR_TIMEOUT: u8 = 20;
const SIDR_RETRIES: u8 = 15;
/// The first wait is the response timeout halved this often, and each one after it twice as long.
/// So a message that was dropped costs little, and a slow peer still gets its time.
const HEAD_START: u8 = 6;

fn duration(exponent: u8) -> Duration {
    Duration::from_nanos(4096 << exponent.min(31))
}

/// What the user of a connection is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A new connection: accept it, reject it or forget it.
    Request {
        req: Req,
        ece_options: u32,
    },
    /// Establish the connection, or reject it.
    Reply {
        rep: Rep,
        ece_options: u32,
    },
    Established,
    Rejected(Rej),
    /// A REQ, a REP or a SIDR request got no answer.
    Unreachable,
    Disconnected {
        timed_out: bool,
    },
    TimewaitExit,
    SidrRequest(SidrReq),
    SidrReply(SidrRep),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the state of the connection does not allow that")]
pub struct WrongState;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    ReqSent,
    ReqReceived,
    RepSent,
    RepReceived,
    Established,
    DreqSent,
    DreqReceived,
    SidrSent,
    SidrReceived,
    /// Over, but stragglers are still recognised.
    Timewait,
    Closed,
}

/// What one step of a connection puts out.
pub(super) struct Step {
    pub now: Instant,
    pub messages: Vec<Message>,
    pub events: Vec<Event>,
}

impl Step {
    pub fn at(now: Instant) -> Self {
        Self { now, messages: Vec::new(), events: Vec::new() }
    }
}

#[derive(Clone)]
pub(super) struct Connection {
    pub state: State,
    pub deadline: Option<Instant>,
    /// Zero until the peer has said.
    pub remote_id: CommId,
    /// Known, and not free for another connection.
    pub remote_qpn: Option<Qpn>,
    /// Its user has let go, and wants no events.
    pub released: bool,
    id: CommId,
    qpn: Qpn,
    transaction: u64,
    /// Sent again when the answer is late, or when the peer repeats what this answered.
    last: Option<Box<Message>>,
    retries: u8,
    max_retries: u8,
    /// After an MRA the retries go on until then, since the answer may still be lost.
    extension: Option<Instant>,
    response_timeout: u8,
    ack_timeout: u8,
    ca_guid: u64,
}

impl Connection {
    fn new(id: CommId, state: State, transaction: u64) -> Self {
        Self {
            state,
            deadline: None,
            remote_id: 0,
            remote_qpn: None,
            released: false,
            id,
            qpn: Qpn::default(),
            transaction,
            last: None,
            retries: 0,
            max_retries: SIDR_RETRIES,
            extension: None,
            response_timeout: SIDR_TIMEOUT,
            ack_timeout: SIDR_TIMEOUT,
            ca_guid: 0,
        }
    }

    pub fn connect(step: &mut Step, id: CommId, req: Req, ece_options: u32) -> Self {
        let mut this = Self {
            qpn: req.qpn,
            max_retries: req.max_retries,
            response_timeout: req.remote_response_timeout,
            ack_timeout: req.path.ack_timeout,
            ca_guid: req.ca_guid,
            ..Self::new(id, State::ReqSent, id.into())
        };
        this.ask(step, Body::Req(Req { local_id: id, ..req }), ece_options);
        this
    }

    pub fn resolve(step: &mut Step, id: CommId, req: SidrReq) -> Self {
        let mut this = Self::new(id, State::SidrSent, id.into());
        this.ask(step, Body::SidrReq(SidrReq { request_id: id, ..req }), 0);
        this
    }

    pub fn requested(id: CommId, transaction: u64, req: &Req) -> Self {
        Self {
            remote_id: req.local_id,
            remote_qpn: Some(req.qpn),
            max_retries: req.max_retries,
            response_timeout: req.local_response_timeout,
            ack_timeout: req.path.ack_timeout,
            ..Self::new(id, State::ReqReceived, transaction)
        }
    }

    pub fn sidr_requested(id: CommId, transaction: u64, req: &SidrReq) -> Self {
        Self { remote_id: req.request_id, ..Self::new(id, State::SidrReceived, transaction) }
    }

    fn expect(&self, state: State) -> Result<(), WrongState> {
        if self.state == state { Ok(()) } else { Err(WrongState) }
    }

    fn enter(&mut self, state: State) {
        (self.state, self.deadline, self.extension, self.last) = (state, None, None, None);
    }

    fn enter_timewait(&mut self, step: &Step) {
        self.enter(State::Timewait);
        (self.deadline, self.remote_qpn) =
            (Some(step.now + duration(self.ack_timeout.min(LONGEST_TIMEWAIT))), None);
    }

    fn send(&mut self, step: &mut Step, body: Body, ece_options: u32) {
        self.last = Some(Box::new(Message { transaction: self.transaction, ece_options, body }));
        self.repeat(step);
    }

    pub fn repeat(&self, step: &mut Step) {
        step.messages.extend(self.last.as_deref());
    }

    /// Sends a message that needs an answer.
    fn ask(&mut self, step: &mut Step, body: Body, ece_options: u32) {
        self.retries = 0;
        self.send(step, body, ece_options);
        self.await_answer(step);
    }

    fn await_answer(&mut self, step: &Step) {
        // The last waits are whole ones, however few retries there are.
        let halvings = HEAD_START.min(self.max_retries / 2).saturating_sub(self.retries);
        let due = step.now + duration(self.response_timeout.saturating_sub(halvings));
        self.deadline = Some(self.extension.map_or(due, |end| due.min(end)));
    }

    fn confirmation(&self) -> Confirmation {
        Confirmation { local_id: self.id, remote_id: self.remote_id }
    }

    pub fn accept(&mut self, step: &mut Step, rep: Rep, options: u32) -> Result<(), WrongState> {
        self.expect(State::ReqReceived)?;
        (self.state, self.qpn) = (State::RepSent, rep.sender_qpn());
        let rep = Rep { local_id: self.id, remote_id: self.remote_id, ..rep };
        self.ask(step, Body::Rep(rep), options);
        Ok(())
    }

    pub fn answer(&mut self, step: &mut Step, rep: SidrRep) -> Result<(), WrongState> {
        self.expect(State::SidrReceived)?;
        self.enter_timewait(step);
        self.send(step, Body::SidrRep(SidrRep { request_id: self.remote_id, ..rep }), 0);
        Ok(())
    }

    pub fn establish(&mut self, step: &mut Step) -> Result<(), WrongState> {
        self.expect(State::RepReceived)?;
        self.enter(State::Established);
        self.send(step, Body::Rtu(self.confirmation()), 0);
        Ok(())
    }

    /// The RTU has come, or something that the peer would not have sent before it.
    pub fn confirm(&mut self, step: &mut Step) -> Result<(), WrongState> {
        self.expect(State::RepSent)?;
        self.enter(State::Established);
        step.events.push(Event::Established);
        Ok(())
    }

    pub fn reject(&mut self, step: &mut Step, rej: Rej) -> Result<(), WrongState> {
        let subject = match self.state {
            State::ReqReceived => subject::REQ,
            State::RepReceived => subject::REP,
            State::ReqSent | State::RepSent => subject::OTHER,
            _ => return Err(WrongState),
        };
        let mut rej = Rej { local_id: self.id, remote_id: self.remote_id, subject, ..rej };
        if rej.reason == reason::TIMEOUT {
            // The peer's ID may be unknown, so it finds the connection by our adapter and ours.
            rej.info_len = 8;
            rej.info[..8].copy_from_slice(&self.ca_guid.to_be_bytes());
        }
        self.enter_timewait(step);
        self.send(step, Body::Rej(rej), 0);
        Ok(())
    }

    /// Only an established connection takes a DREQ (IBA 12.9.7), and Linux does not save one for then.
    pub fn disconnect(&mut self, step: &mut Step) {
        match self.state {
            State::Established => {
                self.state = State::DreqSent;
                self.transaction = self.id.into();
                let remote_qpn = self.remote_qpn.unwrap_or_default();
                let dreq = Dreq { local_id: self.id, remote_id: self.remote_id, remote_qpn };
                self.ask(step, Body::Dreq(dreq), 0);
            }
            State::DreqReceived => {
                self.enter_timewait(step);
                self.send(step, Body::Drep(self.confirmation()), 0);
            }
            _ => {}
        }
    }

    /// Ends the connection in whatever way its state calls for.
    pub fn release(&mut self, step: &mut Step) {
        self.released = true;
        let refusal = SidrRep { status: sidr_status::REJECTED, ..SidrRep::default() };
        let reason = if self.state == State::ReqSent { reason::TIMEOUT } else { reason::CONSUMER };
        if self.state == State::SidrSent {
            self.enter(State::Closed);
        } else if self.answer(step, refusal).is_err()
            && self.reject(step, Rej { reason, ..Rej::default() }).is_err()
        {
            self.disconnect(step);
        }
    }

    /// What the peer would have to be told, if this manager ended now.
    pub fn final_message(&self, now: Instant) -> Option<Message> {
        let mut step = Step::at(now);
        match self.state {
            State::DreqSent => self.repeat(&mut step),
            _ => self.clone().release(&mut step),
        }
        step.messages.pop()
    }

    /// Acts as if the peer had released its end, which it can no longer do.
    pub fn lose_peer(&mut self, step: &mut Step) {
        let rej = |reason| Body::Rej(Rej { reason, ..Rej::default() });
        let body = match self.state {
            State::ReqReceived => rej(reason::TIMEOUT),
            State::ReqSent | State::RepSent | State::RepReceived => rej(reason::CONSUMER),
            State::Established => Body::Dreq(Dreq { remote_qpn: self.qpn, ..Dreq::default() }),
            State::DreqSent => Body::Drep(Confirmation::default()),
            State::SidrSent => {
                Body::SidrRep(SidrRep { status: sidr_status::REJECTED, ..SidrRep::default() })
            }
            _ => return,
        };
        self.handle(step, &Message::new(self.transaction, body));
    }

    pub fn handle(&mut self, step: &mut Step, message: &Message) {
        use State::*;
        match (self.state, message.body) {
            (ReqSent, Body::Rep(rep)) => {
                self.enter(RepReceived);
                (self.remote_id, self.remote_qpn) = (rep.local_id, Some(rep.sender_qpn()));
                step.events.push(Event::Reply { rep, ece_options: message.ece_options });
            }
            (RepSent, Body::Rtu(_)) => _ = self.confirm(step),
            (SidrSent, Body::SidrRep(rep)) => {
                self.enter(Closed);
                step.events.push(Event::SidrReply(rep));
            }
            (
                ReqSent | ReqReceived | RepSent | RepReceived | Established | DreqSent,
                Body::Rej(rej),
            ) => {
                self.enter_timewait(step);
                step.events.push(Event::Rejected(rej));
            }

            // The peer repeats itself because our user is slow, or because our answer was lost.
            (ReqReceived, Body::Req(_)) => self.send_mra(step, subject::REQ),
            (RepReceived, Body::Rep(_)) => self.send_mra(step, subject::REP),
            (RepSent | Timewait, Body::Req(_))
            | (Established | Timewait, Body::Rep(_))
            | (Timewait, Body::SidrReq(_)) => self.repeat(step),
            (ReqSent, Body::Mra(mra @ Mra { subject: subject::REQ, .. }))
            | (RepSent, Body::Mra(mra @ Mra { subject: subject::REP, .. })) => {
                self.extension.get_or_insert(step.now + duration(mra.service_timeout));
            }

            (RepSent | Established | DreqSent, Body::Dreq(dreq)) if dreq.remote_qpn == self.qpn => {
                let crossed = self.state == DreqSent;
                self.enter(DreqReceived);
                (self.transaction, self.remote_qpn) = (message.transaction, None);
                step.events.push(Event::Disconnected { timed_out: false });
                if crossed {
                    self.disconnect(step);
                }
            }
            (DreqSent, Body::Drep(_)) => {
                self.enter_timewait(step);
                step.events.push(Event::Disconnected { timed_out: false });
            }
            (Timewait | Closed, Body::Dreq(_)) => {
                let drep = Body::Drep(self.confirmation());
                step.messages.push(Message::new(message.transaction, drep));
            }
            _ => {}
        }
    }

    fn send_mra(&self, step: &mut Step, subject: u8) {
        let Confirmation { local_id, remote_id } = self.confirmation();
        let mra = Mra { local_id, remote_id, subject, service_timeout: SERVICE_TIMEOUT };
        step.messages.push(Message::new(self.transaction, Body::Mra(mra)));
    }

    pub fn time_out(&mut self, step: &mut Step) {
        let event = match self.state {
            State::Timewait => {
                self.enter(State::Closed);
                Event::TimewaitExit
            }
            _ if self.extension.map_or(self.retries < self.max_retries, |end| step.now < end) => {
                self.retries = self.retries.saturating_add(1);
                self.repeat(step);
                return self.await_answer(step);
            }
            State::DreqSent => {
                self.enter_timewait(step);
                Event::Disconnected { timed_out: true }
            }
            _ => {
                if self.reject(step, Rej { reason: reason::TIMEOUT, ..Rej::default() }).is_err() {
                    self.enter(State::Closed);
                }
                Event::Unreachable
            }
        };
        step.events.push(event);
    }
}
