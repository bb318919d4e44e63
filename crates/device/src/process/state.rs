//! All that a process keeps for one fabric, apart from its QPs and its carriers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Instant;

use softverbs_chaos::{Due, Entry, Message, Scheduler, Store};
use softverbs_observe::Error;
use softverbs_observe::capture::Captures;
use softverbs_observe::explain::{self, Explainer};
use softverbs_observe::faults::{ActiveRules, ReceiveRules, RuleSet};
use softverbs_observe::journal;
use softverbs_observe::log::Log;
use softverbs_observe::strict::Requests;
use softverbs_os::checkers::Checker;
use softverbs_os::fabric::{Board, Fabric, MemberId};
use softverbs_os::fork::Generation;
use softverbs_os::mapping::{Mapped, to_vec};
use softverbs_os::memory::mark_initialised;
use softverbs_os::settings::Settings;
use softverbs_os::sync::Lock;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::{Key, Qpn};
use softverbs_proto::profile::Driver;
use softverbs_proto::region::Access;
use softverbs_proto::work::{Completion, CompletionOpcode, Status, window};
use softverbs_shm::chunks::Extent;
use softverbs_shm::mailbox::Deliveries;
use softverbs_shm::receive::Receive;
use softverbs_shm::segment::Segment;

use super::chaos::{Chaos, Outlet, Token, memory_of};
use super::contexts::Contexts;
use super::cq::{CompletionQueues, Credit};
use super::doorbells::DoorbellList;
use super::flows::Flows;
use super::inventory::Inventory;
use super::memory::OwnMemory;
use super::multicast::Multicast;
use super::null::NullMemory;
use super::numbers::Numbers;
use super::outages::Outages;
use super::progress::Progress;
use super::quotas::Quotas;
use super::receive_queue::Arena;
use super::statistics::AdapterCounts;
use super::subnet::Attachment;
use super::tags::TagLists;
use super::timing::Timing;
use super::windows::Windows;
use super::xrc::Xrc;

pub struct Process {
    pub settings: Settings,
    pub generation: Generation,
    pub fabric: Arc<Fabric>,
    pub member: MemberId,
    /// What peers can see of this process: its QP records, keys and receive queues.
    pub segment: Arc<Segment>,
    pub progress: Arc<Progress>,
    pub numbers: Numbers,
    pub quotas: Quotas,
    pub inventory: Inventory,

    pub contexts: Arc<Contexts>,
    pub subnet: Arc<Attachment>,
    pub counts: AdapterCounts,
    pub cqs: CompletionQueues,
    pub arena: Arc<Arena>,
    pub tag_lists: TagLists,
    pub windows: Windows,
    pub doorbells: DoorbellList,
    pub null: NullMemory,
    pub multicast: Multicast,
    pub flows: Flows,
    pub xrc: Xrc,
    pub timing: Timing,

    pub log: Arc<Log>,
    pub explainer: Explainer,
    pub board: Arc<Mapped<Board>>,
    pub rules: Arc<RuleSet>,
    receive_rules: ReceiveRules,
    pub outages: Outages,
    pub captures: Captures,
    /// Present under `--strict`, Valgrind or AddressSanitizer.
    pub requests: Option<Arc<Requests>>,
    /// Present under `--chaos`.
    pub chaos: Option<Box<Chaos>>,
    /// One of those two is present, and must see each request that arrives.
    pub watches_arrivals: bool,

    /// Held while the mailbox's receives are turned into completions.
    collecting: Lock<()>,
}

impl Process {
    /// Whether the port with this index is one of an EFA adapter.
    pub fn is_efa(&self, index: u8) -> bool {
        self.settings.hardware.profile(index).is_some_and(|it| it.driver == Driver::Efa)
    }

