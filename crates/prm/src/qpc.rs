//! The contexts of QPs and DC targets, as the attributes of the verbs.

use softverbs_proto::address::{AddressVector, GlobalRoute, LinkLayer, Mtu};
use softverbs_proto::ids::{Gid, Lid, Psn, Qpn};
use softverbs_proto::qp::{AttrMask as M, QpAttr, QpState, Transport};
use softverbs_proto::region::Access;

use crate::command::{self, BadCommand, UmemPlace, require, require_len};
use crate::field::{Field, field, nested, nested_mut};
use crate::queues::{ReceiveShape, Topology};

/// Where the context is, in every input and output that has one.
const CONTEXT: usize = 0xc0;
const COMMAND_BITS: usize = 0x880;
const OPTIONAL_PARAMETERS: Field = field(0x80, 32);

const STATE: Field = field(0, 4);
const SERVICE: Field = field(8, 8);
const MTU: Field = field(0x40, 3);
const REMOTE_QPN: Field = field(0xa8, 24);
const LOG_SRA_MAX: Field = field(0x388, 3);
const RETRY_COUNT: Field = field(0x38d, 3);
const RNR_RETRY: Field = field(0x390, 3);
const NEXT_SEND_PSN: Field = field(0x3c8, 24);
const LOG_RRA_MAX: Field = field(0x488, 3);
const MIN_RNR_NAK: Field = field(0x4a3, 5);
const NEXT_RECEIVE_PSN: Field = field(0x4a8, 24);
const QKEY: Field = field(0x540, 32);
/// Each with its bit among the optional parameters.
const RIGHTS: [(Access, Field, u32); 3] = [
    (Access::REMOTE_READ, field(0x490, 1), 1 << 1),
    (Access::REMOTE_WRITE, field(0x491, 1), 1 << 3),
    (Access::REMOTE_ATOMIC, field(0x492, 1), 1 << 2),
];
/// The other optional parameters that change something here.
const OPTIONAL: [(u32, M); 4] =
    [(1 << 4, M::PKEY_INDEX), (1 << 5, M::QKEY), (1 << 6, M::MIN_RNR_TIMER), (1 << 16, M::PORT)];

// The primary address path.
const PKEY_INDEX: Field = field(0xd0, 16);
const HAS_GRH: Field = field(0xe8, 1);
const PATH_BITS: Field = field(0xe9, 7);
const DLID: Field = field(0xf0, 16);
const ACK_TIMEOUT: Field = field(0x100, 5);
const SGID_INDEX: Field = field(0x108, 8);
const HOP_LIMIT: Field = field(0x118, 8);
const TRAFFIC_CLASS: Field = field(0x124, 8);
const FLOW_LABEL: Field = field(0x12c, 20);
const DGID: usize = 0x140;
const DSCP: Field = field(0x1ca, 6);
const ETHERNET_PRIORITY: Field = field(0x1e1, 3);
const SL: Field = field(0x1e4, 4);
const PORT: Field = field(0x1e8, 8);

const SERVICES: [(u32, Transport); 4] =
    [(0, Transport::Rc), (1, Transport::Uc), (2, Transport::Ud), (5, Transport::Dci)];

/// Where a QP takes its receives from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receives {
    None,
    /// Its own queue, which comes first in its buffer.
    Own(ReceiveShape),
    /// The SRQ with this number.
    Shared(u32),
}

/// How a QP's CQEs are filled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reporting {
    pub user_index: u32,
    /// A received message of up to this many bytes goes into its CQE.
    pub scatters: usize,
}

