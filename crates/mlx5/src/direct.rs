//! The direct side of a CQ, an SRQ or a QP. Each must be dropped before the object that it is of.

use std::sync::Arc;

use softverbs_device::{Cq, DirectReceiver, DoorbellWatch, Error, Qp, Srq};
use softverbs_prm::cqe;
use softverbs_prm::qpc::Reporting;
use softverbs_prm::queues::{ReceiveShape, Topology};
use softverbs_prm::wqe::{BLOCK, NEXT_INDEX, SEGMENT, Sender};
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::{QpCap, Transport};

use crate::cq::{CqBuffer, CqRing};
use crate::hca::Hca;
use crate::memory::QueueMemory;
use crate::receive::ReceiveRing;
use crate::send::{SendBuffer, SendRing};
use crate::uar::Uar;

pub struct DirectCq {
    hca: Arc<Hca>,
    _watch: Arc<DoorbellWatch>,
    pub number: u32,
    pub uar: Arc<Uar>,
    pub memory: CqBuffer,
}

impl DirectCq {
    /// For a CQ of the verbs.
    pub fn allocate(hca: &Arc<Hca>, cq: &Cq, entry_len: usize) -> Result<Self, Error> {
        let (uar, entries) = (hca.verbs_uar()?, (cq.capacity() + 1).next_power_of_two());
        let (record, buffer) = QueueMemory::allocate(entries as usize * entry_len)?;
        for entry in 1..=entries as usize {
            buffer.write(entry * entry_len - 1, &mut [cqe::INVALID]);
        }
        Self::new(hca, cq, uar, CqBuffer { buffer, record, entries, entry_len }, None)
    }

    pub(crate) fn new(
        hca: &Arc<Hca>,
        cq: &Cq,
        uar: Arc<Uar>,
        memory: CqBuffer,
        on_event: Option<Box<dyn Fn() + Send + Sync>>,
    ) -> Result<Self, Error> {
        let (_watch, number) = (hca.watch()?, hca.number_cq(cq)?);
        let ring = Arc::new(CqRing {
            memory: memory.clone(),
            adapter: hca.adapter,
            access: hca.access.clone(),
            sources: hca.service.sources.clone(),
            on_event,
            counts: Default::default(),
        });
        // A record that starts as zero would look like the first request for an event.
        ring.take_arm();
        let completer = cq.attach_ring(ring.clone());
        hca.service.change(&uar, |page| _ = page.cqs.insert(number, (ring, completer)));
        Ok(Self { hca: hca.clone(), _watch, number, uar, memory })
    }
}

impl Drop for DirectCq {
    fn drop(&mut self) {
        if self.hca.is_ours() {
            self.hca.service.change(&self.uar, |page| _ = page.cqs.remove(&self.number));
        }
    }
}

/// A receive ring, for as long as it is served.
pub struct Receives {
    hca: Arc<Hca>,
    _watch: Arc<DoorbellWatch>,
    pub ring: Arc<ReceiveRing>,
}

impl Receives {
    fn new(
        hca: &Arc<Hca>,
        port: DirectReceiver,
        shape: ReceiveShape,
        (record, buffer): (QueueMemory, QueueMemory),
    ) -> Result<Self, Error> {
        let (_watch, ring) =
            (hca.watch()?, Arc::new(ReceiveRing::new(port, shape, buffer, record)));
        hca.service.sources.lock().receives.insert(ring.port.id(), ring.clone());
        Ok(Self { hca: hca.clone(), _watch, ring })
    }
}

impl Drop for Receives {
    fn drop(&mut self) {
        if self.hca.is_ours() {
            self.ring.close();
            self.hca.service.sources.lock().receives.remove(&self.ring.port.id());
        }
    }
}

pub struct DirectSrq {
    pub number: u32,
    pub receives: Receives,
}

impl DirectSrq {
    /// For an SRQ of the verbs. Its list has one WQE more than may be posted, which ends it.
    pub fn allocate(hca: &Arc<Hca>, srq: &Srq) -> Result<Self, Error> {
        let attr = srq.query()?;
        let shape = ReceiveShape::holding(Topology::LinkedList, attr.max_wr + 1, attr.max_sge);
        let (record, buffer) = QueueMemory::allocate(shape.bytes())?;
        for index in 0..shape.count {
            let link = &mut [0; SEGMENT];
            NEXT_INDEX.set(link, (index + 1) % shape.count);
            buffer.write(index as usize * shape.stride, link);
        }
        Self::new(hca, srq, shape, (record, buffer))
    }

    pub(crate) fn new(
        hca: &Arc<Hca>,
        srq: &Srq,
        shape: ReceiveShape,
        memory: (QueueMemory, QueueMemory),
    ) -> Result<Self, Error> {
        let receives = Receives::new(hca, srq.direct_receiver(), shape, memory)?;
        Ok(Self { number: hca.number_srq(srq)?, receives })
    }
}

