//! The frames in `captures/`, which two Soft-RoCE hosts exchanged.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use softverbs_proto::ids::Gid;
use softverbs_wire::packet::Envelope;

pub struct Frame {
    pub envelope: Envelope,
    /// IPv4's identification; zero on IPv6.
    pub id: u16,
    pub datagram: Vec<u8>,
}

/// The frames of every capture whose name starts with `prefix`, in the order of the names.
pub fn frames(prefix: &str) -> Vec<Frame> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures");
    let mut names: Vec<_> =
        fs::read_dir(&folder).unwrap().map(|f| f.unwrap().file_name()).collect();
    names.sort();
    let mut frames = Vec::new();
    for name in names.iter().filter(|name| name.to_string_lossy().starts_with(prefix)) {
        let file = fs::read(folder.join(name)).unwrap();
        let mut records = &file[24..];
        while let Some((header, rest)) = records.split_first_chunk::<16>() {
            let (frame, rest) = rest.split_at(u32::from_le_bytes(array(&header[8..])) as usize);
            frames.push(parse_ip(&frame[14..]));
            records = rest;
        }
    }
    frames
}

fn parse_ip(ip: &[u8]) -> Frame {
    let number = |bytes: &[u8]| u16::from_be_bytes(array(bytes));
    let ipv4 = |at: usize| Gid::from(IpAddr::from(array::<4>(&ip[at..])));
    let (source, destination, id, udp) = match ip[0] >> 4 {
        4 => (ipv4(12), ipv4(16), number(&ip[4..]), &ip[20..]),
        _ => (Gid(array(&ip[8..])), Gid(array(&ip[24..])), 0, &ip[40..]),
    };
    let envelope = Envelope { source, destination, source_port: number(udp) };
    Frame { envelope, id, datagram: udp[8..number(&udp[4..]).into()].to_vec() }
}

fn array<const N: usize>(bytes: &[u8]) -> [u8; N] {
    *bytes.first_chunk().unwrap()
}
