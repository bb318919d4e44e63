//! The commands that create a CQ, and an SRQ, which the PRM calls a receive memory pool (RMP).

use crate::capabilities::LOG_MAX_QUEUE;
use crate::command::{BadCommand, UmemPlace, require, require_len};
use crate::field::{field, nested};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CreateCq {
    pub entries: u32,
    pub entry_len: usize,
    pub ignores_overrun: bool,
    pub uar: u32,
    pub buffer: UmemPlace,
    pub record: UmemPlace,
}

impl CreateCq {
    pub fn parse(input: &[u8]) -> Result<Self, BadCommand> {
        require_len(input, 0x880)?;
        let cqc = nested(input, 0x80);
        let get = |bit, width| field(bit, width).get(cqc);
        require(get(0x11, 1) == 0, BadCommand::Unsupported("compressed CQEs"))?;
        require(get(0xb, 1) == 0, BadCommand::Unsupported("collapsed CQs"))?;
        require(get(8, 3) < 2, BadCommand::Invalid("cqe_sz must stand for 64 or 128 bytes"))?;
        Ok(Self {
            entries: 1 << get(0x63, 5),
            entry_len: 64 << get(8, 3),
            ignores_overrun: get(0xe, 1) != 0,
            uar: get(0x68, 24),
            buffer: UmemPlace {
                umem: field(0x2c0, 32).get(input),
                offset: field(0x280, 64).get64(input),
            },
            record: UmemPlace { umem: get(0x20, 32), offset: field(0x1c0, 64).get64(cqc) },
        })
    }
}

/// In which order the WQEs of a receive queue are used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// A QP's own queue: in a ring, and each WQE has only buffers.
    Ring,
    /// An SRQ whose WQEs each name the next.
    LinkedList,
    /// An SRQ that is used in a ring. Its WQEs have the segment for the link all the same.
    Cyclic,
}

/// The shape of a receive queue. Both numbers are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceiveShape {
    pub topology: Topology,
    pub count: u32,
    pub stride: usize,
}

impl ReceiveShape {
    pub const MAX_STRIDE: usize = 512;

    /// How many bytes of a WQE come before its buffers.
    pub const fn header_len(topology: Topology) -> usize {
        if matches!(topology, Topology::Ring) { 0 } else { 16 }
    }

    /// The smallest that holds this many WQEs of this many buffers.
    pub fn holding(topology: Topology, wqes: u32, buffers: u32) -> Self {
        let stride = Self::header_len(topology) + 16 * buffers.max(1) as usize;
        Self { topology, count: wqes.next_power_of_two(), stride: stride.next_power_of_two() }
    }

    pub(crate) fn from_logs(
        topology: Topology,
        count: u32,
        stride: u32,
    ) -> Result<Self, BadCommand> {
        let shape = Self { topology, count: 1 << count, stride: 1 << stride };
        let fits = count <= LOG_MAX_QUEUE
            && (Self::header_len(topology) + 16..=Self::MAX_STRIDE).contains(&shape.stride);
        require(fits, BadCommand::Invalid("the receive queue's size or stride is out of range"))?;
        Ok(shape)
    }

    pub const fn buffers(&self) -> u32 {
        ((self.stride - Self::header_len(self.topology)) / 16) as u32
    }

    pub const fn bytes(&self) -> usize {
        self.count as usize * self.stride
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CreateRmp {
    pub pd: u32,
    pub shape: ReceiveShape,
    pub buffer: UmemPlace,
    pub record: UmemPlace,
}

impl CreateRmp {
    pub fn parse(input: &[u8]) -> Result<Self, BadCommand> {
        require_len(input, 0x880)?;
        let (rmpc, wq) = (nested(input, 0x100), nested(input, 0x280));
        let get = |bit, width| field(bit, width).get(wq);
        let is_ready = field(8, 4).get(rmpc) == 1;
        require(is_ready, BadCommand::Invalid("an RMP is created in the ready state"))?;
        let topology = match get(0, 4) {
            0 => Topology::LinkedList,
            1 if !field(0x20, 1).is_set(rmpc) => Topology::Cyclic,
            _ => return Err(BadCommand::Unsupported("striding or basic cyclic receive WQEs")),
        };
        Ok(Self {
            pd: get(0x48, 24),
            shape: ReceiveShape::from_logs(topology, get(0x11b, 5), get(0x10c, 4))?,
            buffer: UmemPlace { umem: get(0x160, 32), offset: field(0x180, 64).get64(wq) },
            record: UmemPlace { umem: get(0x140, 32), offset: field(0x80, 64).get64(wq) },
        })
    }
}
