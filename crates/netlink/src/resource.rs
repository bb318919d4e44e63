//! The objects that `rdma resource` lists.
//!
//! A process writes its own as the attributes that the kernel would send, so whoever asks only has to
//! sort them by device and to add the process id.

use softverbs_proto::ids::{Key, Psn, Qpn};
use softverbs_proto::qp::{QpState, Transport};

use crate::attribute::{self, Attributes};
use crate::ids::*;

/// The size of `struct sockaddr_storage`.
const ADDRESS_LEN: usize = 128;
/// An SRQ's entry must fit in one datagram, so it names no more ranges of QPs than this.
const MOST_RANGES: usize = 150;

/// `pd`, `context` and each `number` are unique on the device.
pub enum Resource {
    Context { number: u32 },
    Pd { number: u32, context: Option<u32>, users: u32 },
    Cq { number: u32, context: u32, entries: u32, users: u32 },
    Mr { number: u32, pd: u32, key: Key, len: u64 },
    Qp(Qp),
    Srq(Srq),
    CmId(CmId),
}

pub struct Qp {
    pub qpn: Qpn,
    /// Zero until it has one.
    pub port: u8,
    pub pd: u32,
    pub transport: Transport,
    pub state: QpState,
    pub peer: Qpn,
    pub rq_psn: Psn,
    pub sq_psn: Psn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SrqType {
    Basic,
    Xrc,
    TagMatching,
}

pub struct Srq {
    pub number: u32,
    pub pd: u32,
    pub kind: SrqType,
    /// The QPs that take from it, in order.
    pub qps: Vec<Qpn>,
}

/// Linux's `enum rdma_cm_state`, less the steps that take no time here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CmState {
    AddressResolved = 2,
    RouteResolved = 4,
    Connect = 5,
    Disconnect = 6,
    AddressBound = 7,
    Listen = 8,
}

pub struct CmId {
    pub number: u32,
    /// Zero for a listener on every adapter.
    pub port: u8,
    pub qp: Option<(Qpn, Transport)>,
    pub port_space: u32,
    pub state: CmState,
    /// Each is a socket address as C has it.
    pub source: Option<Vec<u8>>,
    pub destination: Option<Vec<u8>>,
}

/// A kind of resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Kind {
    pub name: &'static str,
    pub command: u16,
    /// The attribute that holds a list of them. The next number is that of each entry.
    pub table: u16,
    /// The attribute that names one.
    pub id: u16,
    pub belongs_to_port: bool,
}

/// In the order of Linux's summary.
pub(crate) const KINDS: [Kind; 7] = {
    use command::*;
    const fn kind(name: &'static str, command: u16, table: u16, id: u16) -> Kind {
        Kind { name, command, table, id, belongs_to_port: matches!(table, RES_QP | RES_CM_ID) }
    }
    [
        kind("pd", RES_PD_GET, RES_PD, RES_PDN),
        kind("cq", RES_CQ_GET, RES_CQ, RES_CQN),
        kind("qp", RES_QP_GET, RES_QP, RES_LQPN),
        kind("cm_id", RES_CM_ID_GET, RES_CM_ID, RES_CM_IDN),
        kind("mr", RES_MR_GET, RES_MR, RES_MRN),
        kind("ctx", RES_CTX_GET, RES_CTX, RES_CTXN),
        kind("srq", RES_SRQ_GET, RES_SRQ, RES_SRQN),
    ]
};

/// Linux has one number for all of the vendors' own transports.
fn qp_type(transport: Transport) -> u8 {
    const DRIVER: u8 = 0xff;
    match transport {
        Transport::Dci | Transport::Dct | Transport::Srd => DRIVER,
        standard => standard as u8,
    }
}

impl Resource {
    /// Returns the table that it goes in.
    fn write(&self, to: &mut Attributes) -> u16 {
        match self {
            &Self::Context { number } => {
                to.u32(RES_CTXN, number);
                RES_CTX
            }
            &Self::Pd { number, context, users } => {
                to.u64(RES_USECNT, users).u32(RES_PDN, number);
                context.inspect(|&context| _ = to.u32(RES_CTXN, context));
                RES_PD
            }
            &Self::Cq { number, context, entries, users } => {
                to.u32(RES_CQE, entries).u64(RES_USECNT, users).u8(DEV_DIM, 0);
                to.u32(RES_CQN, number).u32(RES_CTXN, context);
                RES_CQ
            }
            &Self::Mr { number, pd, key, len } => {
                to.u32(RES_RKEY, key.0).u32(RES_LKEY, key.0).u64(RES_MRLEN, len);
                to.u32(RES_MRN, number).u32(RES_PDN, pd);
                RES_MR
            }
            Self::Qp(qp) => qp.write(to),
            Self::Srq(srq) => srq.write(to),
            Self::CmId(id) => id.write(to),
        }
    }
}

