//! Models of the shipped protocols under every ordering that a weak processor allows.
//!
//! Payloads are stood in for by relaxed atomics, whose stale values loom does explore.

#![cfg(loom)]

use loom::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};
use loom::sync::atomic::{AtomicU32, AtomicU64, fence};
use loom::sync::{Arc, Mutex};
use loom::thread::{self, JoinHandle};
use softverbs_os::fabric::MemberId;
use softverbs_os::mapping::Shareable;
use softverbs_proto::address::Mtu;
use softverbs_proto::ids::{Key, Lid, PdId, Pkey, Psn, Qpn};
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::region::{Access, Region, RegionKind};
use softverbs_proto::responder::{Refusal, Request};
use softverbs_proto::route::Route;
use softverbs_proto::work::{Opcode, Sge, Status};
use softverbs_shm::chunks::Extent;
use softverbs_shm::doorbell::Doorbell;
use softverbs_shm::keys::KeyEntry;
use softverbs_shm::lock::SharedLock;
use softverbs_shm::mailbox::Mailbox;
use softverbs_shm::qp::{Progress, QpRecord};
use softverbs_shm::ready::ReadySet;
use softverbs_shm::receive::{Outcome, Poster, ReceiveQueue, Shape};
use softverbs_shm::ring::{Addressing, Ring};

fn model(body: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(body);
}

fn spawn<S: Send + Sync + 'static, T: Send + 'static>(
    shared: &Arc<S>,
    body: impl FnOnce(&S) -> T + Send + 'static,
) -> JoinHandle<T> {
    let shared = shared.clone();
    thread::spawn(move || body(&shared))
}

fn member(block: u32) -> MemberId {
    MemberId::from_raw(block).unwrap()
}

fn request(number: u32) -> Request {
    Request {
        transport: Transport::Rc,
        opcode: Opcode::Send,
        solicited: true,
        has_grh: false,
        mtu: Mtu::MAX,
        sl: 3,
        slid: Lid(4),
        route: Route::Adapter(5),
        pkey: Pkey::DEFAULT,
        src_qpn: Qpn::new(6),
        dest_qpn: Qpn::new(7),
        psn: Psn::new(number),
        offset: 8,
        len: 9,
        total: 17,
        key: 10,
        va: 11,
        imm: number,
        srqn: Default::default(),
        qkey: 0,
        placement: Default::default(),
    }
}

/// The caller has read the responses to all that has been executed.
fn publish<const SLOTS: usize>(ring: &Ring<SLOTS>, number: u32) {
    let (request, position) = (&request(number), u64::from(number));
    let slot = ring.slot_to_fill(position, position - ring.executed());
    slot.publish(position, (&Addressing::of(request), request), 0, false);
}

#[test]
fn the_target_and_the_sender_execute_each_slot_once_and_in_order() {
    model(|| {
        let shared = Arc::new((Ring::<2>::zeroed(), AtomicU32::new(0)));
        let execute = |id| {
            move |(ring, done): &(Ring<2>, AtomicU32)| {
                let Some(mut executor) = ring.try_execute(member(id)) else { return };
                while let Some(slot) = executor.peek() {
                    let number = done.load(Relaxed);
                    assert_eq!(slot.request(), Some(request(number)));
                    done.store(number + 1, Relaxed);
                    executor.advance();
                }
            }
        };
        let target = spawn(&shared, execute(1));
        (0..2).for_each(|at| publish(&shared.0, at));
        execute(2)(&shared);
        target.join().unwrap();
        execute(2)(&shared);
        assert_eq!((shared.0.executed(), shared.1.load(Relaxed)), (2, 2));
    });
}

#[test]
fn a_slot_is_answered_before_it_is_filled_again() {
    model(|| {
        let ring = Arc::new(Ring::<1>::zeroed());
        publish(&ring, 0);
        let target = spawn(&ring, |ring| {
            for number in 0..2 {
                let mut executor = ring.try_execute(member(1)).unwrap();
                let Some(slot) = executor.peek() else { return };
                assert_eq!(slot.request(), Some(request(number)));
                if number == 0 {
                    ring.refuse(slot, Refusal::NoReceive, 12);
                }
                executor.advance();
            }
        });
        if ring.executed() == 1 {
            assert!(ring.may_have_refused(0));
            assert_eq!(ring.slot(0).refusal(), Some((Refusal::NoReceive, 12)));
            publish(&ring, 1);
        }
        target.join().unwrap();
        assert!(ring.executed() == 1 || ring.slot(1).refusal().is_none());
    });
}

