//! Runs a program on the engine and the scheduler, on a virtual clock.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use softverbs_chaos::{Due, Plan, Posted};
use softverbs_engine::packets::{self, Sequencer, SequencerHost};
use softverbs_engine::requester::{Carrier, Requester, Work};
use softverbs_proto::qp::{QpAttr, QpState, Transport};
use softverbs_proto::responder::Request;
use softverbs_proto::work::{Opcode, Status};
use softverbs_wire::framing;
use softverbs_wire::packet::{Headers, Service};

use crate::hosts::{Initiator, Process, SendQueue, Target, TargetQp, Wqe, bytes_of, qpn, word_of};
use crate::program::{self, Kind, MOST_REQUESTS, NOT_FETCHED, Outcome, REUSED, operand};

/// The target's word `x`. Each request has the word with its own index, in both processes.
const X: usize = MOST_REQUESTS;
const LATENCY: Duration = Duration::from_micros(2);
/// How long a processor may take between two steps, in microseconds.
const PAUSES: [u64; 8] = [0, 0, 0, 0, 10, 100, 3000, 9000];

enum Event {
    Post(usize),
    Reuse,
    Request(Request, u64),
    Ack(Request, u64),
    Packet(Headers, u64),
    /// The target looks at its CQ.
    Poll,
    Notice,
}

struct Qp {
    requester: Requester,
    queue: SendQueue,
    sequencer: Sequencer,
    target: TargetQp,
    /// The requests that have yet to complete.
    awaited: VecDeque<u64>,
}

struct Run<'a> {
    program: &'a [program::Request],
    is_lossy: bool,
    random: u64,
    events: BTreeMap<(Instant, u32), Event>,
    serial: u32,
    initiator: Process,
    target: Process,
    qps: [Qp; 2],
    outcome: Outcome,
}

fn attr(qp: usize) -> QpAttr {
    QpAttr {
        state: QpState::Rts,
        dest_qpn: qpn(qp),
        max_rd_atomic: 16,
        timeout: 20,
        ..QpAttr::default()
    }
}

fn qp_of(number: softverbs_proto::ids::Qpn) -> usize {
    usize::from(number == qpn(1))
}

/// The seed decides for the scheduler, for the processors' pauses, and which carrier is used.
pub fn run(program: &[program::Request], plan: Plan, start: Instant) -> Outcome {
    let is_lossy = plan.seed % 2 == 1;
    let new_qp = |qp| {
        let mut requester = Requester::new(Transport::Rc);
        let carrier = match is_lossy {
            true => Carrier::Lossy { read_len: 4096, largest_window: 64 },
            false => Carrier::Lossless { fragment_len: 4096 },
        };
        requester.set_path(carrier, attr(qp).path_mtu);
        let own = (0..program.len()).filter(|&index| program[index].qp == qp);
        let sends = own.clone().filter(|&index| program[index].kind == Kind::Send);
        Qp {
            requester,
            queue: SendQueue::default(),
            sequencer: Sequencer::new(Service::Rc),
            target: TargetQp {
                receives: sends.map(|index| index as u64).collect(),
                ..TargetQp::default()
            },
            awaited: own.map(|index| index as u64).collect(),
        }
    };
    let mut run = Run {
        program,
        is_lossy,
        random: plan.seed,
        events: BTreeMap::from([((start, 0), Event::Post(0))]),
        serial: 0,
        initiator: Process::new(plan, start),
        target: Process::new(plan, start),
        qps: [0, 1].map(new_qp),
        outcome: Outcome::default(),
    };
    while run.step() {}
    run.finish()
}