fn write_port(to: &mut Attributes, port: u8) {
    if port != 0 {
        to.u32(PORT_INDEX, port);
    }
}

impl Qp {
    fn write(&self, to: &mut Attributes) -> u16 {
        use Transport::{Rc, Uc, XrcRecv, XrcSend};
        const MIGRATED: u8 = 0;
        write_port(to, self.port);
        to.u32(RES_LQPN, self.qpn.get()).u32(RES_PDN, self.pd);
        if matches!(self.transport, Rc | Uc) {
            to.u32(RES_RQPN, self.peer.get()).u32(RES_RQ_PSN, self.rq_psn.get());
        }
        to.u32(RES_SQ_PSN, self.sq_psn.get());
        if matches!(self.transport, Rc | Uc | XrcSend | XrcRecv) {
            to.u8(RES_PATH_MIG_STATE, MIGRATED);
        }
        to.u8(RES_TYPE, qp_type(self.transport)).u8(RES_STATE, self.state as u8);
        RES_QP
    }
}

impl Srq {
    fn write(&self, to: &mut Attributes) -> u16 {
        to.u32(RES_SRQN, self.number).u8(RES_TYPE, self.kind as u8).u32(RES_PDN, self.pd);
        let ranges = self.qps.chunk_by(|a, b| a.get() + 1 == b.get()).take(MOST_RANGES);
        to.nest(RES_QP, |table| {
            for range in ranges {
                table.nest(RES_QP_ENTRY, |entry| match range {
                    [first, .., last] => {
                        entry.u32(MIN_RANGE, first.get()).u32(MAX_RANGE, last.get());
                    }
                    _ => _ = entry.u32(RES_LQPN, range[0].get()),
                });
            }
        });
        RES_SRQ
    }
}

impl CmId {
    fn write(&self, to: &mut Attributes) -> u16 {
        write_port(to, self.port);
        if let Some((qpn, transport)) = self.qp {
            to.u32(RES_LQPN, qpn.get()).u8(RES_TYPE, qp_type(transport));
        }
        to.u32(RES_PS, self.port_space).u8(RES_STATE, self.state as u8);
        for (kind, address) in [(RES_SRC_ADDR, &self.source), (RES_DST_ADDR, &self.destination)] {
            if let Some(mut storage) = address.clone() {
                storage.resize(ADDRESS_LEN, 0);
                to.bytes(kind, &storage);
            }
        }
        to.u32(RES_CM_IDN, self.number);
        RES_CM_ID
    }
}

/// A process's resources, as it passes them to another.
#[derive(Default)]
pub struct ResourceList(Attributes);

impl ResourceList {
    /// `device` is the GUID of the device's first port.
    pub fn add(&mut self, device: u64, resource: &Resource) {
        let mut entry = Attributes(device.to_ne_bytes().into());
        let table = resource.write(&mut entry);
        self.0.bytes(table, &entry.0);
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0.0
    }

    /// The entries of such bytes, which came from the process `pid`, if that has an id here.
    pub fn read(bytes: &[u8], pid: Option<u32>) -> impl Iterator<Item = Entry> {
        attribute::parse(bytes).filter_map(move |(table, entry)| {
            let (&device, attributes) = entry.split_first_chunk()?;
            let mut attributes = Attributes(attributes.into());
            pid.inspect(|&pid| _ = attributes.u32(RES_PID, pid));
            Some(Entry { table, device: u64::from_ne_bytes(device), attributes })
        })
    }
}

/// One resource of some process.
pub struct Entry {
    table: u16,
    device: u64,
    attributes: Attributes,
}

impl Entry {
    pub(crate) fn is(&self, kind: Kind, device: u64) -> bool {
        self.table == kind.table && self.device == device
    }

    pub(crate) fn number(&self, kind: u16) -> Option<u32> {
        attribute::find_u32(&self.attributes.0, kind)
    }

    /// Copies those of its attributes that are wanted.
    pub(crate) fn write(&self, to: &mut Attributes, is_wanted: impl Fn(u16) -> bool) {
        for (kind, value) in attribute::parse(&self.attributes.0).filter(|it| is_wanted(it.0)) {
            to.bytes(kind, value);
        }
    }
}