#[test]
fn a_sleeper_sees_the_work_or_is_woken() {
    model(|| {
        let shared = Arc::new((Doorbell::zeroed(), [Ring::<1>::zeroed(), Ring::zeroed()]));
        let senders = [0, 1].map(|link| {
            spawn(&shared, move |(doorbell, rings)| {
                let mut woke = false;
                publish(&rings[link], 0);
                doorbell.ring(|| woke = true);
                woke
            })
        });
        shared.0.listen();
        let saw_all = shared.1.iter().all(Ring::has_work);
        let woken = senders.map(|sender| sender.join().unwrap()).contains(&true);
        assert!(saw_all || woken);
    });
}

#[test]
fn a_poller_that_drops_a_peer_sees_its_work_or_finds_it_ready_again() {
    model(|| {
        let shared = Arc::new((ReadySet::<2>::zeroed(), Ring::<1>::zeroed()));
        let (ready, ring) = &*shared;
        ready.insert(member(1));
        let sender = spawn(&shared, |(ready, ring)| {
            publish(ring, 0);
            fence(SeqCst);
            ready.insert(member(1));
        });
        ready.remove(member(1));
        let saw_work = ring.has_work();
        sender.join().unwrap();
        assert!(saw_work || ready.contains(member(1)));
    });
}

#[test]
fn neither_standing_by_nor_a_late_ringer_undoes_a_request_to_be_woken() {
    model(|| {
        let shared = Arc::new((Doorbell::zeroed(), AtomicU32::new(0)));
        let (doorbell, wake_ups) = &*shared;
        let awake = doorbell.wake_up();
        doorbell.listen();
        let thread = spawn(&shared, move |(doorbell, _)| doorbell.stand_by(awake));
        let ringer = spawn(&shared, |(doorbell, wake_ups)| {
            doorbell.ring(|| _ = wake_ups.fetch_add(1, AcqRel));
        });
        // The sleeper takes what wake-ups there are, and goes back to sleep.
        wake_ups.swap(0, AcqRel);
        doorbell.listen();
        assert!(!thread.join().unwrap());
        ringer.join().unwrap();
        doorbell.ring(|| wake_ups.store(1, Relaxed));
        assert_eq!(wake_ups.load(Relaxed), 1);
    });
}

#[test]
fn nothing_touches_a_region_after_its_deregistration() {
    const KEY: Key = Key(1);
    const REGION: Region = Region {
        kind: RegionKind::Memory,
        pd: PdId(1),
        access: Access::LOCAL_WRITE,
        iova: 2,
        address: 3,
        len: 4,
    };
    model(|| {
        let shared = Arc::new((KeyEntry::zeroed(), SharedLock::zeroed(), AtomicU32::new(0)));
        let (entry, lock, memory) = &*shared;
        let executor = spawn(&shared, |(entry, lock, memory)| {
            let _held = lock.try_enter(member(1)).unwrap();
            if let Some(region) = entry.find(KEY) {
                assert_eq!(region, REGION);
                memory.fetch_add(1, Relaxed);
            }
        });
        entry.publish(KEY, &REGION);
        entry.withdraw();
        if let Some(hold) = lock.current_hold() {
            while lock.current_hold() == Some(hold) {
                thread::yield_now();
            }
        }
        let at_return = memory.load(Relaxed);
        executor.join().unwrap();
        assert_eq!(memory.load(Relaxed), at_return);
    });
}

struct Queue {
    words: Vec<AtomicU64>,
    poster: Mutex<Poster>,
    mailbox: Mailbox<1>,
}

impl Queue {
    fn new(depth: u32) -> Arc<Self> {
        let shape = Shape { depth, max_sge: 1 };
        let words = (0..shape.words()).map(|_| AtomicU64::new(0)).collect();
        let queue = Self { words, poster: Mutex::default(), mailbox: Mailbox::zeroed() };
        queue.view().initialise(shape, PdId(1), 0, true);
        Arc::new(queue)
    }

    fn view(&self) -> ReceiveQueue<'_> {
        ReceiveQueue::at(&self.words).unwrap()
    }

    fn resize(&self, depth: u32) {
        self.view().resize(&mut self.poster.lock().unwrap(), depth);
    }

    fn post(&self, wr_id: u64) -> bool {
        let poster = &mut self.poster.lock().unwrap();
        self.view().post(poster, wr_id, &[Sge { addr: wr_id, length: 1, lkey: Key(2) }])
    }

    /// Consumes a receive as the owner does, and gives its `wr_id`.
    fn consume(&self, qpn: u32) -> Option<u64> {
        let receive = self.view().claim(Qpn::new(qpn), |_| {})?;
        let sges: Vec<Sge> = receive.sges().collect();
        let wr_id = receive.take_back(Qpn::new(qpn)).unwrap();
        assert_eq!(sges, [Sge { addr: wr_id, length: 1, lkey: Key(2) }]);
        self.view().release(&mut self.poster.lock().unwrap(), receive.number);
        Some(wr_id)
    }
}