    pub fn new(
        settings: &Settings,
        fabric: Fabric,
        member: MemberId,
        segment: Segment,
        progress: Progress,
    ) -> Result<Self, Error> {
        let (fabric, segment, progress) = (Arc::new(fabric), Arc::new(segment), Arc::new(progress));
        journal::open(&segment.journal, member);
        let (board, rules) = (Arc::new(fabric.board()?), RuleSet::of(settings));
        rules.follow(&board);
        board.post_cable(member, settings.cable);
        let (log, contexts) = (Log::new(settings, &segment), Arc::<Contexts>::default());
        let subnet = Arc::new(Attachment::new(&fabric, &contexts, &progress));
        let (requests, chaos) = (Requests::new(&log, segment.clone()), Chaos::new(settings));
        let arena = Arena::new(&segment);
        let watches_arrivals = requests.is_some() || chaos.is_some();
        // Neither sees what a sender does by itself, so that is only for a process that is stopped.
        // One under Valgrind is often so slow that it seems to be.
        let patience = if Checker::present() == Some(Checker::Valgrind) { 500 } else { 20 };
        segment.patience.store(if watches_arrivals { patience } else { 0 }, Ordering::Relaxed);
        Ok(Self {
            settings: settings.clone(),
            generation: Generation::current(),
            member,
            numbers: Numbers::new(settings.wire.is_some())
                .with_dense_qps(settings.hardware.has_driver(Driver::Efa)),
            quotas: Quotas::new(settings.memlock),
            inventory: Inventory::default(),
            counts: AdapterCounts::new(&subnet, &progress),
            cqs: CompletionQueues::new(&log, &progress, &arena, requests.clone()),
            arena,
            tag_lists: TagLists::default(),
            windows: Windows::new(&segment),
            doorbells: DoorbellList::default(),
            null: NullMemory::default(),
            multicast: Multicast::new(&fabric, settings.wire),
            flows: Flows::new(&fabric),
            xrc: Xrc::default(),
            timing: Timing::new(&fabric, &subnet, &log),
            explainer: Explainer::new(&log, &fabric, member),
            receive_rules: ReceiveRules::default(),
            outages: Outages {
                member,
                log: log.clone(),
                board: board.clone(),
                rules: rules.clone(),
                contexts: contexts.clone(),
                subnet: subnet.clone(),
                progress: progress.clone(),
                adapters: settings.adapters().collect(),
                state: Default::default(),
            },
            captures: Captures::new(&fabric, &board, member, settings),
            collecting: Lock::default(),
            requests,
            chaos,
            watches_arrivals,
            fabric,
            segment,
            progress,
            contexts,
            subnet,
            log,
            board,
            rules,
        })
    }

    /// A forked child has neither the shared memory nor a chance at the locks, so every call that
    /// could touch them starts here.
    #[inline]
    pub fn check_ours(&self) -> Result<(), Error> {
        if self.is_ours() { Ok(()) } else { Err(Error::Inherited) }
    }

    #[inline]
    pub fn is_ours(&self) -> bool {
        self.generation.is_current()
    }

