//! The invariant CRC, which covers the IP and UDP headers too (IBA A17.3.3).
//!
//! One of the fields that it covers, IPv4's identification, is hidden from a UDP socket. The sender
//! knows what its kernel will choose; the receiver solves for it.

use std::net::IpAddr;

use softverbs_proto::ids::Gid;

use super::headers::BTH_LEN;

pub const UDP_PORT: u16 = 4791;
pub const ICRC_LEN: usize = 4;

/// The bytes of a BTH before its AckReq bit and its PSN.
const BEFORE_PSN: usize = 8;
const UDP: u8 = 17;
const UDP_LEN: usize = 8;
const IPV4_LEN: usize = 20;
/// Where an IPv4 header has its identification.
const ID_OFFSET: usize = 4;
const IPV6_LEN: usize = 40;
/// RoCE has no local route header, and ones take its place.
const LRH_LEN: usize = 8;
const DONT_FRAGMENT: u8 = 0x40;

/// The addresses of the datagram around a packet. It is IPv4 if both GIDs are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub source: Gid,
    pub destination: Gid,
    pub source_port: u16,
}

impl Envelope {
    /// Writes the ICRC over the end of `datagram`, which leaves with IPv4 identification `id` and
    /// "don't fragment". One too short for a BTH is left alone.
    pub fn seal(&self, id: u16, datagram: &mut [u8]) {
        if let Some((body, icrc)) = datagram.split_last_chunk_mut()
            && let Some(sum) = self.icrc(id, body)
        {
            *icrc = sum.to_le_bytes();
        }
    }

    /// Checks the ICRC, and gives the IPv4 identification that the datagram had. A right guess,
    /// `likely_id`, saves time.
    ///
    /// Solving for 16 bits leaves 16 to catch corruption on IPv4. "Don't fragment" is required, since
    /// without it some errors of a single bit would pass.
    pub fn verify(&self, likely_id: u16, datagram: &[u8]) -> Option<u16> {
        let (body, &icrc) = datagram.split_last_chunk()?;
        let difference = self.icrc(likely_id, body)? ^ u32::from_le_bytes(icrc);
        if difference == 0 {
            return Some(likely_id);
        }
        self.ipv4()?;
        // A CRC is linear: the difference is that of the ID and flags, moved by all that follows.
        let distance = IPV4_LEN - ID_OFFSET + UDP_LEN + body.len();
        match move_back(difference, u16::try_from(distance).ok()?).to_le_bytes() {
            [high, low, 0, 0] => Some(likely_id ^ u16::from_be_bytes([high, low])),
            _ => None,
        }
    }

    fn ipv4(&self) -> Option<[[u8; 4]; 2]> {
        match (self.source.ip(), self.destination.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => Some([from.octets(), to.octets()]),
            _ => None,
        }
    }

    fn icrc(&self, id: u16, body: &[u8]) -> Option<u32> {
        let (fixed, rest) = body.split_first_chunk().filter(|_| body.len() >= BTH_LEN)?;
        Some(continue_crc(self.crc_before_psn(id, fixed, body.len() + ICRC_LEN), rest))
    }

    /// The CRC up to the end of `bth`, for a datagram of length `len`.
    fn crc_before_psn(&self, id: u16, bth: &[u8; BEFORE_PSN], len: usize) -> u32 {
        let udp_len = (UDP_LEN + len) as u16;
        // What a router may change stays all ones.
        let mut headers = [0xff; LRH_LEN + IPV6_LEN + UDP_LEN + BEFORE_PSN];
        let ip = &mut headers[LRH_LEN..];
        let ip_len = if let Some(addresses) = self.ipv4() {
            ip[0] = 0x45;
            ip[2..4].copy_from_slice(&udp_len.wrapping_add(IPV4_LEN as u16).to_be_bytes());
            ip[ID_OFFSET..][..2].copy_from_slice(&id.to_be_bytes());
            (ip[6], ip[7], ip[9]) = (DONT_FRAGMENT, 0, UDP);
            ip[12..IPV4_LEN].copy_from_slice(addresses.as_flattened());
            IPV4_LEN
        } else {
            (ip[0], ip[6]) = (0x6f, UDP);
            ip[4..6].copy_from_slice(&udp_len.to_be_bytes());
            ip[8..IPV6_LEN].copy_from_slice([self.source.0, self.destination.0].as_flattened());
            IPV6_LEN
        };
        let udp = &mut ip[ip_len..];
        udp[..6].copy_from_slice(
            [self.source_port, UDP_PORT, udp_len].map(u16::to_be_bytes).as_flattened(),
        );
        udp[UDP_LEN..][..BEFORE_PSN].copy_from_slice(bth);
        udp[UDP_LEN + 4] = 0xff;

        crc32fast::hash(&headers[..LRH_LEN + ip_len + UDP_LEN + BEFORE_PSN])
    }
}

/// The CRC of a datagram up to the word that has its PSN, for any IPv4 identification.
#[derive(Clone, Copy)]
pub struct CrcBeforePsn {
    with_zero_id: u32,
    is_ipv4: bool,
}

impl CrcBeforePsn {
    /// A CRC is linear, so each byte of the identification adds a term of its own.
    #[inline(always)]
    pub fn with_id(self, id: u16) -> u32 {
        let [high, low] = if self.is_ipv4 { id } else { 0 }.to_be_bytes().map(usize::from);
        self.with_zero_id ^ ID_TERMS[0][high] ^ ID_TERMS[1][low]
    }
}

