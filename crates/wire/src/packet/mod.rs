//! RoCEv2 packets: what a UDP datagram to port 4791 holds (IBA annex A17).

mod headers;
mod icrc;
mod opcode;

use std::hint::black_box;

pub use headers::{
    Aeth, AtomicEth, BTH_LEN, Bth, Deth, Feth, InitiatorEth, Nak, Reth, Syndrome, XrcEth,
};
pub use icrc::{
    CrcBeforePsn, Envelope, ICRC_LEN, IcrcCache, REDUCTION_FACTORS, UDP_PORT, continue_crc,
    finish_icrc, fold_factors,
};
pub use opcode::{Operation, Position, Service};

use crate::layout::Field;

/// Those of an atomic on DC.
pub const MAX_HEADERS_LEN: usize = BTH_LEN + 4 + 16 + 28;

/// A packet's headers. The opcode decides which of them it has; the others are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
// The compiler compares `operation` together with the bytes before it. If those were padding,
// memcheck would report that in users' programs.
#[repr(C)]
pub struct Headers {
    pub service: Service,
    pub operation: Operation,
    pub bth: Bth,
    pub xrc: XrcEth,
    /// On DC and SRD, the number that the initiator has given to the connection.
    pub connection: u32,
    pub initiator: InitiatorEth,
    pub deth: Deth,
    pub feth: Feth,
    pub reth: Reth,
    pub atomic: AtomicEth,
    pub aeth: Aeth,
    /// What an atomic found in memory.
    pub original: u64,
    /// In the sender's order: adapters do not read it.
    pub immediate: [u8; 4],
    /// The R_Key to invalidate.
    pub ieth: u32,
}

/// Runs `$each!(field, bytes)` for the extension headers that `$headers` has, in their order.
macro_rules! extensions {
    ($headers:expr, $each:ident) => {
        let (service, operation) = ($headers.service, $headers.operation);
        extensions! { $each:
            xrc, 4, service == Service::Xrc && !operation.is_response();
            connection, 4, service.is_connectionless();
            initiator, 16, service.is_connectionless() && !operation.is_response();
            deth, 8, service == Service::Ud;
            feth, 4, operation == Operation::Flush;
            reth, 16, operation.has_reth();
            atomic, 28, operation.has_atomic_eth();
            aeth, 4, operation.has_aeth();
            original, 8, operation == Operation::AtomicAcknowledge;
            immediate, 4, operation.has_immediate();
            ieth, 4, operation.has_ieth();
        }
    };
    ($each:ident: $($field:ident, $len:literal, $present:expr;)+) => {
        $(if $present {
            $each!($field, $len);
        })+
    };
}

/// Why a datagram is not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it is shorter than its headers")]
    Short,
    #[error("its length does not suit its opcode and pad count")]
    Length,
    #[error("opcode {0:#04x} is unknown")]
    Opcode(u8),
    #[error("transport version {0} is unknown")]
    Version(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    pub headers: Headers,
    /// Less the pad.
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Reads a whole datagram. Its ICRC is for [`Envelope::verify`] to check.
    #[inline]
    pub fn parse(datagram: &'a [u8]) -> Result<Self, Malformed> {
        let (body, _) = datagram.split_last_chunk::<ICRC_LEN>().ok_or(Malformed::Short)?;
        let (bth, mut rest) = body.split_first_chunk::<BTH_LEN>().ok_or(Malformed::Short)?;
        let (opcode, pad, version) = (bth[0], bth[1] >> 4 & 3, bth[1] & 0xf);
        if version != 0 {
            return Err(Malformed::Version(version));
        }
        let (service, operation) = Service::from_raw((opcode >> 5).into())
            .zip(Operation::from_raw((opcode & 0x1f).into()))
            .filter(|&(service, operation)| service.offers(operation))
            .ok_or(Malformed::Opcode(opcode))?;
        let bth = Bth::read(bth, 0, 8 * BTH_LEN);
        let mut headers = Headers { service, operation, bth, ..Default::default() };
        macro_rules! read {
            ($field:ident, $len:literal) => {
                let (bytes, after) = rest.split_first_chunk::<$len>().ok_or(Malformed::Short)?;
                (headers.$field, rest) = (Field::read(bytes, 0, 8 * $len), after);
            };
        }
        extensions!(headers, read);
        let fits = rest.len().is_multiple_of(4) && (rest.is_empty() || operation.has_payload());
        let len = rest.len().checked_sub(pad.into()).filter(|_| fits).ok_or(Malformed::Length)?;
        Ok(Self { headers, payload: &rest[..len] })
    }

    /// Appends the datagram, as `envelope` carries it with IPv4 identification `id`.
    pub fn encode(&self, envelope: &Envelope, id: u16, out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + self.headers.datagram_len(self.payload.len()), 0);
        let datagram = &mut out[start..];
        self.headers.frame(self.payload.len(), datagram).copy_from_slice(self.payload);
        envelope.seal(id, datagram);
    }
}

impl Headers {
    #[inline(always)]
    pub fn encoded_len(&self) -> usize {
        let mut total = BTH_LEN;
        macro_rules! count {
            ($field:ident, $len:literal) => {
                total += $len
            };
        }
        extensions!(self, count);
        total
    }

    /// The length of the datagram that has these headers and `payload` bytes.
    #[inline(always)]
    pub fn datagram_len(&self, payload: usize) -> usize {
        self.encoded_len() + payload.next_multiple_of(4) + ICRC_LEN
    }

    /// The base transport header of a packet with `payload` bytes.
    #[inline(always)]
    pub fn encode_bth(&self, payload: usize) -> [u8; BTH_LEN] {
        let (mut bth, pad) = ([0; BTH_LEN], payload.next_multiple_of(4) - payload);
        (bth[0], bth[1]) = ((self.service as u8) << 5 | self.operation as u8, (pad as u8) << 4);
        self.bth.write(&mut bth, 0, 8 * BTH_LEN);
        bth
    }

    /// Writes the headers and the pad into `datagram`, which has [`Self::datagram_len`] bytes, and
    /// gives the place of the payload. The ICRC is added once that is filled.
    #[inline(always)]
    pub fn frame<'a>(&self, payload: usize, datagram: &'a mut [u8]) -> &'a mut [u8] {
        let pad = payload.next_multiple_of(4) - payload;
        // The ICRC loads these bytes as two words. A processor hands a store straight to a load only
        // if it covers all of that load, so they are stored as words too.
        let [fixed @ .., b8, b9, b10, b11] = self.encode_bth(payload);
        let words = black_box((u64::from_ne_bytes(fixed), u32::from_ne_bytes([b8, b9, b10, b11])));
        datagram[..8].copy_from_slice(&words.0.to_ne_bytes());
        datagram[8..BTH_LEN].copy_from_slice(&words.1.to_ne_bytes());
        let mut at = BTH_LEN;
        macro_rules! write {
            ($field:ident, $len:literal) => {
                let mut bytes = [0; $len];
                self.$field.write(&mut bytes, 0, 8 * $len);
                datagram[at..][..$len].copy_from_slice(&bytes);
                at += $len;
            };
        }
        extensions!(self, write);
        if pad > 0 {
            datagram[at + payload..][..pad].fill(0);
        }
        &mut datagram[at..][..payload]
    }
}