/// Says how a QP's CQEs are filled, until it is dropped.
pub struct Reported(Arc<Hca>, Qpn);

impl Reported {
    pub fn new(hca: &Arc<Hca>, qp: &Qp, reporting: Reporting) -> Result<Self, Error> {
        hca.access.check_ours()?;
        hca.service.sources.lock().reporting.insert(qp.number(), reporting);
        Ok(Self(hca.clone(), qp.number()))
    }
}

impl Drop for Reported {
    fn drop(&mut self) {
        if self.0.is_ours() {
            self.0.service.sources.lock().reporting.remove(&self.1);
        }
    }
}

pub struct DirectQp {
    hca: Arc<Hca>,
    _watch: Arc<DoorbellWatch>,
    qpn: Qpn,
    pub uar: Arc<Uar>,
    pub record: QueueMemory,
    pub sends: Option<Arc<SendBuffer>>,
    pub receives: Option<Receives>,
}

/// The basic blocks that libmlx5 sets aside for a send queue of this size.
fn blocks_for(transport: Transport, cap: QpCap) -> u32 {
    let headers = match transport {
        Transport::Ud => 64,
        Transport::Dci => 240,
        _ => 192,
    };
    let data = (SEGMENT as u32 * cap.max_send_sge).max(cap.max_inline_data + 4);
    // What was granted fills whole blocks, and inline data may take the place of some headers.
    let blocks = ((headers + data) / BLOCK as u32).max(1);
    if cap.max_send_wr == 0 {
        0
    } else {
        (cap.max_send_wr * blocks).next_power_of_two().min(1 << 15)
    }
}

/// Where the send queue starts in a QP's buffer.
pub(crate) fn send_offset(receives: Option<ReceiveShape>) -> usize {
    receives.map_or(0, |shape| shape.bytes().next_multiple_of(BLOCK))
}

impl DirectQp {
    /// For a QP of the verbs.
    pub fn allocate(hca: &Arc<Hca>, qp: &Qp) -> Result<Self, Error> {
        let (transport, cap) = (qp.transport(), qp.cap());
        if !matches!(transport, Transport::Rc | Transport::Uc | Transport::Ud | Transport::Dci) {
            return Err(Error::Unsupported("direct access to a QP of this type"));
        }
        let receives = (cap.max_recv_wr > 0)
            .then(|| ReceiveShape::holding(Topology::Ring, cap.max_recv_wr, cap.max_recv_sge));
        let blocks = blocks_for(transport, cap);
        let memory = QueueMemory::allocate(send_offset(receives) + blocks as usize * BLOCK)?;
        Self::new(hca, qp, hca.verbs_uar()?, (blocks, receives), memory)
    }

    pub(crate) fn new(
        hca: &Arc<Hca>,
        qp: &Qp,
        uar: Arc<Uar>,
        (blocks, shape): (u32, Option<ReceiveShape>),
        (record, buffer): (QueueMemory, QueueMemory),
    ) -> Result<Self, Error> {
        let (_watch, qpn, memory) = (hca.watch()?, qp.number(), buffer.at(send_offset(shape)));
        let receives = shape
            .map(|shape| Receives::new(hca, qp.direct_receiver(), shape, (record.clone(), buffer)))
            .transpose()?;
        let sends =
            (blocks > 0).then(|| Arc::new(SendBuffer { memory, blocks, is_used: false.into() }));
        if let Some(sends) = &sends {
            let has_addresses = matches!(qp.transport(), Transport::Ud | Transport::Dci);
            let sender = Sender { qpn, addresses: has_addresses.then_some(hca.adapter.link) };
            let ring = SendRing::new(qp.direct_sender(), record.clone(), sends.clone(), sender);
            hca.service.sources.lock().sends.insert(qpn, sends.clone());
            hca.service.change(&uar, |page| _ = page.sends.insert(qpn, ring));
        }
        Ok(Self { hca: hca.clone(), _watch, qpn, uar, record, sends, receives })
    }

    /// The QP has been reset, so its queues start again at their first WQEs.
    pub fn restart(&self) {
        self.hca.service.change(&self.uar, |page| {
            self.record.change_record(|record| record.fill(0));
            page.sends.get_mut(&self.qpn).map(SendRing::restart);
            self.receives.iter().for_each(|receives| receives.ring.restart());
        });
    }
}

impl Drop for DirectQp {
    fn drop(&mut self) {
        if self.hca.is_ours() {
            self.hca.service.change(&self.uar, |page| _ = page.sends.remove(&self.qpn));
            self.hca.service.sources.lock().sends.remove(&self.qpn);
        }
    }
}
