//! What two processes under `--real` tell each other about a failure, as bytes.
//!
//! Both have joined one fabric, and so are of one version.

use softverbs_proto::address::Mtu;
use softverbs_proto::ids::{Gid, Lid, Psn};
use softverbs_proto::qp::Transport;
use softverbs_proto::work::{Opcode, Status};

/// One end of a connection. On iWARP, the GID is its IP address, and the number its TCP port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct End {
    pub lid: Lid,
    pub gid: Gid,
    pub number: u32,
}

/// What a responder would need to know of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sent {
    pub opcode: Opcode,
    pub len: u32,
    pub address: u64,
    pub key: u32,
}

/// A requester's side of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sender {
    pub qpn: u32,
    pub transport: Transport,
    pub mtu: Mtu,
    pub first_psn: Psn,
    /// Those that may be the one which has failed, oldest first.
    pub requests: Vec<Sent>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// Asks a responder why one of the requests got this status. It answers with a `Cause`.
    Failed(Status, Sender),
    /// Asks a requester what it has outstanding. It answers with `Requests`.
    Broken,
    Requests(Sender),
    /// With the place of the request that it is about.
    Cause(usize, String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub from: End,
    pub to: End,
    pub body: Body,
}

impl Message {
    pub fn to_bytes(&self) -> Vec<u8> {
        let end = |End { lid, gid, number }| {
            let gid = u128::from_ne_bytes(gid.0);
            [lid.0.into(), gid as u64, (gid >> 64) as u64, number.into()]
        };
        let (kind, value, sender, text) = match &self.body {
            Body::Failed(status, sender) => (0, *status as u64, Some(sender), ""),
            Body::Broken => (1, 0, None, ""),
            Body::Requests(sender) => (2, 0, Some(sender), ""),
            Body::Cause(place, text) => (3, *place as u64, None, &**text),
        };
        let mut words = [&end(self.from)[..], &end(self.to), &[kind, value]].concat();
        if let Some(Sender { qpn, transport, mtu, first_psn, requests }) = sender {
            words.extend([*qpn, *transport as u32, *mtu as u32, first_psn.get()].map(u64::from));
            let each = |it: &Sent| [it.opcode as u64, it.len.into(), it.address, it.key.into()];
            words.extend(requests.iter().flat_map(each));
        }
        words.iter().flat_map(|word| word.to_ne_bytes()).chain(text.bytes()).collect()
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let words: Vec<_> = bytes.as_chunks().0.iter().map(|&it| u64::from_ne_bytes(it)).collect();
        let (from, rest) = words.split_first_chunk()?;
        let (to, rest) = rest.split_first_chunk()?;
        let (&[kind, value], rest) = rest.split_first_chunk()?;
        let end = |&[lid, low, high, number]: &[u64; 4]| End {
            lid: Lid(lid as u16),
            gid: Gid((u128::from(high) << 64 | u128::from(low)).to_ne_bytes()),
            number: number as u32,
        };
        let sender = || {
            let ([qpn, transport, mtu, psn], rest) = rest.split_first_chunk()?;
            let each = |&[opcode, len, address, key]: &[u64; 4]| {
                Some(Sent {
                    opcode: Opcode::from_raw(opcode as u32)?,
                    len: len as u32,
                    address,
                    key: key as u32,
                })
            };
            Some(Sender {
                qpn: *qpn as u32,
                transport: Transport::from_raw(*transport as u32)?,
                mtu: Mtu::from_raw(*mtu as u32)?,
                first_psn: Psn::new(*psn as u32),
                requests: rest.as_chunks().0.iter().map(each).collect::<Option<_>>()?,
            })
        };
        let text = &bytes[size_of::<u64>() * (words.len() - rest.len())..];
        let body = match kind {
            0 => Body::Failed(Status::from_raw(value as u32)?, sender()?),
            1 => Body::Broken,
            2 => Body::Requests(sender()?),
            _ => Body::Cause(value as usize, String::from_utf8_lossy(text).into()),
        };
        Some(Self { from: end(from), to: end(to), body })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_reads_as_it_was_written() {
        let requests = vec![Sent { opcode: Opcode::Read, len: 9, address: u64::MAX, key: 7 }; 2];
        let (transport, mtu, first_psn) = (Transport::Rc, Mtu::B1024, Psn::new(5));
        let sender = Sender { qpn: 17, transport, mtu, first_psn, requests };
        let from = End { lid: Lid(3), gid: Gid::link_local(0x0102_0304), number: 17 };
        for body in [
            Body::Failed(Status::RetryExceeded, sender.clone()),
            Body::Broken,
            Body::Requests(sender),
            Body::Cause(1, "nine bytes".into()),
        ] {
            let message = Message { from, to: End::default(), body };
            assert_eq!(Message::parse(&message.to_bytes()), Some(message));
        }
        assert_eq!(Message::parse(&[0; 79]), None);
    }
}
