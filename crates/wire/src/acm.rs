//! The messages with which a program asks ibacm for a path.
//!
//! They never leave the host, so the header's numbers are in its byte order.

use std::net::IpAddr;

pub const HEADER_LEN: usize = 16;
/// Flags, a type, and then an address or a path.
const ENTRY_LEN: usize = 72;
pub const PATH_LEN: usize = 64;

const VERSION: u8 = 1;
const RESOLVE: u8 = 1;
const RESPONSE: u8 = 0x80;

const IPV4: u16 = 2;
const IPV6: u16 = 3;
const PATH: u16 = 0x10;

const SOURCE: u32 = 1;
const DESTINATION: u32 = 2;
const NO_DELAY: u32 = 1 << 30;

/// A PathRecord, as the subnet administrator has it.
pub type PathRecord = [u8; PATH_LEN];
pub const DESTINATION_GID: std::ops::Range<usize> = 8..24;
pub const SOURCE_GID: std::ops::Range<usize> = 24..40;
pub const PKEY: std::ops::Range<usize> = 50..52;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub source: Option<IpAddr>,
    pub destination: Option<IpAddr>,
    /// What is known of the path already, such as its GIDs.
    pub path: Option<PathRecord>,
    /// Only what ibacm has in its cache is wanted.
    pub is_urgent: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Response {
    /// The address that ibacm has chosen, if the request had none.
    pub source: Option<IpAddr>,
    /// Each with the flags of an `ibv_path_data`.
    pub paths: Vec<(u32, PathRecord)>,
}

impl Request {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![0; HEADER_LEN];
        let mut add = |flags: u32, kind: u16, value: &[u8]| {
            let end = bytes.len() + ENTRY_LEN;
            bytes.extend([&flags.to_ne_bytes()[..], &kind.to_ne_bytes(), &[0; 2], value].concat());
            bytes.resize(end, 0);
        };
        let urgency = if self.is_urgent { NO_DELAY } else { 0 };
        for (flags, address) in [(SOURCE, self.source), (DESTINATION | urgency, self.destination)] {
            match address {
                Some(IpAddr::V4(address)) => add(flags, IPV4, &address.octets()),
                Some(IpAddr::V6(address)) => add(flags, IPV6, &address.octets()),
                None => {}
            }
        }
        self.path.inspect(|path| add(0, PATH, path));
        let [low, high] = (bytes.len() as u16).to_ne_bytes();
        bytes[..8].copy_from_slice(&[VERSION, RESOLVE, 0, 0, 0, 0, low, high]);
        bytes
    }
}

/// The length of the message that starts with this header.
pub fn message_len(header: &[u8; HEADER_LEN]) -> usize {
    u16::from_ne_bytes([header[6], header[7]]).into()
}

impl Response {
    /// `None` unless it has a path.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (header, entries) = bytes.split_first_chunk::<HEADER_LEN>()?;
        // ibacm marks a response as one only if it has had the answer at once.
        if [header[0], header[1] & !RESPONSE, header[2]] != [VERSION, RESOLVE, 0] {
            return None;
        }
        let mut response = Self::default();
        for &[a, b, c, d, e, f, _, _, value @ ..] in entries.as_chunks::<ENTRY_LEN>().0 {
            let flags = u32::from_ne_bytes([a, b, c, d]);
            match u16::from_ne_bytes([e, f]) {
                PATH => response.paths.push((flags, value)),
                _ if flags & SOURCE == 0 => {}
                IPV4 => response.source = value.first_chunk::<4>().map(|&it| it.into()),
                IPV6 => response.source = value.first_chunk::<16>().map(|&it| it.into()),
                _ => {}
            }
        }
        (!response.paths.is_empty()).then_some(response)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_response_with_a_path_is_taken() {
        let (source, path) = (Some("10.0.0.1".parse().unwrap()), [7; PATH_LEN]);
        let destination = Some("fd00::2".parse().unwrap());
        let mut bytes = Request { source, destination, path: Some(path), is_urgent: true }.encode();
        assert_eq!([bytes.len(), message_len(bytes.first_chunk().unwrap())], [232; 2]);
        let unmarked = Response::parse(&bytes);
        bytes[1] |= RESPONSE;
        assert_eq!(Response::parse(&bytes), unmarked);
        assert_eq!(Response::parse(&bytes), Some(Response { source, paths: vec![(0, path)] }));
        assert!((0..bytes.len()).all(|len| Response::parse(&bytes[..len]).is_none()));
        bytes[2] = 6;
        assert_eq!(Response::parse(&bytes), None);
    }
}
