//! The messages (IBA 12.6 and 12.11), less alternate paths and reliable datagrams.

use softverbs_proto::ids::{Gid, Lid, Psn, Qpn};
use softverbs_proto::qp::Transport;

use crate::layout::{Field, layouts};
use crate::mad::{HEADER_LEN, Header, MAD_LEN, Mad};

/// A communication ID: one side's name for a connection or for a SIDR request. Never zero.
pub type CommId = u32;

/// What a path has for a LID on Ethernet.
pub const PERMISSIVE_LID: Lid = Lid(0xffff);

/// Why a connection is rejected (IBA 12.6.7.2).
pub mod reason {
    pub const TIMEOUT: u16 = 4;
    pub const INVALID_COMM_ID: u16 = 6;
    pub const INVALID_SERVICE_ID: u16 = 8;
    pub const INVALID_TRANSPORT: u16 = 9;
    pub const STALE_CONNECTION: u16 = 10;
    pub const INVALID_GID: u16 = 12;
    pub const INVALID_LID: u16 = 13;
    pub const INVALID_MTU: u16 = 26;
    pub const CONSUMER: u16 = 28;
    pub const VENDOR_OPTION: u16 = 35;
}

/// The answers to a SIDR request (IBA 12.11.2.1).
pub mod sidr_status {
    pub const VALID: u8 = 0;
    pub const UNSUPPORTED: u8 = 1;
    pub const REJECTED: u8 = 2;
}

/// The message that a REJ or an MRA is about.
pub mod subject {
    pub const REQ: u8 = 0;
    pub const REP: u8 = 1;
    pub const OTHER: u8 = 2;
}

layouts! {
    /// As the sender of the REQ sees it.
    pub struct Path {
        local_lid: Lid = (0, 0, 16),
        remote_lid: Lid = (2, 0, 16),
        local_gid: Gid = (4, 0, 128),
        remote_gid: Gid = (20, 0, 128),
        flow_label: u32 = (36, 0, 20),
        rate: u8 = (39, 2, 6),
        traffic_class: u8 = (40, 0, 8),
        hop_limit: u8 = (41, 0, 8),
        sl: u8 = (42, 0, 4),
        subnet_local: bool = (42, 4, 1),
        ack_timeout: u8 = (43, 0, 5),
    }

    pub struct Req {
        local_id: CommId = (0, 0, 32),
        vendor_id: u32 = (5, 0, 24),
        service_id: u64 = (8, 0, 64),
        ca_guid: u64 = (16, 0, 64),
        qpn: Qpn = (32, 0, 24),
        responder_resources: u8 = (35, 0, 8),
        initiator_depth: u8 = (39, 0, 8),
        /// How long the receiver may take to answer.
        remote_response_timeout: u8 = (43, 0, 5),
        /// See [`Req::service`].
        transport: u8 = (43, 5, 2),
        flow_control: bool = (43, 7, 1),
        /// The first that the sender expects to receive.
        starting_psn: Psn = (44, 0, 24),
        local_response_timeout: u8 = (47, 0, 5),
        retry_count: u8 = (47, 5, 3),
        pkey: u16 = (48, 0, 16),
        mtu: u8 = (50, 0, 4),
        rnr_retry_count: u8 = (50, 5, 3),
        max_retries: u8 = (51, 0, 4),
        srq: bool = (51, 4, 1),
        extended_transport: u8 = (51, 5, 3),
        path: Path = (52, 0, 352),
        private_data: [u8; 92] = (140, 0, 736),
    }

    pub struct Mra {
        local_id: CommId = (0, 0, 32),
        remote_id: CommId = (4, 0, 32),
        subject: u8 = (8, 0, 2),
        service_timeout: u8 = (9, 0, 5),
    }

    pub struct Rej {
        local_id: CommId = (0, 0, 32),
        remote_id: CommId = (4, 0, 32),
        subject: u8 = (8, 0, 2),
        info_len: u8 = (9, 0, 7),
        reason: u16 = (10, 0, 16),
        info: [u8; 72] = (12, 0, 576),
        private_data: [u8; 148] = (84, 0, 1184),
    }

    pub struct Rep {
        local_id: CommId = (0, 0, 32),
        remote_id: CommId = (4, 0, 32),
        qpn: Qpn = (12, 0, 24),
        vendor_high: u8 = (15, 0, 8),
        /// An XRC target is named here, in place of `qpn`.
        xrc_qpn: Qpn = (16, 0, 24),
        vendor_middle: u8 = (19, 0, 8),
        starting_psn: Psn = (20, 0, 24),
        vendor_low: u8 = (23, 0, 8),
        responder_resources: u8 = (24, 0, 8),
        initiator_depth: u8 = (25, 0, 8),
        target_ack_delay: u8 = (26, 0, 5),
        flow_control: bool = (26, 7, 1),
        rnr_retry_count: u8 = (27, 0, 3),
        srq: bool = (27, 3, 1),
        ca_guid: u64 = (28, 0, 64),
        private_data: [u8; 196] = (36, 0, 1568),
    }

    /// An RTU or a DREP.
    pub struct Confirmation {
        local_id: CommId = (0, 0, 32),
        remote_id: CommId = (4, 0, 32),
    }

    pub struct Dreq {
        local_id: CommId = (0, 0, 32),
        remote_id: CommId = (4, 0, 32),
        remote_qpn: Qpn = (8, 0, 24),
    }

    pub struct SidrReq {
        request_id: CommId = (0, 0, 32),
        pkey: u16 = (4, 0, 16),
        service_id: u64 = (8, 0, 64),
        private_data: [u8; 216] = (16, 0, 1728),
    }

    pub struct SidrRep {
        request_id: CommId = (0, 0, 32),
        status: u8 = (4, 0, 8),
        qpn: Qpn = (8, 0, 24),
        service_id: u64 = (12, 0, 64),
        qkey: u32 = (20, 0, 32),
        private_data: [u8; 136] = (96, 0, 1088),
    }
}