    #[inline(always)]
    pub fn memory(&self) -> OwnMemory<'_> {
        let Self { segment, log, requests, .. } = self;
        OwnMemory { segment, log, requests, receiver: None }
    }

    /// `None` if no fault rule can match the posting of a receive.
    #[inline(always)]
    pub fn rules_for_receives(&self) -> Option<ActiveRules> {
        self.receive_rules.in_epoch(self.board.rules.epoch(), &self.rules)
    }

    /// The member that has the QP number. This takes no lock and makes no connection.
    pub fn member_with(&self, qpn: Qpn) -> Option<MemberId> {
        self.fabric.owner(self.fabric.block_of(qpn))
    }

    /// Under `--chaos`, runs `action` on the scheduler.
    pub fn scheduled<T>(
        &self,
        action: impl FnOnce(&mut Scheduler<Token>, &mut Outlet<'_>, Instant) -> T,
    ) -> Option<T> {
        self.chaos.as_ref().map(|chaos| self.with_outlet(|outlet| chaos.with(outlet, action)))
    }

    /// The scheduler's timer has expired.
    pub fn run_scheduler(&self, act: impl Fn(Due)) {
        self.chaos.iter().for_each(|chaos| self.with_outlet(|outlet| chaos.run(outlet, &act)));
    }

    fn with_outlet<T>(&self, action: impl FnOnce(&mut Outlet<'_>) -> T) -> T {
        let complete = &|Entry { completion, cq, token }: Entry<Token>| {
            self.complete(cq, &completion, token.solicited, token.credit)
        };
        action(&mut Outlet { memory: self.memory(), progress: &self.progress, complete })
    }

    /// Returns whether the scheduler keeps this part of a message, to store it later.
    #[cold]
    pub fn hold_store(
        &self,
        message: &Message,
        (key, address, receiver): (Key, u64, Option<Qpn>),
        bytes: &[AtomicU8],
        ends_message: bool,
    ) -> bool {
        let memory = memory_of(self.segment.region(key));
        let store = Store { key, address, len: bytes.len(), ends_message, memory, receiver };
        let held = self.scheduled(|scheduler, outlet, now| {
            scheduler.hold_store(message, store, || to_vec(bytes), now, outlet)
        });
        held == Some(true)
    }

    /// The same as [`Self::complete`] for a receive, which `--chaos` may hold back.
    #[inline(always)]
    pub fn complete_receive(&self, cq: u32, completion: &Completion, token: Token) {
        if self.chaos.is_some() {
            return self.schedule_receive(Entry { completion: *completion, cq, token });
        }
        self.complete(cq, completion, token.solicited, token.credit);
    }

    #[cold]
    fn schedule_receive(&self, entry: Entry<Token>) {
        let is_unarmed = self.cqs.is_unarmed(entry.cq);
        self.scheduled(|scheduler, outlet, now| {
            scheduler.complete_receive(entry, is_unarmed, now, outlet)
        });
    }

    /// Adds a completion to the CQ with this index. A QP that loses one to an overrun fails.
    #[inline(always)]
    pub fn complete(&self, cq: u32, completion: &Completion, solicited: bool, credit: Credit) {
        if !self.cqs.push(cq, completion, solicited, credit) {
            self.cqs.repay(credit);
            self.handle_overrun(cq, completion.qpn, completion.status);
        }
    }

    #[cold]
    fn handle_overrun(&self, cq: u32, qpn: Qpn, status: Status) {
        let capacity = self.cqs.queues.get(cq).map_or(0, |queue| queue.state.lock().capacity);
        explain::responder::overrun(&self.explainer, (cq, capacity), qpn, status);
        self.segment.fail_qp(qpn, Some(EventKind::QpFatal));
        self.xrc.fail_target(qpn, Some(EventKind::QpFatal));
        self.progress.ring();
    }

    /// Runs `copy` under a lock that deregistration waits for. `None` if peers hold all of those.
    pub fn with_access<T>(&self, copy: impl FnOnce() -> T) -> Option<T> {
        let mut slots = self.segment.access_slots.iter();
        slots.find_map(|slot| slot.lock.try_enter(self.member)).map(|_held| copy())
    }

    /// When this returns, every receive that a sender has filled by itself has its completion.
    #[inline(always)]
    pub fn collect_receives(&self) {
        let mailbox = &self.segment.mailbox;
        while mailbox.has_receives() && !self.collect_only(None) {}
    }

    /// Does the same, unless more than `seen` have been delivered. Returns whether none is left.
    #[cold]
    pub fn collect_only(&self, seen: Option<Deliveries>) -> bool {
        let (_collecting, mailbox) = (self.collecting.lock(), &self.segment.mailbox);
        let find = |queue, slot| self.segment.receive_queue(queue)?.slot(slot);
        let seen = seen.unwrap_or_else(|| mailbox.deliveries());
        mailbox.collect_only(seen, find, |queue, receive| self.finish_receive(queue, receive))
    }

    fn finish_receive(&self, queue: Extent, receive: Receive<'_>) {
        let outcome = receive.outcome();
        let (completion, credit) =
            (&outcome.completion, Credit::Receive { queue, slot: receive.number });
        let qp = (self.segment.qp(outcome.owner))
            .and_then(|(_, record)| record.snapshot())
            .filter(|qp| qp.progress.life == outcome.life);
        self.note_arrival(&receive, completion);
        receive.clear();
        if completion.status != Status::Success {
            explain::responder::broken(&self.explainer, completion.qpn);
        }
        match qp {
            Some(qp) => {
                let token = Token { solicited: outcome.solicited, credit };
                self.complete_receive(qp.identity.receive_cq, completion, token);
            }
            None => self.cqs.repay(credit),
        }
    }

    /// Tells Valgrind what a peer has put in a receive's buffers.
    fn note_arrival(&self, receive: &Receive<'_>, completion: &Completion) {
        let is_write = completion.opcode == CompletionOpcode::ReceiveWriteWithImm;
        for part in window(receive.sges(), 0, if is_write { 0 } else { completion.byte_len }) {
            let address = self.segment.region(part.lkey).and_then(|region| {
                region.translate(region.pd, Access::LOCAL_WRITE, part.addr, part.length).ok()
            });
            address.into_iter().for_each(|at| mark_initialised(at, part.length.into()));
        }
    }
}
