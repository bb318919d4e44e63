//! The responder's half of a queue pair, kept where a peer can run it.

use softverbs_os::shareable;
use softverbs_os::sync::{AtomicU32, AtomicU64, Ordering};
use softverbs_proto::address::Mtu;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::{PdId, Pkey, Psn, Qpn};
use softverbs_proto::qp::{QpAttr, QpState, Transport};
use softverbs_proto::region::Access;
use softverbs_proto::responder::Responder;

use crate::chunks::Extent;
use crate::lock::SharedLock;
use crate::packing::{pack, unpack};

const PROGRESS: [u32; 3] = [8, 24, 32];
const IDENTITY: [u32; 4] = [24, 4, 16, 20];
const _: () = assert!(softverbs_proto::limits::MAX_PD <= 1 << IDENTITY[3]);
const QUEUES: [u32; 3] = [32, 31, 1];
const PATH: [u32; 4] = [24, 3, 5, 32];

shareable! {
    #[repr(align(128))]
    pub struct QpRecord {
        /// Held while a request is executed.
        pub lock: SharedLock,
        /// The state, the first PSN and the life.
        progress: AtomicU64,
        /// What accepted requests leave, in the same form: one, the next PSN and their life. It is a
        /// word of its own, so that an executor that was stopped for a while cannot undo what the
        /// owner has done since.
        accepted: AtomicU64,
        identity: AtomicU64,
        queues: AtomicU64,
        path: AtomicU64,
        access: AtomicU32,
        pkey: AtomicU32,
        max_dest_rd_atomic: AtomicU32,
        /// The receive that the message in progress fills, if that is claimed by this QP.
        receive: AtomicU32,
        /// A bit for each kind of event that the owner has yet to raise.
        events: AtomicU32,
        /// The XRC domain of a target QP, or of the SRQ that this record stands for.
        pub domain: AtomicU64,
        /// The access key of a DC target, or the one that a DC initiator presents.
        pub dc_key: AtomicU64,
    }
}

/// What never changes about a QP while it takes requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub qpn: Qpn,
    pub transport: Transport,
    pub adapter: u16,
    pub pd: PdId,
    pub receive_queue: Extent,
    pub receive_cq: u32,
    /// Its SRQ matches tags, which only the owner can do.
    pub matches_tags: bool,
}

/// What requests change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub state: QpState,
    pub expected_psn: Psn,
    /// A request has arrived since the QP was reset.
    pub established: bool,
    /// Counts resets, including those of earlier QPs with this number.
    pub life: u32,
}

impl Progress {
    #[inline]
    fn pack(self) -> u64 {
        pack([self.state as u32, self.expected_psn.get(), self.life], PROGRESS)
    }

    /// As it was before the first request.
    #[inline]
    fn unpack(word: u64) -> Self {
        let [state, psn, life] = unpack(word, PROGRESS);
        let state = QpState::from_raw(state).unwrap_or(QpState::Error);
        Self { state, expected_psn: Psn::new(psn), established: false, life }
    }
}

#[inline(always)]
fn accepted(life: u32, expected_psn: Psn) -> u64 {
    pack([1, expected_psn.get(), life], PROGRESS)
}

/// A record as an executor read it.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot {
    pub identity: Identity,
    pub progress: Progress,
    pub responder: Responder,
    pub rnr_timer: u8,
}

impl QpRecord {
    /// The record is in the reset state, so no request looks further than this.
    pub fn open(&self, identity: &Identity) {
        let Identity { receive_queue, receive_cq, matches_tags, .. } = *identity;
        self.queues.store(
            pack([receive_queue.0, receive_cq, matches_tags.into()], QUEUES),
            Ordering::Relaxed,
        );
        self.events.store(0, Ordering::Relaxed);
        self.dc_key.store(0, Ordering::Relaxed);
        self.set_receive(None);
        self.set_pkey(Pkey::DEFAULT);
        self.place(identity);
    }

    /// For a QP that chooses its port or its version of RoCE, which it does before it takes requests.
    pub fn place(&self, &Identity { qpn, transport, adapter, pd, .. }: &Identity) {
        let word = pack([qpn.get(), transport as u32, adapter.into(), pd.0], IDENTITY);
        self.identity.store(word, Ordering::Relaxed);
    }

    pub fn close(&self) {
        self.identity.store(0, Ordering::Relaxed);
    }

    /// Takes effect for certain with the next [`Self::update`].
    pub fn configure(&self, attr: &QpAttr) {
        let mut attr = *attr;
        // These have no attribute for their resources, and SRD has none for its rights.
        match self.identity().map(|identity| identity.transport) {
            Some(Transport::Dct) => attr.max_dest_rd_atomic = u8::MAX,
            Some(Transport::Srd) => {
                attr.max_dest_rd_atomic = u8::MAX;
                attr.access = Access::REMOTE_READ | Access::REMOTE_WRITE;
            }
            _ => {}
        }
        let mut access = attr.access;
        if attr.max_dest_rd_atomic == 0 {
            access -= Access::REMOTE_READ | Access::REMOTE_ATOMIC;
        }
        self.access.store(access.bits(), Ordering::Relaxed);
        self.max_dest_rd_atomic.store(attr.max_dest_rd_atomic.into(), Ordering::Relaxed);
        let path =
            [attr.dest_qpn.get(), attr.path_mtu as u32, attr.min_rnr_timer.into(), attr.qkey];
        self.path.store(pack(path, PATH), Ordering::Relaxed);
    }

