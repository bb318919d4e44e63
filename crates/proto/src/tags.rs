//! Tag matching: the headers that start a message, and the list of buffers that wait for a tag.

use std::collections::VecDeque;

use crate::ids::Key;

/// The length of the tag matching header.
pub const TMH_LEN: usize = 16;
/// That and the rendezvous header, which are also all of a FIN.
pub const RENDEZVOUS_LEN: usize = 32;
/// The longest rendezvous request, with the sender's own data after the headers.
pub const MAX_RENDEZVOUS_LEN: u32 = 64;

const RENDEZVOUS: u8 = 1;
const FIN: u8 = 2;
const EAGER: u8 = 3;

/// What a completion tells of the message that matched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TagInfo {
    pub tag: u64,
    pub app_ctx: u32,
}

/// Where the data of a rendezvous request is, and the answer to give once that has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rendezvous {
    pub va: u64,
    pub rkey: Key,
    pub len: u32,
    pub fin: [u8; RENDEZVOUS_LEN],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    Untagged,
    Eager(TagInfo),
    Rendezvous(TagInfo, Rendezvous),
    /// A rendezvous request of a length that only software can deal with.
    Unmatchable,
}

impl Message {
    /// `start` has the first bytes of a message of `total`, and zeros after those.
    pub fn parse(start: &[u8; RENDEZVOUS_LEN], total: u32) -> Self {
        let word = |at: usize| u64::from_be_bytes(start.as_chunks().0[at]);
        let info = TagInfo { tag: word(1), app_ctx: word(0) as u32 };
        match start[0] {
            EAGER if total as usize >= TMH_LEN => Self::Eager(info),
            RENDEZVOUS if (RENDEZVOUS_LEN as u32..=MAX_RENDEZVOUS_LEN).contains(&total) => {
                let (rkey, len, mut fin) = (Key((word(3) >> 32) as u32), word(3) as u32, *start);
                fin[0] = FIN;
                Self::Rendezvous(info, Rendezvous { va: word(2), rkey, len, fin })
            }
            RENDEZVOUS => Self::Unmatchable,
            _ => Self::Untagged,
        }
    }
}

struct Entry<B> {
    handle: u32,
    tag: u64,
    mask: u64,
    buffer: B,
}

/// A buffer that is added while software has yet to see an unexpected message may be the one for
/// that message. So it matches nothing until software has reported them all.
pub struct TagList<B> {
    entries: VecDeque<Entry<B>>,
    /// How many of the oldest entries take part in matching.
    enabled: usize,
    unexpected: u32,
    reported: u32,
    next_handle: u32,
}

impl<B> Default for TagList<B> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), enabled: 0, unexpected: 0, reported: 0, next_handle: 0 }
    }
}

impl<B> TagList<B> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// How many unexpected messages software has not reported.
    pub fn lag(&self) -> u32 {
        self.unexpected.wrapping_sub(self.reported)
    }

    /// Returns the entry's handle.
    pub fn add(&mut self, tag: u64, mask: u64, buffer: B) -> u32 {
        let handle = self.next_handle;
        self.next_handle = handle.wrapping_add(1);
        self.entries.push_back(Entry { handle, tag, mask, buffer });
        self.report(self.reported);
        handle
    }

    /// `None` if a message has taken it.
    pub fn delete(&mut self, handle: u32) -> Option<B> {
        self.remove(self.entries.iter().position(|entry| entry.handle == handle)?)
    }

    /// Software has dealt with this many unexpected messages in all.
    pub fn report(&mut self, handled: u32) {
        self.reported = handled;
        if self.lag() == 0 {
            self.enabled = self.entries.len();
        }
    }

    /// The oldest buffer for `tag`.
    pub fn take_match(&mut self, tag: u64) -> Option<B> {
        let mut enabled = self.entries.iter().take(self.enabled);
        let at = enabled.position(|entry| tag & entry.mask == entry.tag)?;
        self.remove(at)
    }

    pub fn count_unexpected(&mut self) {
        self.unexpected = self.unexpected.wrapping_add(1);
    }

    fn remove(&mut self, at: usize) -> Option<B> {
        self.enabled -= usize::from(at < self.enabled);
        self.entries.remove(at).map(|entry| entry.buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_buffers_wait_until_software_has_caught_up() {
        let mut list = TagList::default();
        list.add(1, u64::MAX, "old");
        list.count_unexpected();
        list.add(0, 0, "new");
        assert_eq!([list.take_match(2), list.take_match(1)], [None, Some("old")]);
        list.report(1);
        assert_eq!([list.take_match(2), list.take_match(2)], [Some("new"), None]);
    }

    #[test]
    fn a_message_shorter_than_its_headers_is_not_matched() {
        let start = |opcode| std::array::from_fn(|at| if at == 0 { opcode } else { 0 });
        assert_eq!(Message::parse(&start(EAGER), 15), Message::Untagged);
        assert_eq!(Message::parse(&start(RENDEZVOUS), 31), Message::Unmatchable);
        assert_eq!(Message::parse(&start(RENDEZVOUS), 65), Message::Unmatchable);
    }
}