impl Path {
    /// As the other end sees it.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self {
            local_lid: self.remote_lid,
            remote_lid: self.local_lid,
            local_gid: self.remote_gid,
            remote_gid: self.local_gid,
            ..self
        }
    }
}

/// Each type of QP that asks for connections, with its transport and extended transport.
const SERVICES: [(Transport, (u8, u8)); 3] =
    [(Transport::Rc, (0, 0)), (Transport::Uc, (1, 0)), (Transport::XrcSend, (3, 1))];

impl Req {
    /// The type of the sender's QP.
    pub fn service(&self) -> Option<Transport> {
        let numbers = (self.transport, self.extended_transport);
        SERVICES.iter().find(|service| service.1 == numbers).map(|service| service.0)
    }

    /// `None` for a type of QP that cannot ask for a connection.
    pub fn for_service(service: Transport) -> Option<Self> {
        let &(_, (transport, extended_transport)) = SERVICES.iter().find(|it| it.0 == service)?;
        Some(Self { transport, extended_transport, ..Self::ZERO })
    }
}

impl Rep {
    /// The sender's QP, of whichever type.
    pub fn sender_qpn(&self) -> Qpn {
        if self.qpn == Qpn::ZERO { self.xrc_qpn } else { self.qpn }
    }

    pub fn vendor_id(&self) -> u32 {
        u32::from_be_bytes([0, self.vendor_high, self.vendor_middle, self.vendor_low])
    }

    pub fn set_vendor_id(&mut self, id: u32) {
        [_, self.vendor_high, self.vendor_middle, self.vendor_low] = id.to_be_bytes();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    pub transaction: u64,
    /// Enhanced connection establishment: the vendor's options, in a REQ or a REP.
    pub ece_options: u32,
    pub body: Body,
}

impl Body {
    /// The sender's ID and the receiver's. Either is zero if the message does not say.
    pub fn ids(&self) -> (CommId, CommId) {
        match *self {
            Self::Req(Req { local_id, .. })
            | Self::SidrReq(SidrReq { request_id: local_id, .. }) => (local_id, 0),
            Self::SidrRep(SidrRep { request_id, .. }) => (0, request_id),
            Self::Mra(Mra { local_id, remote_id, .. })
            | Self::Rej(Rej { local_id, remote_id, .. })
            | Self::Rep(Rep { local_id, remote_id, .. })
            | Self::Dreq(Dreq { local_id, remote_id, .. })
            | Self::Rtu(Confirmation { local_id, remote_id })
            | Self::Drep(Confirmation { local_id, remote_id }) => (local_id, remote_id),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("the MAD is not a send of version 2 of the communication management class")]
    Class,
    #[error("the communication manager has no message {0:#x}")]
    Attribute(u16),
}

/// The base version, the class, its version, and the method Send.
const CLASS: [u8; 4] = [1, 7, 2, 3];

macro_rules! bodies {
    ($($variant:ident($type:ty) = $attribute:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Body {
            $($variant($type),)+
        }

        impl Body {
            fn read(attribute: u16, data: &[u8]) -> Result<Self, ParseError> {
                match attribute {
                    $($attribute => Ok(Self::$variant(Field::read(data, 0, 0))),)+
                    _ => Err(ParseError::Attribute(attribute)),
                }
            }

            /// Returns the attribute ID.
            fn write(&self, data: &mut [u8]) -> u16 {
                match self {
                    $(Self::$variant(body) => {
                        body.write(data, 0, 0);
                        $attribute
                    })+
                }
            }
        }
    };
}

bodies! {
    Req(Req) = 0x10,
    Mra(Mra) = 0x11,
    Rej(Rej) = 0x12,
    Rep(Rep) = 0x13,
    Rtu(Confirmation) = 0x14,
    Dreq(Dreq) = 0x15,
    Drep(Confirmation) = 0x16,
    SidrReq(SidrReq) = 0x17,
    SidrRep(SidrRep) = 0x18,
}

impl Message {
    pub fn new(transaction: u64, body: Body) -> Self {
        Self { transaction, ece_options: 0, body }
    }

    pub fn parse(mad: &Mad) -> Result<Self, ParseError> {
        let header = Header::read(mad, 0, 0);
        if [header.base_version, header.class, header.class_version, header.method] != CLASS {
            return Err(ParseError::Class);
        }
        let body = Body::read(header.attribute, &mad[HEADER_LEN..])?;
        Ok(Self { transaction: header.transaction, ece_options: header.modifier, body })
    }

    pub fn encode(&self) -> Mad {
        let mut mad = [0; MAD_LEN];
        let attribute = self.body.write(&mut mad[HEADER_LEN..]);
        let [base_version, class, class_version, method] = CLASS;
        let (transaction, modifier) = (self.transaction, self.ece_options);
        let header = Header { base_version, class, class_version, method, ..Header::ZERO };
        Header { transaction, attribute, modifier, ..header }.write(&mut mad, 0, 0);
        mad
    }
}

/// `data` followed by zeros, or `None` if it is too long.
pub fn padded<const N: usize>(data: &[u8]) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    bytes.get_mut(..data.len())?.copy_from_slice(data);
    Some(bytes)
}
