//! The pcapng format: one section with one interface, and then a block for each packet.
//!
//! Every block starts with its type and its length, and ends with its length again.

use softverbs_proto::address::LinkLayer;

const SECTION: u32 = 0x0a0d_0d0a;
const INTERFACE: u32 = 1;
const PACKET: u32 = 6;
const BYTE_ORDER: u32 = 0x1a2b_3c4d;

const COMMENT: u16 = 1;
const INTERFACE_NAME: u16 = 2;
const TIME_RESOLUTION: u16 = 9;

/// The type, the length, and the length again.
const FRAMING: usize = 12;

fn add_block(out: &mut Vec<u8>, kind: u32, words: &[u32], data: &[u8], options: &[(u16, &[u8])]) {
    let pad = |out: &mut Vec<u8>| out.resize(out.len().next_multiple_of(4), 0);
    let start = out.len();
    out.extend([kind, 0].iter().chain(words).flat_map(|word| word.to_le_bytes()));
    out.extend_from_slice(data);
    pad(out);
    let end_of_options = (!options.is_empty()).then_some((0, &[][..]));
    for (code, value) in options.iter().copied().chain(end_of_options) {
        out.extend([code, value.len() as u16].map(u16::to_le_bytes).as_flattened());
        out.extend_from_slice(value);
        pad(out);
    }
    let len = ((out.len() + 4 - start) as u32).to_le_bytes();
    out[start + 4..][..4].copy_from_slice(&len);
    out.extend(len);
}

/// What a file starts with. Its length is the same for either link layer.
pub fn header(link: LinkLayer) -> Vec<u8> {
    const VERSION: u32 = 1;
    const UNKNOWN_LENGTH: u32 = u32::MAX;
    const NO_SNAP_LENGTH: u32 = 0;
    const NANOSECONDS: u8 = 9;
    let link_type = match link {
        LinkLayer::Ethernet => 1,
        // ERF. InfiniBand has a type of its own, but Wireshark does not read that.
        LinkLayer::InfiniBand => 197,
    };
    let mut out = Vec::new();
    add_block(&mut out, SECTION, &[BYTE_ORDER, VERSION, UNKNOWN_LENGTH, UNKNOWN_LENGTH], &[], &[]);
    let options = [(INTERFACE_NAME, &b"softverbs"[..]), (TIME_RESOLUTION, &[NANOSECONDS])];
    add_block(&mut out, INTERFACE, &[link_type, NO_SNAP_LENGTH], &[], &options);
    out
}

/// What goes before an InfiniBand frame of `len` bytes.
pub(super) fn erf_header(time: u64, len: usize) -> Vec<u8> {
    const LEN: usize = 16;
    const INFINIBAND: u8 = 21;
    const VARYING_LENGTH: u8 = 4;
    let seconds = ((u128::from(time) << 32) / 1_000_000_000) as u64;
    let lengths = [LEN + len, 0, len].map(|len| (len as u16).to_be_bytes());
    [&seconds.to_le_bytes(), &[INFINIBAND, VARYING_LENGTH][..], lengths.as_flattened()].concat()
}

pub(super) fn add_packet(out: &mut Vec<u8>, time: u64, frame: &[u8], comment: &str) {
    let words = [0, (time >> 32) as u32, time as u32, frame.len() as u32, frame.len() as u32];
    let options = [(COMMENT, comment.as_bytes())];
    add_block(out, PACKET, &words, frame, &options[..usize::from(!comment.is_empty())]);
}

/// The length of the packet's block that starts with these bytes, if one does.
pub fn packet_len([a, b, c, d, len @ ..]: [u8; 8]) -> Option<u64> {
    let len = u32::from_le_bytes(len) as usize;
    let is_packet = u32::from_le_bytes([a, b, c, d]) == PACKET;
    (is_packet && len > FRAMING && len.is_multiple_of(4)).then_some(len as u64)
}
