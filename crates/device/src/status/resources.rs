//! One process's objects, as `rdma resource` lists them. Of a stopped process, only its QPs and their
//! domains and regions can be seen.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use softverbs_netlink::{CmId, Qp, Resource, ResourceList, Srq};
use softverbs_os::fabric::{BLOCKS, MemberId};
use softverbs_os::thread::briefly;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::Psn;
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::region::RegionKind;
use softverbs_proto::route::without_side;
use softverbs_shm::keys::index_of;
use softverbs_shm::qp::Snapshot;
use softverbs_shm::segment::Segment;

use super::objects::Listed;
use crate::process::Process;
use crate::process::inventory::Objects;
use crate::qp::QpTable;

/// An id of the connection manager, with the first port of its device.
pub type ListedId = (Adapter, CmId);

static CM_IDS: OnceLock<fn() -> Option<Vec<ListedId>>> = OnceLock::new();

/// `list` is called on the progress thread. It gives `None` if it would have to wait for a lock.
pub fn list_cm_ids_with(list: fn() -> Option<Vec<ListedId>>) {
    CM_IDS.get_or_init(|| list);
}

struct Writer {
    list: ResourceList,
    member: MemberId,
    /// The device and the context of each domain, as far as they are known.
    pds: BTreeMap<u32, (u64, Option<u32>)>,
    pd_users: BTreeMap<u32, u32>,
}

impl Writer {
    fn new(member: MemberId) -> Self {
        let (list, pds, pd_users) = Default::default();
        Self { list, member, pds, pd_users }
    }

    /// Makes a number of this process one that no other on the fabric has.
    fn number(&self, own: u32) -> u32 {
        own.wrapping_mul(BLOCKS) + self.member.first_block()
    }

    /// Adds a user of the domain `pd`, and gives it the domain's number.
    fn add_to_pd(&mut self, pd: u32, resource: impl FnOnce(u32) -> Resource) {
        if let Some(&(device, _)) = self.pds.get(&pd) {
            *self.pd_users.entry(pd).or_default() += 1;
            self.list.add(device, &resource(self.number(pd)));
        }
    }

    /// Adds the regions, and then the domains.
    fn finish(mut self, listed: &Listed) -> Vec<u8> {
        for &(key, region) in &listed.regions {
            if matches!(region.kind, RegionKind::Window | RegionKind::WindowOf(_)) {
                *self.pd_users.entry(region.pd.0).or_default() += 1;
            } else {
                let (number, len) = (self.number(index_of(key) as u32), region.len);
                self.add_to_pd(region.pd.0, |pd| Resource::Mr { number, pd, key, len });
            }
        }
        for (pd, &(device, context)) in &self.pds {
            let (number, users) = (self.number(*pd), self.pd_users.get(pd).copied().unwrap_or(0));
            self.list.add(device, &Resource::Pd { number, context, users });
        }
        self.list.into_bytes()
    }
}

/// What a QP's record tells.
fn from_record(Snapshot { identity, progress, responder, .. }: &Snapshot, port: u8) -> Qp {
    Qp {
        qpn: identity.qpn,
        port: if progress.state == QpState::Reset { 0 } else { port },
        pd: identity.pd.0,
        transport: identity.transport,
        state: progress.state,
        peer: responder.peer,
        rq_psn: progress.expected_psn,
        sq_psn: Psn::default(),
    }
}

/// `adapters` are those of the host that asks.
pub fn of_stopped(member: MemberId, segment: &Segment, adapters: &[Adapter]) -> Vec<u8> {
    let (listed, mut writer) = (Listed::of(segment, None), Writer::new(member));
    for (_, qp) in listed.qps.iter().filter(|it| it.1.identity.transport != Transport::XrcRecv) {
        let Some(port) = adapters.iter().find(|it| it.port.id == without_side(qp.identity.adapter))
        else {
            continue;
        };
        let device = adapters.get(usize::from(port.device_index())).unwrap_or(port).guid();
        writer.pds.insert(qp.identity.pd.0, (device, None));
        let described = from_record(qp, port.port_num());
        writer.add_to_pd(qp.identity.pd.0, |pd| Resource::Qp(Qp { pd, ..described }));
    }
    writer.finish(&listed)
}

pub fn of_this_process(own: &Process, table: &QpTable) -> Vec<u8> {
    let (listed, mut writer) = (Listed::of(&own.segment, Some(own)), Writer::new(own.member));
    let Objects { pds, cqs, srqs } =
        briefly(|| own.inventory.try_lock()).map(|it| it.clone()).unwrap_or_default();
    for context in own.contexts.all() {
        let number = writer.number(context.serial as u32);
        writer.list.add(context.adapter.guid(), &Resource::Context { number });
    }
    for (pd, owner) in pds {
        writer.pds.insert(pd, (owner.device, Some(writer.number(owner.context as u32))));
    }

    let (mut cq_users, mut takers) = (BTreeMap::<u32, u32>::new(), BTreeMap::<_, Vec<_>>::new());
    for (index, record) in &listed.qps {
        let (mut qp, identity) = (from_record(record, 1), record.identity);
        let locked = briefly(|| table.0.get(*index)?.try_lock());
        let pair = locked.as_ref().and_then(|slot| slot.as_deref());
        for cq in pair.map(|it| it.context.setup.send_cq).into_iter().chain([identity.receive_cq]) {
            *cq_users.entry(cq).or_default() += 1;
        }
        // It only stands for an SRQ, or is a handle on a target that no process owns.
        if identity.transport == Transport::XrcRecv {
            continue;
        } else if let Some(pair) = pair {
            (qp.port, qp.sq_psn) = (pair.context.attr.port_num, pair.requester.next_psn());
        }
        takers.entry(identity.receive_queue.0).or_default().push(qp.qpn);
        writer.add_to_pd(identity.pd.0, |pd| Resource::Qp(Qp { pd, ..qp }));
    }
    for (number, srq) in srqs {
        let (number, mut qps) =
            (writer.number(number), takers.remove(&srq.queue.0).unwrap_or_default());
        qps.sort_by_key(|qpn| qpn.get());
        writer.add_to_pd(srq.pd.0, |pd| Resource::Srq(Srq { number, pd, kind: srq.kind, qps }));
    }
    for (cq, owner) in cqs.into_iter().filter(|(cq, _)| !listed.is_managers_cq(*cq)) {
        let entries =
            briefly(|| own.cqs.queues.get(cq)?.state.try_lock()).map_or(0, |it| it.capacity);
        let [number, context] = [cq, owner.context as u32].map(|it| writer.number(it));
        let users = cq_users.get(&cq).copied().unwrap_or(0);
        writer.list.add(owner.device, &Resource::Cq { number, context, entries, users });
    }
    for (device, id) in CM_IDS.get().and_then(briefly).into_iter().flatten() {
        let id = CmId { number: writer.number(id.number), ..id };
        writer.list.add(device.guid(), &Resource::CmId(id));
    }
    writer.finish(&listed)
}
