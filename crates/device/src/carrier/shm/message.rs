//! What processes tell each other over their sockets.

use std::os::fd::BorrowedFd;

use softverbs_observe::status::INQUIRY;
use softverbs_os::Errno;
use softverbs_os::fabric::MemberId;
use softverbs_os::socket::Connection;

/// The fabric's table has made sure that both ends have the same version.
#[derive(Clone, Copy, Debug)]
pub enum Message {
    /// Comes first, with the sender's segment and, if it can give that, its memory.
    Hello(MemberId),
    /// Comes with the memory of a new link.
    Link {
        lane: usize,
    },
    /// Comes with a full link, from a process that is leaving. It is served after the others.
    LastLink,
    Wake,
    /// From `softverbs status` or `rdma`, which is no peer; and back, with the report.
    Inquiry(Topic),
}

#[derive(Clone, Copy, Debug)]
pub enum Topic {
    Status,
    Resources,
}

impl Message {
    pub fn send(self, socket: &Connection, fds: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        let (kind, value) = match self {
            Self::Hello(member) => (1, member.raw()),
            Self::Link { lane } => (2, lane as u32),
            Self::Wake => (3, 0),
            Self::Inquiry(topic) => (INQUIRY, topic as u32),
            Self::LastLink => (5, 0),
        };
        socket.send(kind << 32 | u64::from(value), fds)
    }

    pub fn parse(word: u64) -> Option<Self> {
        match (word >> 32, word as u32) {
            (1, member) => MemberId::from_raw(member).map(Self::Hello),
            (2, lane) => Some(Self::Link { lane: lane as usize }),
            (3, _) => Some(Self::Wake),
            (INQUIRY, 0) => Some(Self::Inquiry(Topic::Status)),
            (INQUIRY, 1) => Some(Self::Inquiry(Topic::Resources)),
            (5, _) => Some(Self::LastLink),
            _ => None,
        }
    }
}