impl Run<'_> {
    fn after(&mut self, delay: Duration, event: Event) {
        self.serial += 1;
        self.events.insert((self.initiator.now + delay, self.serial), event);
    }

    fn after_pause(&mut self, event: Event) {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        self.after(Duration::from_micros(PAUSES[(self.random >> 61) as usize]), event);
    }

    /// False once nothing more can happen.
    fn step(&mut self) -> bool {
        let event = self.events.first_key_value().map(|(&(at, _), _)| at);
        let timers = [&self.initiator, &self.target].map(|process| process.scheduler.next_due());
        let Some(now) = timers.into_iter().flatten().chain(event).min() else { return false };
        (self.initiator.now, self.target.now) = (now, now);
        let polled = self.target.visible.completions.len();
        self.target.scheduler.take_due(now, &mut self.target.visible);
        while let Some(Due::Transmit(number)) =
            self.initiator.scheduler.take_due(now, &mut self.initiator.visible)
        {
            self.with_requester(qp_of(number), |_, _| {});
        }
        let event =
            self.events.first_entry().filter(|entry| entry.key().0 == now).map(|it| it.remove());
        let is_poll = matches!(event, Some(Event::Poll));
        event.into_iter().for_each(|event| self.handle(event));
        for _ in polled..self.target.visible.completions.len() + usize::from(is_poll) {
            self.after_pause(Event::Poll);
        }
        self.poll_initiator();
        true
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Post(index) => {
                self.post(index);
                self.after_pause(if index + 1 < self.program.len() {
                    Event::Post(index + 1)
                } else {
                    Event::Reuse
                });
            }
            Event::Reuse if self.program[0].kind.is_fetch() => {}
            Event::Reuse => self.initiator.visible.words[0] = REUSED,
            Event::Request(request, word) => self.execute(&request, word),
            Event::Ack(request, word) => {
                self.with_requester(qp_of(request.src_qpn), |requester, host| {
                    match request.opcode.returns_data() {
                        true => requester.handle_data(host, &bytes_of(word)),
                        false => assert!(requester.handle_ack(host, request.next_psn())),
                    }
                })
            }
            Event::Packet(headers, word) => {
                self.with_requester(qp_of(headers.bth.dest_qpn), |requester, host| {
                    packets::handle_response(requester, host, &headers, &bytes_of(word)).unwrap();
                })
            }
            Event::Poll => {
                let visible = &mut self.target.visible;
                let index = visible.completions.pop_front().unwrap().wr_id as usize;
                (self.outcome.data[index], self.outcome.after_receive[index]) =
                    (visible.words[index], visible.words[X]);
            }
            Event::Notice => self.outcome.after_notice = self.target.visible.words[X],
        }
    }

    fn post(&mut self, index: usize) {
        let program::Request { kind, qp, is_fenced } = self.program[index];
        let (opcode, local, remote) = match kind {
            Kind::Write => (Opcode::Write, index, X),
            Kind::Forward(source) => (Opcode::Write, source, index),
            Kind::Send => (Opcode::Send, index, 0),
            Kind::Read => (Opcode::Read, index, X),
            Kind::FetchAdd => (Opcode::FetchAdd, index, X),
        };
        let (Process { scheduler, visible, now }, queue) =
            (&mut self.initiator, &mut self.qps[qp].queue);
        visible.words[index] = if kind.is_fetch() { NOT_FETCHED } else { operand(index) };
        let (number, address) = (queue.completed + queue.wqes.len() as u32, 8 * local as u64);
        let handling = scheduler.post(
            qpn(qp),
            &Posted { number, opcode, is_fenced, buffers: address..address + 8 },
            *now,
        );
        let own_data = match kind {
            Kind::FetchAdd => Some(operand(index)),
            _ => handling.reads_buffers_now.then(|| visible.words[local]),
        };
        let work = Work { opcode, len: 8, is_fenced: is_fenced || handling.gets_fence };
        queue.wqes.push_back(Wqe { wr_id: index as u64, work, local, remote, own_data });
        for read in scheduler.take_repeats(qpn(qp), number + 1, *now) {
            let read = queue.wqes[(read - queue.completed) as usize];
            queue.wqes.push_back(Wqe { work: Work { is_fenced: false, ..read.work }, ..read });
        }
        self.with_requester(qp, |requester, _| requester.handle_post());
    }

    /// Runs `action`, and then lets the requester send.
    fn with_requester(
        &mut self,
        qp: usize,
        action: impl FnOnce(&mut Requester, &mut Initiator<'_>),
    ) {
        let (Qp { requester, queue, .. }, mut sent) = (&mut self.qps[qp], Vec::new());
        let host =
            &mut Initiator { process: &mut self.initiator, attr: attr(qp), queue, sent: &mut sent };
        action(requester, host);
        requester.transmit(host);
        sent.into_iter()
            .for_each(|(request, word)| self.after(LATENCY, Event::Request(request, word)));
    }

    fn execute(&mut self, request: &Request, word: u64) {
        let (qp, mut sent, payload) = (qp_of(request.dest_qpn), Vec::new(), bytes_of(word));
        let Qp { sequencer, target, .. } = &mut self.qps[qp];
        let host =
            &mut Target { process: &mut self.target, attr: attr(qp), qp: target, sent: &mut sent };
        if !self.is_lossy {
            host.execute(request, &payload).unwrap();
            return self.after(LATENCY, Event::Ack(*request, word_of(&payload)));
        }
        let mut headers = framing::headers(request, [word, 0]);
        headers.bth.ack_request = true;
        let payload = if headers.operation.has_payload() { &payload[..] } else { &[] };
        sequencer.handle_request(&attr(qp), &headers, payload, host).unwrap();
        sequencer.respond(&attr(qp), host);
        sent.into_iter()
            .for_each(|(headers, word)| self.after(LATENCY, Event::Packet(headers, word)));
    }

    fn poll_initiator(&mut self) {
        while let Some(completion) = self.initiator.visible.completions.pop_front() {
            let index = completion.wr_id as usize;
            let expected = self.qps[qp_of(completion.qpn)].awaited.pop_front();
            assert_eq!((Some(completion.wr_id), completion.status), (expected, Status::Success));
            if self.program[index].kind.is_fetch() {
                self.outcome.data[index] = self.initiator.visible.words[index];
            }
            if self.qps.iter().all(|qp| qp.awaited.is_empty()) {
                self.after_pause(Event::Notice);
            }
        }
    }

    fn finish(mut self) -> Outcome {
        assert!(
            self.qps.iter().all(|qp| qp.awaited.is_empty() && qp.target.receives.is_empty()),
            "it hangs"
        );
        let (data, words) = (self.outcome.data, self.target.visible.words);
        for (index, request) in self.program.iter().enumerate() {
            match request.kind {
                Kind::Forward(source) => {
                    self.outcome.data[index] =
                        if words[index] == data[source] { words[index] } else { NOT_FETCHED };
                }
                Kind::Read | Kind::FetchAdd => {
                    assert_eq!(
                        self.initiator.visible.words[index], data[index],
                        "a buffer changed after its completion"
                    );
                }
                Kind::Write | Kind::Send => {}
            }
        }
        Outcome { in_the_end: words[X], ..self.outcome }
    }
}