impl Reporting {
    fn new(user_index: u32, cs_res: u32) -> Self {
        Self { user_index, scatters: 32 * cs_res.min(2) as usize }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CreateQp {
    pub transport: Transport,
    pub pd: u32,
    pub uar: u32,
    pub send_cq: u32,
    pub receive_cq: u32,
    /// The basic blocks of its send queue: zero, or a power of two.
    pub blocks: u32,
    pub receives: Receives,
    pub reporting: Reporting,
    pub buffer: UmemPlace,
    pub record: UmemPlace,
}

impl CreateQp {
    pub fn parse(input: &[u8]) -> Result<Self, BadCommand> {
        require_len(input, COMMAND_BITS)?;
        let qpc = nested(input, CONTEXT);
        let get = |bit, width| field(bit, width).get(qpc);
        let service = SERVICES.iter().find(|entry| entry.0 == SERVICE.get(qpc));
        require(get(0x80, 2) == 0, BadCommand::Unsupported("QPs without a doorbell record"))?;
        require(get(0x3e4, 4) == 0, BadCommand::Unsupported("DCI streams"))?;
        let receives = match get(0x565, 3) {
            0 => Receives::Own(ReceiveShape::from_logs(
                Topology::Ring,
                get(0x49, 4),
                get(0x4d, 3) + 4,
            )?),
            1 => Receives::Shared(get(0x568, 24)),
            3 => Receives::None,
            _ => return Err(BadCommand::Unsupported("that rq_type")),
        };
        Ok(Self {
            transport: service.ok_or(BadCommand::Unsupported("that service type through DEVX"))?.1,
            pd: get(0x28, 24),
            uar: get(0x68, 24),
            send_cq: get(0x3e8, 24),
            receive_cq: get(0x4e8, 24),
            blocks: if get(0x50, 1) == 0 { 1 << get(0x51, 4) } else { 0 },
            receives,
            reporting: Reporting::new(get(0x88, 24), get(0x638, 8)),
            buffer: UmemPlace {
                umem: field(0x840, 32).get(input),
                offset: field(0x800, 64).get64(input),
            },
            record: UmemPlace { umem: get(0x720, 32), offset: field(0x500, 64).get64(qpc) },
        })
    }
}

fn mtu(code: u32) -> Result<Mtu, BadCommand> {
    Mtu::from_infiniband(code).ok_or(BadCommand::Invalid("mtu stands for none of the five sizes"))
}

fn address(qpc: &[u8], link: LinkLayer, port_num: u8) -> AddressVector {
    let is_ethernet = link == LinkLayer::Ethernet;
    let dgid = nested(qpc, DGID).first_chunk().filter(|_| is_ethernet || HAS_GRH.is_set(qpc));
    let traffic_class = if is_ethernet { DSCP.get(qpc) << 2 } else { TRAFFIC_CLASS.get(qpc) };
    let grh = dgid.map(|&dgid| GlobalRoute {
        dgid: Gid(dgid),
        flow_label: FLOW_LABEL.get(qpc),
        sgid_index: SGID_INDEX.get(qpc) as u8,
        hop_limit: HOP_LIMIT.get(qpc) as u8,
        traffic_class: traffic_class as u8,
    });
    let sl = if is_ethernet { ETHERNET_PRIORITY } else { SL }.get(qpc) as u8;
    let (dlid, src_path_bits) = (Lid(DLID.get(qpc) as u16), PATH_BITS.get(qpc) as u8);
    AddressVector { grh, dlid, sl, src_path_bits, static_rate: 0, port_num }
}

/// The attributes that a context has for this kind of QP.
fn attributes_of(transport: Transport) -> M {
    let common = M::STATE | M::PKEY_INDEX | M::PORT | M::SQ_PSN;
    let connected = M::ACCESS_FLAGS | M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN;
    let requester = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC;
    common
        | match transport {
            Transport::Ud => M::QKEY,
            Transport::Uc => connected,
            Transport::Dci => requester | M::PATH_MTU,
            _ => connected | requester | M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER,
        }
}

/// The modification that a command stands for, on a QP that has the attributes `old`.
pub fn modification(
    input: &[u8],
    transport: Transport,
    link: LinkLayer,
    old: &QpAttr,
) -> Result<(QpAttr, M), BadCommand> {
    use QpState::{Error, Init, Reset, Rtr, Rts};
    let responder = M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER;
    let requester = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC;
    let (from, state, mut mask) = match command::OPCODE.get(input) {
        command::TO_ERR_QP => return Ok((QpAttr { state: Error, ..*old }, M::STATE)),
        command::TO_RST_QP => return Ok((QpAttr { state: Reset, ..*old }, M::STATE)),
        command::RST2INIT_QP => (Reset, Init, M::PKEY_INDEX | M::PORT | M::QKEY | M::ACCESS_FLAGS),
        command::INIT2INIT_QP => (Init, Init, M::empty()),
        command::INIT2RTR_QP => {
            (Init, Rtr, M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN | responder)
        }
        command::RTR2RTS_QP => (Rtr, Rts, M::SQ_PSN | requester),
        command::RTS2RTS_QP => (Rts, Rts, M::empty()),
        _ => return Err(BadCommand::Unsupported("that command on a QP")),
    };
    require_len(input, COMMAND_BITS)?;
    require(old.state == from, BadCommand::Invalid("the QP is not in the command's first state"))?;
    let (qpc, optional) = (nested(input, CONTEXT), OPTIONAL_PARAMETERS.get(input));
    let mut access = old.access;
    for (right, field, _) in RIGHTS.iter().filter(|it| from == Reset || optional & it.2 != 0) {
        access.set(*right, field.is_set(qpc));
        mask |= M::ACCESS_FLAGS;
    }
    mask.extend(OPTIONAL.iter().filter(|it| optional & it.0 != 0).map(|it| it.1));
    mask = (mask | M::STATE) & attributes_of(transport);
    let port_num = if mask.contains(M::PORT) { PORT.get(qpc) as u8 } else { old.port_num };
    let attr = QpAttr {
        state,
        path_mtu: if mask.contains(M::PATH_MTU) { mtu(MTU.get(qpc))? } else { old.path_mtu },
        qkey: QKEY.get(qpc),
        rq_psn: Psn::new(NEXT_RECEIVE_PSN.get(qpc)),
        sq_psn: Psn::new(NEXT_SEND_PSN.get(qpc)),
        dest_qpn: Qpn::new(REMOTE_QPN.get(qpc)),
        access,
        address: address(qpc, link, port_num),
        pkey_index: PKEY_INDEX.get(qpc) as u16,
        max_rd_atomic: 1 << LOG_SRA_MAX.get(qpc),
        max_dest_rd_atomic: 1 << LOG_RRA_MAX.get(qpc),
        min_rnr_timer: MIN_RNR_NAK.get(qpc) as u8,
        port_num,
        timeout: ACK_TIMEOUT.get(qpc) as u8,
        retry_cnt: RETRY_COUNT.get(qpc) as u8,
        rnr_retry: RNR_RETRY.get(qpc) as u8,
        ..*old
    };
    Ok((attr, mask))
}

/// Writes the output of QUERY_QP, which is zero.
pub fn describe(output: &mut [u8], transport: Transport, attr: &QpAttr) {
    let (qpc, address) = (nested_mut(output, CONTEXT), attr.address);
    let state = match attr.state {
        QpState::Sqe => 4,
        QpState::Sqd => 7,
        state => state as u32,
    };
    let (log, grh) = (|count: u8| count.max(1).ilog2(), address.grh.unwrap_or_default());
    for (field, value) in [
        (STATE, state),
        (SERVICE, SERVICES.iter().find(|entry| entry.1 == transport).map_or(3, |entry| entry.0)),
        (MTU, attr.path_mtu as u32),
        (REMOTE_QPN, attr.dest_qpn.get()),
        (LOG_SRA_MAX, log(attr.max_rd_atomic)),
        (RETRY_COUNT, attr.retry_cnt.into()),
        (RNR_RETRY, attr.rnr_retry.into()),
        (NEXT_SEND_PSN, attr.sq_psn.get()),
        (LOG_RRA_MAX, log(attr.max_dest_rd_atomic)),
        (MIN_RNR_NAK, attr.min_rnr_timer.into()),
        (NEXT_RECEIVE_PSN, attr.rq_psn.get()),
        (QKEY, attr.qkey),
        (PKEY_INDEX, attr.pkey_index.into()),
        (HAS_GRH, address.grh.is_some().into()),
        (PATH_BITS, address.src_path_bits.into()),
        (DLID, address.dlid.0.into()),
        (ACK_TIMEOUT, attr.timeout.into()),
        (SGID_INDEX, grh.sgid_index.into()),
        (HOP_LIMIT, grh.hop_limit.into()),
        (TRAFFIC_CLASS, grh.traffic_class.into()),
        (DSCP, (grh.traffic_class >> 2).into()),
        (FLOW_LABEL, grh.flow_label),
        (ETHERNET_PRIORITY, address.sl.into()),
        (SL, address.sl.into()),
        (PORT, attr.port_num.into()),
    ] {
        field.set(qpc, value);
    }
    RIGHTS.iter().for_each(|(right, field, _)| field.set(qpc, attr.access.contains(*right)));
    nested_mut(qpc, DGID).iter_mut().zip(grh.dgid.0).for_each(|(to, byte)| *to = byte);
}

/// A DC target, which is ready as soon as it exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CreateDct {
    pub pd: u32,
    pub cq: u32,
    pub srq: u32,
    pub key: u64,
    pub reporting: Reporting,
    /// What takes it through INIT to RTR.
    pub steps: [(QpAttr, M); 2],
}

impl CreateDct {
    pub fn parse(input: &[u8], link: LinkLayer) -> Result<Self, BadCommand> {
        require_len(input, 0x400)?;
        let dctc = nested(input, 0x80);
        let get = |bit, width| field(bit, width).get(dctc);
        let access = (RIGHTS.iter().zip(0x6c..)).filter(|it| get(it.1, 1) != 0).map(|it| it.0.0);
        let grh = (link == LinkLayer::Ethernet).then(|| GlobalRoute {
            sgid_index: get(0x168, 8) as u8,
            hop_limit: get(0x178, 8) as u8,
            ..GlobalRoute::default()
        });
        let port_num = get(0x148, 8) as u8;
        let attr = QpAttr {
            path_mtu: mtu(get(0x145, 3))?,
            access: access.collect(),
            address: AddressVector { grh, port_num, ..AddressVector::default() },
            pkey_index: get(0x150, 16) as u16,
            min_rnr_timer: get(0x93, 5) as u8,
            port_num,
            ..QpAttr::default()
        };
        let step = |state, mask| (QpAttr { state, ..attr }, M::STATE | mask);
        Ok(Self {
            pd: get(0xc8, 24),
            cq: get(0x48, 24),
            srq: get(0xa8, 24),
            key: field(0x100, 64).get64(dctc),
            reporting: Reporting::new(get(0x28, 24), get(0x88, 8)),
            steps: [
                step(QpState::Init, M::ACCESS_FLAGS | M::PKEY_INDEX | M::PORT),
                step(QpState::Rtr, M::MIN_RNR_TIMER | M::AV | M::PATH_MTU),
            ],
        })
    }
}
