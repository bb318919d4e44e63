//! How many bytes a request puts on a cable, with all its headers (IBA 5.2, and annex 17).

use softverbs_proto::address::{LinkLayer, Mtu};
use softverbs_proto::qp::Transport;
use softverbs_proto::work::Opcode;

/// BTH and ICRC.
const TRANSPORT: u64 = 12 + 4;
/// LRH and VCRC.
const INFINIBAND: u64 = 8 + 2;
const GRH: u64 = 40;
/// The preamble, the frame check sequence, and the gap between frames.
const AROUND_FRAME: u64 = 8 + 4 + 12;
/// Ethernet's, IPv4's and UDP's headers.
const ROCE: u64 = AROUND_FRAME + 14 + 20 + 8;
const DETH: u64 = 8;
const XRCETH: u64 = 4;
const RETH: u64 = 16;
const ATOMIC_ETH: u64 = 28;
const AETH: u64 = 4;
const IMMEDIATE: u64 = 4;

/// What a part of a request costs in each direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WireBytes {
    pub out: u64,
    pub back: u64,
}

/// How a QP's messages are cut into packets.
#[derive(Clone, Copy, Debug)]
pub struct Framing {
    pub link: LinkLayer,
    pub transport: Transport,
    pub mtu: Mtu,
    pub has_grh: bool,
}

impl Framing {
    fn headers(self) -> u64 {
        match self.link {
            LinkLayer::Ethernet => TRANSPORT + ROCE,
            _ => TRANSPORT + INFINIBAND + if self.has_grh { GRH } else { 0 },
        }
    }

    /// The size of an acknowledgement.
    pub fn ack(self) -> u64 {
        self.headers() + AETH
    }

    /// For `len` bytes at `offset` of a message. If it is cut between packets, the costs of the parts
    /// add up to that of the whole, in the direction of its data.
    pub fn bytes(self, opcode: Opcode, offset: u32, len: u32) -> WireBytes {
        let (packets, data) = (u64::from(self.mtu.packets(len)), u64::from(len));
        let each = match self.transport {
            Transport::RawPacket => {
                return WireBytes {
                    out: data + if offset == 0 { AROUND_FRAME } else { 0 },
                    back: 0,
                };
            }
            Transport::Ud | Transport::Srd => self.headers() + DETH,
            Transport::XrcSend => self.headers() + XRCETH,
            _ => self.headers(),
        };
        let once = |bytes| if offset == 0 { bytes } else { 0 };
        let data = data.next_multiple_of(4);
        if opcode.returns_data() {
            let request = each + if opcode.is_atomic() { ATOMIC_ETH } else { RETH };
            return WireBytes {
                out: once(request),
                back: data + packets * self.headers() + once(AETH),
            };
        }
        let address = if opcode.is_send() { 0 } else { RETH };
        let extensions = address + if opcode.uses_imm() { IMMEDIATE } else { 0 };
        let back = if self.transport.is_reliable() { self.ack() } else { 0 };
        WireBytes { out: data + packets * each + once(extensions), back }
    }
}
