//! A fabric's XRC target QPs. They belong to a domain, and so outlive the process that made them.
//!
//! An XRC request runs in the process that has its SRQ, under the lock of the record that stands
//! for that SRQ. A target's own record has no lock in use: its initiator sends to one process at a
//! time.
//!
//! Any process may hold a target, and any may have the SRQ whose receive it is filling. So all
//! handles and SRQs are listed here as listeners, for whoever has news of a target to find them.

use std::mem::offset_of;

use softverbs_os::fabric::{BLOCK_BITS, FIRST_SHARED_BLOCK, SHARED_BLOCKS};
use softverbs_os::shareable;
use softverbs_os::sync::{AtomicU32, AtomicU64, Ordering};
use softverbs_proto::address::{AddressVector, GlobalRoute};
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::{Gid, Lid, Psn, Qpn};
use softverbs_proto::limits::PORT;
use softverbs_proto::qp::{QpAttr, QpState};
use softverbs_proto::region::Access;

use crate::packing::{pack, unpack};
use crate::qp::QpRecord;

pub const TARGETS: u32 = SHARED_BLOCKS << BLOCK_BITS;
const FIRST_QPN: u32 = FIRST_SHARED_BLOCK << BLOCK_BITS;
pub const LISTENERS: u32 = 4 * TARGETS;

const SETTINGS: [u32; 4] = [24, 24, 8, 8];
const LOCAL_ROUTE: [u32; 6] = [16, 8, 8, 8, 8, 16];
const GLOBAL_ROUTE: [u32; 5] = [32, 8, 8, 8, 1];
/// The target, or zero for an SRQ; the listener; and a bit for each event that it has yet to raise.
const LISTENER: [u32; 3] = [24, 24, 16];

shareable! {
    pub struct Targets {
        next: AtomicU32,
        /// The places of listeners that have ever been taken, and the first that may be free.
        listeners_end: AtomicU32,
        first_free: AtomicU32,
        listeners: [AtomicU64; LISTENERS as usize],
        targets: [Entry; TARGETS as usize],
    }

    struct Entry {
        record: QpRecord,
        attributes: Attributes,
    }

    /// Those that the responder has no use for.
    struct Attributes {
        settings: AtomicU64,
        local_route: AtomicU64,
        global_route: AtomicU64,
        gid: [AtomicU64; 2],
        messages: AtomicU32,
    }
}

#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub record: &'a QpRecord,
    attributes: &'a Attributes,
}

/// An entry in the list of listeners. Each step is one atomic write.
#[derive(Clone, Copy)]
pub struct Listener<'a> {
    pub place: u32,
    word: &'a AtomicU64,
    /// `None` for an SRQ.
    pub target: Option<Qpn>,
    /// That of the record which stands for the handle or the SRQ in its process.
    pub qpn: Qpn,
}

impl Targets {
    /// The bytes before the first target.
    pub const HEADER: usize = offset_of!(Self, targets);
    pub const TARGET_SIZE: usize = size_of::<Entry>();

    /// Goes round all numbers, so that a stale one names nothing for a long time.
    pub fn next_number(&self) -> Qpn {
        Qpn::new(FIRST_QPN + self.next.fetch_add(1, Ordering::Relaxed) % TARGETS)
    }

    /// Whether a target can have the number.
    pub fn has_number(qpn: Qpn) -> bool {
        (FIRST_QPN..FIRST_QPN + TARGETS).contains(&qpn.get())
    }

    /// Where in the file the target with a number from [`Self::next_number`] is.
    pub fn offset_of(qpn: Qpn) -> usize {
        Self::HEADER + (qpn.get() - FIRST_QPN) as usize * Self::TARGET_SIZE
    }

    #[inline]
    pub fn get(&self, qpn: Qpn) -> Option<Target<'_>> {
        let Entry { record, attributes } =
            self.targets.get(qpn.get().checked_sub(FIRST_QPN)? as usize)?;
        Some(Target { record, attributes })
    }

    /// Lists a handle on `target`, or without one an SRQ, and gives its place unless all are taken.
    pub fn listen(&self, target: Option<Qpn>, qpn: Qpn) -> Option<u32> {
        let entry = pack([target.map_or(0, Qpn::get), qpn.get(), 0], LISTENER);
        let take = |&place: &u32| {
            let word = &self.listeners[place as usize];
            word.load(Ordering::Relaxed) == 0
                && word.compare_exchange(0, entry, Ordering::Relaxed, Ordering::Relaxed).is_ok()
        };
        let first = self.first_free.load(Ordering::Relaxed).min(LISTENERS);
        let place = (first..LISTENERS).chain(0..first).find(take)?;
        self.first_free.store(place + 1, Ordering::Relaxed);
        self.listeners_end.fetch_max(place + 1, Ordering::Relaxed);
        Some(place)
    }

    pub fn listener(&self, place: u32) -> Option<Listener<'_>> {
        let word = self.listeners.get(place as usize)?;
        let [target, qpn, _] = unpack(word.load(Ordering::Relaxed), LISTENER);
        let target = (target != 0).then(|| Qpn::new(target));
        (qpn != 0).then(|| Listener { place, word, target, qpn: Qpn::new(qpn) })
    }

    pub fn listeners(&self) -> impl Iterator<Item = Listener<'_>> {
        let end = self.listeners_end.load(Ordering::Relaxed).min(LISTENERS);
        (0..end).filter_map(|place| self.listener(place))
    }

    pub fn remove(&self, listener: Listener<'_>) {
        listener.update(|_| [0; 3]);
        self.first_free.fetch_min(listener.place, Ordering::Relaxed);
    }
}