#[test]
fn two_qps_on_an_srq_take_each_receive_once() {
    model(|| {
        let queue = Queue::new(2);
        assert!(queue.post(1));
        let takers = [5, 6].map(|qpn| spawn(&queue, move |queue| queue.consume(qpn)));
        assert!(queue.post(2));
        // This one fits only in a slot that a taker has released.
        let posted = if queue.post(3) { 3 } else { 2 };
        let mut taken: Vec<u64> = takers.into_iter().filter_map(|it| it.join().unwrap()).collect();
        taken.sort_unstable();
        taken.extend(std::iter::from_fn(|| queue.consume(7)));
        assert_eq!(taken, Vec::from_iter(1..=posted));
    });
}

#[test]
fn a_lone_taker_sees_each_receive_whole_while_they_are_posted() {
    model(|| {
        let (queue, qpn) = (Queue::new(2), Qpn::new(5));
        let take = move |queue: &Queue| {
            let receive = queue.view().claim_alone(qpn, |_| {})?;
            let addr = receive.only_sge().map(|sge| sge.addr);
            assert_eq!(receive.take_back_alone(qpn), addr);
            assert_eq!(receive.take_back_alone(qpn), None);
            addr
        };
        let taker = spawn(&queue, move |queue| [take(queue), take(queue)]);
        assert!(queue.post(1) && queue.post(2));
        let taken = taker.join().unwrap().into_iter().flatten();
        assert_eq!(Vec::from_iter(taken.chain(std::iter::from_fn(|| take(&queue)))), [1, 2]);
    });
}

#[test]
fn a_late_executor_cannot_move_the_psn_of_a_qp_that_was_reset() {
    for is_locked in [true, false] {
        model(move || {
            let record = Arc::new(QpRecord::zeroed());
            let life = record.progress().life;
            let expect = if is_locked { QpRecord::expect_locked } else { QpRecord::expect };
            let executor = spawn(&record, move |record| expect(record, life, Psn::new(9)));
            record.reset();
            record.advance(QpState::Rtr, Some(Psn::new(3)));
            // The holder of the lock keeps later requests out, but another executor does not.
            if !is_locked {
                record.expect(life + 1, Psn::new(4));
            }
            executor.join().unwrap();
            let Progress { state, expected_psn, established, .. } = record.progress();
            let psn = Psn::new(if is_locked { 3 } else { 4 });
            assert_eq!((state, expected_psn, established), (QpState::Rtr, psn, !is_locked));
        });
    }
}

#[test]
fn an_srq_that_grows_under_a_taker_loses_no_receive() {
    model(|| {
        let queue = Queue::new(4);
        queue.resize(1);
        assert!(queue.post(0) && queue.consume(7) == Some(0));
        assert!(queue.post(1));
        let taker = spawn(&queue, |queue| queue.consume(5));
        // The next post goes to the cell where the taker may still look for the last.
        queue.resize(2);
        assert!(queue.post(2));
        assert_eq!([taker.join().unwrap(), queue.consume(7)], [Some(1), Some(2)]);
    });
}

#[test]
fn a_senders_completions_reach_the_owner_whole_and_in_order() {
    model(|| {
        let queue = Queue::new(2);
        assert!(queue.post(0) && queue.post(1));
        let outcome = |number: u32| {
            let mut completion = request(number).completion(Status::Success);
            completion.wr_id = number.into();
            Outcome { completion, solicited: true, owner: completion.qpn, life: 1 }
        };
        let sender = spawn(&queue, move |queue| {
            for number in 0..2 {
                let receive = queue.view().claim(request(number).dest_qpn, |_| {}).unwrap();
                assert!(receive.finish(&outcome(number)));
                queue.mailbox.deliver(Extent(0), &receive);
            }
        });
        let mut collected = Vec::new();
        let mut collect = || {
            let find = |_, slot| queue.view().slot(slot);
            queue.mailbox.collect(find, |_, receive| collected.push(receive.outcome()));
        };
        collect();
        sender.join().unwrap();
        collect();
        assert_eq!(collected, [outcome(0), outcome(1)]);
        assert!(!queue.mailbox.has_receives());
    });
}

#[test]
fn a_marked_qp_is_never_overlooked() {
    model(|| {
        let mailbox = Arc::new(Mailbox::<2>::zeroed());
        let markers = [3, 70].map(|index| spawn(&mailbox, move |mailbox| mailbox.mark(index)));
        let mut seen = Vec::new();
        mailbox.take_marks(|index| seen.push(index));
        markers.into_iter().for_each(|marker| marker.join().unwrap());
        if mailbox.has_marks() {
            mailbox.take_marks(|index| seen.push(index));
        }
        seen.sort_unstable();
        assert_eq!(seen, [3, 70]);
    });
}