/// The CRCs of recent packets up to their PSNs, by their opcodes. A QP's packets of one opcode and
/// length are alike so far, and need that part computed only once.
#[derive(Default)]
pub struct IcrcCache([Option<(Prefix, CrcBeforePsn)>; 8]);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Prefix {
    bth: [u8; BEFORE_PSN],
    len: usize,
    envelope: Envelope,
}

impl IcrcCache {
    /// For a datagram of length `len` that starts with `bth`.
    #[inline(always)]
    pub fn before_psn(
        &mut self,
        envelope: Envelope,
        bth: [u8; BEFORE_PSN],
        len: usize,
    ) -> CrcBeforePsn {
        let (prefix, place) = (Prefix { bth, len, envelope }, usize::from(bth[0]) % self.0.len());
        match &mut self.0[place] {
            Some((known, crc)) if *known == prefix => *crc,
            entry => {
                let with_zero_id = envelope.crc_before_psn(0, &bth, len);
                let crc = CrcBeforePsn { with_zero_id, is_ipv4: envelope.ipv4().is_some() };
                entry.insert((prefix, crc)).1
            }
        }
    }

    /// The CRC so far, after the first bytes of a datagram of length `len`. [`finish_icrc`] takes it
    /// from there. `None` if they end before the word that has the PSN.
    #[inline(always)]
    pub fn start(
        &mut self,
        envelope: Envelope,
        id: u16,
        headers: &[u8],
        len: usize,
    ) -> Option<u32> {
        let (&bth, rest) = headers.split_first_chunk()?;
        Some(continue_crc(self.before_psn(envelope, bth, len).with_id(id), rest))
    }
}

/// Writes the ICRC over the end of `rest`, which is a datagram less the bytes that `crc` is of.
#[inline]
pub fn finish_icrc(crc: u32, rest: &mut [u8]) {
    if let Some((body, icrc)) = rest.split_last_chunk_mut() {
        *icrc = continue_crc(crc, body).to_le_bytes();
    }
}

/// The CRC-32 of the bytes that `crc` is of, followed by these.
#[inline]
pub fn continue_crc(crc: u32, bytes: &[u8]) -> u32 {
    if bytes.is_empty() {
        return crc;
    }
    let mut hasher = crc32fast::Hasher::new_with_initial(crc);
    hasher.update(bytes);
    hasher.finalize()
}

// Polynomials modulo CRC-32's, with x^0 in the highest bit, as the CRC's register holds them.
const POLYNOMIAL: u32 = 0xedb8_8320;
const ONE: u32 = 1 << 31;

const fn multiply(mut left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    while left != 0 {
        product ^= right * (left >> 31);
        left <<= 1;
        right = (right >> 1) ^ (POLYNOMIAL * (right & 1));
    }
    product
}

const fn power_of_x(mut exponent: u32) -> u32 {
    let mut power = ONE;
    while exponent > 0 {
        (power, exponent) = (multiply(power, ONE >> 1), exponent - 1);
    }
    power
}

/// What each value of the identification's first byte, and of its second, adds to [`CrcBeforePsn`].
static ID_TERMS: [[u32; 256]; 2] = {
    let shift = power_of_x(8 * (IPV4_LEN - ID_OFFSET + UDP_LEN + BEFORE_PSN) as u32);
    let (mut tables, mut value) = ([[0; 256]; 2], 0);
    while value < 256 {
        tables[0][value] = multiply(value as u32, shift);
        tables[1][value] = multiply((value as u32) << 8, shift);
        value += 1;
    }
    tables
};

/// What carry-less multiplications need to move the two halves of a 16-byte block this many bytes
/// ahead in a message, without a change to its CRC.
pub const fn fold_factors(bytes: u32) -> [u64; 2] {
    [(power_of_x(8 * bytes + 32) as u64) << 1, (power_of_x(8 * bytes - 32) as u64) << 1]
}

/// What carry-less multiplications need to reduce eight bytes to a CRC's register: the quotient of
/// x^64 by the polynomial, and the polynomial. Each has x^32 in its lowest bit.
pub const REDUCTION_FACTORS: [u64; 2] = {
    let divisor = (POLYNOMIAL as u64) << 1 | 1;
    let (mut quotient, mut rest, mut bit) = (0, 1, 0);
    while bit <= 32 {
        quotient |= (rest & 1) << bit;
        (rest, bit) = ((rest ^ (divisor * (rest & 1))) >> 1, bit + 1);
    }
    [quotient, divisor]
};

/// x^(-8n), for each value of the low byte of n and of its high byte.
static BACK: [[u32; 256]; 2] = {
    let x_inverse = POLYNOMIAL << 1 | 1;
    let squared = multiply(x_inverse, x_inverse);
    let fourth = multiply(squared, squared);
    let mut step = multiply(fourth, fourth);
    let mut tables = [[ONE; 256]; 2];
    let mut digit = 0;
    while digit < 2 {
        let mut value = 1;
        while value < 256 {
            tables[digit][value] = multiply(tables[digit][value - 1], step);
            value += 1;
        }
        step = multiply(tables[digit][255], step);
        digit += 1;
    }
    tables
};

/// What the CRC's register held before `bytes` zeros made it `register`.
fn move_back(register: u32, bytes: u16) -> u32 {
    let [low, high] = bytes.to_le_bytes().map(usize::from);
    multiply(multiply(register, BACK[0][low]), BACK[1][high])
}