impl Listener<'_> {
    /// Gives the events that it had. It does nothing if another listener has the place by now.
    fn update(&self, change: impl Fn([u32; 3]) -> [u32; 3]) -> u32 {
        let change = |word| {
            let old @ [target, qpn, _] = unpack(word, LISTENER);
            let is_ours = (target, qpn) == (self.target.map_or(0, Qpn::get), self.qpn.get());
            is_ours.then(|| pack(change(old), LISTENER))
        };
        let old = self.word.fetch_update(Ordering::AcqRel, Ordering::Acquire, change);
        old.map_or(0, |word| unpack(word, LISTENER)[2])
    }

    /// For the events of a QP's connection, whose numbers are all small enough.
    pub fn raise(&self, event: EventKind) {
        debug_assert!((event as u32) < LISTENER[2]);
        self.update(|[target, qpn, events]| [target, qpn, events | 1 << event as u32]);
    }

    /// In the order of [`QpRecord::take_events`].
    pub fn take_events(&self) -> impl Iterator<Item = EventKind> + use<> {
        let bits = self.update(|[target, qpn, _]| [target, qpn, 0]);
        (0..LISTENER[2])
            .rev()
            .filter(move |bit| bits >> bit & 1 != 0)
            .filter_map(EventKind::from_raw)
    }
}

impl Target<'_> {
    pub fn configure(&self, attr: &QpAttr) {
        self.record.configure(attr);
        let (reads, timeout) = (attr.max_dest_rd_atomic.into(), attr.timeout.into());
        let settings = pack([attr.sq_psn.get(), attr.access.bits(), reads, timeout], SETTINGS);
        self.attributes.settings.store(settings, Ordering::Relaxed);

        let AddressVector { grh, dlid, sl, src_path_bits, static_rate, port_num } = attr.address;
        let [sl, bits, rate, port] = [sl, src_path_bits, static_rate, port_num].map(u32::from);
        let local = [dlid.0.into(), sl, bits, rate, port, attr.pkey_index.into()];
        self.attributes.local_route.store(pack(local, LOCAL_ROUTE), Ordering::Relaxed);

        let route = grh.unwrap_or_default();
        let [index, hops, class] =
            [route.sgid_index, route.hop_limit, route.traffic_class].map(u32::from);
        let global = [route.flow_label, index, hops, class, grh.is_some().into()];
        self.attributes.global_route.store(pack(global, GLOBAL_ROUTE), Ordering::Relaxed);
        for (word, &half) in self.attributes.gid.iter().zip(route.dgid.0.as_chunks().0) {
            word.store(u64::from_ne_bytes(half), Ordering::Relaxed);
        }
    }

    /// How many messages it has completed for another host, which its acknowledgements say.
    pub fn messages(&self) -> &AtomicU32 {
        &self.attributes.messages
    }

    /// The address, and the index of the P_Key.
    fn path(&self) -> (AddressVector, u16) {
        let [dlid, sl, bits, rate, port, pkey_index] =
            unpack(self.attributes.local_route.load(Ordering::Relaxed), LOCAL_ROUTE);
        let [flow_label, index, hops, class, is_global] =
            unpack(self.attributes.global_route.load(Ordering::Relaxed), GLOBAL_ROUTE);
        let mut dgid = Gid::default();
        for (word, half) in self.attributes.gid.iter().zip(dgid.0.as_chunks_mut().0) {
            *half = word.load(Ordering::Relaxed).to_ne_bytes();
        }
        let [sgid_index, hop_limit, traffic_class, sl, src_path_bits, static_rate, port_num] =
            [index, hops, class, sl, bits, rate, port].map(|field| field as u8);
        let route = GlobalRoute { dgid, flow_label, sgid_index, hop_limit, traffic_class };
        let (grh, dlid) = ((is_global != 0).then_some(route), Lid(dlid as u16));
        (AddressVector { grh, dlid, sl, src_path_bits, static_rate, port_num }, pkey_index as u16)
    }

    /// Brings a handle's copy of the attributes up to date.
    pub fn refresh(&self, attr: &mut QpAttr) {
        let qp = self.record.snapshot().filter(|qp| qp.progress.state != QpState::Reset);
        let Some(qp) = qp else { return *attr = QpAttr::default() };
        let [psn, access, reads, timeout] =
            unpack(self.attributes.settings.load(Ordering::Relaxed), SETTINGS);
        let (address, pkey_index) = self.path();
        *attr = QpAttr {
            state: qp.progress.state,
            cur_state: qp.progress.state,
            path_mtu: qp.responder.mtu,
            rq_psn: qp.progress.expected_psn,
            sq_psn: Psn::new(psn),
            dest_qpn: qp.responder.peer,
            access: Access::from_bits_retain(access),
            address,
            pkey_index,
            max_dest_rd_atomic: reads as u8,
            min_rnr_timer: qp.rnr_timer,
            port_num: PORT,
            timeout: timeout as u8,
            ..*attr
        };
    }

    /// Whether it can go on with a message that it has begun.
    pub fn is_working(&self) -> bool {
        let state = self.record.snapshot().map(|qp| qp.progress.state);
        !matches!(state, None | Some(QpState::Reset | QpState::Error))
    }

    /// Whether it has stopped in mid-message, so that some SRQ may have a receive to flush.
    #[inline]
    pub fn has_abandoned_receive(&self) -> bool {
        self.record.receive().is_some() && !self.is_working()
    }
}