    /// What the port's table holds at the QP's index.
    pub fn set_pkey(&self, pkey: Pkey) {
        self.pkey.store(pkey.0.into(), Ordering::Relaxed);
    }

    /// `None` if no QP has the record.
    #[inline(always)]
    pub fn identity(&self) -> Option<Identity> {
        let [qpn, transport, adapter, pd] = unpack(self.identity.load(Ordering::Relaxed), IDENTITY);
        let [receive_queue, receive_cq, matches_tags] =
            unpack(self.queues.load(Ordering::Relaxed), QUEUES);
        Some(Identity {
            qpn: Qpn::new(qpn),
            transport: Transport::from_raw(transport)?,
            adapter: adapter as u16,
            pd: PdId(pd),
            receive_queue: Extent(receive_queue),
            receive_cq,
            matches_tags: matches_tags != 0,
        })
    }

    #[inline]
    pub fn progress(&self) -> Progress {
        // Acquire: these pair with `update` and with `expect`.
        let start = Progress::unpack(self.progress.load(Ordering::Acquire));
        match unpack(self.accepted.load(Ordering::Acquire), PROGRESS) {
            [1, psn, life] if life == start.life => {
                Progress { expected_psn: Psn::new(psn), established: true, ..start }
            }
            _ => start,
        }
    }

    #[inline(always)]
    pub fn snapshot(&self) -> Option<Snapshot> {
        let progress = self.progress();
        let identity = self.identity()?;
        let [peer, mtu, rnr_timer, qkey] = unpack(self.path.load(Ordering::Relaxed), PATH);
        let responder = Responder {
            transport: identity.transport,
            state: progress.state,
            adapter: identity.adapter,
            pkey: Pkey(self.pkey.load(Ordering::Relaxed) as u16),
            pd: identity.pd,
            access: Access::from_bits_retain(self.access.load(Ordering::Relaxed)),
            max_dest_rd_atomic: self.max_dest_rd_atomic.load(Ordering::Relaxed) as u8,
            mtu: Mtu::from_raw(mtu).unwrap_or_default(),
            qkey,
            peer: Qpn::new(peer),
            expected_psn: progress.expected_psn,
        };
        Some(Snapshot { identity, progress, responder, rnr_timer: rnr_timer as u8 })
    }

    /// Applies `change`, unless it gives `None`, and returns what it was applied to.
    #[inline]
    pub fn update(&self, change: impl Fn(Progress) -> Option<Progress>) -> Option<Progress> {
        let change = |word| change(Progress::unpack(word)).map(Progress::pack);
        let old = self.progress.fetch_update(Ordering::AcqRel, Ordering::Acquire, change);
        old.ok().map(Progress::unpack)
    }

    /// A request has been accepted, unless the QP has been reset since its executor saw this `life`.
    pub fn expect(&self, life: u32, expected_psn: Psn) {
        let change = |_| (self.progress().life == life).then_some(accepted(life, expected_psn));
        let _ = self.accepted.fetch_update(Ordering::AcqRel, Ordering::Acquire, change);
    }

    /// The same for the holder of the record's lock. No request of a later life can have come first.
    #[inline(always)]
    pub fn expect_locked(&self, life: u32, expected_psn: Psn) {
        self.accepted.store(accepted(life, expected_psn), Ordering::Release);
    }

    /// Moves to a working state, unless an executor has broken the QP meanwhile.
    pub fn advance(&self, state: QpState, expected_psn: Option<Psn>) {
        if expected_psn.is_some() {
            self.accepted.swap(0, Ordering::AcqRel);
        }
        self.update(|old| {
            let expected_psn = expected_psn.unwrap_or(old.expected_psn);
            (old.state != QpState::Error).then_some(Progress { state, expected_psn, ..old })
        });
    }

    pub fn reset(&self) {
        self.update(|old| {
            let (state, life) = (QpState::Reset, old.life.wrapping_add(1));
            Some(Progress { state, expected_psn: Psn::default(), established: false, life })
        });
    }

    /// Puts a working QP in the error state, and says whether it was one.
    pub fn fail(&self, event: Option<EventKind>) -> bool {
        let works = |state| !matches!(state, QpState::Reset | QpState::Error);
        let fail =
            |old: Progress| works(old.state).then_some(Progress { state: QpState::Error, ..old });
        self.update(fail).inspect(|_| event.into_iter().for_each(|it| self.raise(it))).is_some()
    }

    #[inline]
    pub fn receive(&self) -> Option<u32> {
        self.receive.load(Ordering::Relaxed).checked_sub(1)
    }

    #[inline]
    pub fn set_receive(&self, slot: Option<u32>) {
        self.receive.store(slot.map_or(0, |slot| slot + 1), Ordering::Relaxed);
    }

    /// The owner looks once the QP is marked in its [`crate::mailbox::Mailbox`].
    pub fn raise(&self, event: EventKind) {
        self.events.fetch_or(1 << event as u32, Ordering::Relaxed);
    }

    pub fn has_events(&self) -> bool {
        self.events.load(Ordering::Relaxed) != 0
    }

    /// Highest number first, which puts the establishment of a connection before its failure.
    pub fn take_events(&self) -> impl Iterator<Item = EventKind> + use<> {
        let bits = self.events.swap(0, Ordering::Relaxed);
        (0..u32::BITS).rev().filter(move |bit| bits >> bit & 1 != 0).filter_map(EventKind::from_raw)
    }
}
