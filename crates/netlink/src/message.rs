//! Netlink's messages, and the datagrams in which the kernel answers one.

use crate::attribute::Attributes;

pub const HEADER_LEN: usize = 16;
/// The longest datagram of a dump. Clients' buffers have at least a page.
pub const LONGEST: usize = 4096;

const ERROR: u16 = 2;
const DONE: u16 = 3;
/// Lower types are netlink's own.
const FIRST_TYPE: u16 = 0x10;

const REQUEST: u16 = 1;
const MULTI: u16 = 2;
const ACK: u16 = 4;
const DUMP: u16 = 0x300;
/// In an acknowledgement: the request's payload is left out.
const CAPPED: u16 = 0x100;

/// Linux's error numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    NotPermitted = 1,
    NotFound = 2,
    TryAgain = 11,
    Invalid = 22,
    Unsupported = 95,
}

/// What a command has come to.
pub enum Reply {
    Single(Attributes),
    /// An error that a dump finds is told in the message that ends it.
    Dump(Result<Vec<Attributes>, Error>),
}

pub struct Request<'a> {
    pub kind: u16,
    flags: u16,
    sequence: u32,
    whole: &'a [u8],
}

/// The messages of a datagram. As in Linux, one with an impossible length ends it without a word.
pub fn parse(mut bytes: &[u8]) -> impl Iterator<Item = Request<'_>> {
    std::iter::from_fn(move || {
        let (words, _) = bytes.first_chunk::<HEADER_LEN>()?.as_chunks();
        let &[len, [a, b, c, d], sequence, _] = words else { return None };
        let len = u32::from_ne_bytes(len) as usize;
        let whole = bytes.get(..len).filter(|_| len >= HEADER_LEN)?;
        bytes = bytes.get(len.next_multiple_of(4)..).unwrap_or_default();
        let [kind, flags] = [[a, b], [c, d]].map(u16::from_ne_bytes);
        Some(Request { kind, flags, sequence: u32::from_ne_bytes(sequence), whole })
    })
}

impl Request<'_> {
    pub fn payload(&self) -> &[u8] {
        &self.whole[HEADER_LEN..]
    }

    pub fn is_dump(&self) -> bool {
        self.flags & DUMP != 0
    }

    /// The datagrams for the socket `port_id`. `serve` is called if the message is a command.
    pub fn answer(
        &self,
        port_id: u32,
        serve: impl FnOnce() -> Result<Reply, Error>,
    ) -> Vec<Vec<u8>> {
        let message = |kind: u16, flags: u16, payload: &[u8]| {
            let len = (HEADER_LEN + payload.len()).next_multiple_of(4);
            let [start, sequence, port_id] =
                [len as u32, self.sequence, port_id].map(u32::to_ne_bytes);
            let middle = [kind, flags].map(u16::to_ne_bytes);
            let mut bytes = [&start, middle.as_flattened(), &sequence, &port_id, payload].concat();
            bytes.resize(len, 0);
            bytes
        };
        let code = |error: Option<Error>| error.map_or(0, |it| -(it as i32)).to_ne_bytes();
        let is_command = self.flags & REQUEST != 0 && self.kind >= FIRST_TYPE;
        let mut datagrams = Vec::new();
        match is_command.then(serve) {
            None => {}
            Some(Ok(Reply::Single(reply))) => datagrams.push(message(self.kind, 0, &reply.0)),
            Some(Ok(Reply::Dump(parts))) => {
                let replies = parts.iter().flatten().map(|it| message(self.kind, MULTI, &it.0));
                datagrams.extend(replies);
                datagrams.push(message(DONE, MULTI, &code(parts.err())));
                return datagrams;
            }
            Some(Err(error)) => {
                return vec![message(ERROR, 0, &[&code(Some(error)), self.whole].concat())];
            }
        }
        if self.flags & ACK != 0 {
            let header = &self.whole[..HEADER_LEN];
            datagrams.push(message(ERROR, CAPPED, &[&code(None), header].concat()));
        }
        datagrams
    }
}
