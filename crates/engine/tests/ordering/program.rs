//! Small programs, and what can be seen of one run.
//!
//! The initiator posts all requests, changes the buffer of the first if that is a source, polls every
//! completion, and then tells the target over a socket. The target has a word `x`, and looks at it
//! after each receive, after that notice, and in the end.

pub const MOST_REQUESTS: usize = 4;
/// What the initiator puts in the first request's buffer after its posts.
pub const REUSED: u64 = 9;
/// Stands for anything that the buffer of a read or an atomic holds, other than its result.
pub const NOT_FETCHED: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Writes its buffer to `x`.
    Write,
    /// Writes the buffer of the request with this index, a read or an atomic, to a word of its own.
    Forward(usize),
    Send,
    Read,
    FetchAdd,
}

impl Kind {
    pub fn is_fetch(self) -> bool {
        matches!(self, Self::Read | Self::FetchAdd)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub kind: Kind,
    pub qp: usize,
    pub is_fenced: bool,
}

pub type Program = Vec<Request>;

/// What a write or a send has in its buffer, or what an atomic adds. No two sums are alike.
pub fn operand(index: usize) -> u64 {
    16 << index
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Outcome {
    /// For each request, what it has fetched, forwarded or sent.
    pub data: [u64; MOST_REQUESTS],
    /// For each send, `x` after its receive.
    pub after_receive: [u64; MOST_REQUESTS],
    pub after_notice: u64,
    pub in_the_end: u64,
}

/// Every program of this length on two QPs. It leaves out mirror images, and fences with nothing to
/// wait for.
pub fn programs(len: usize) -> Vec<Program> {
    let extend = |program: Program| {
        let fetches = (0..program.len()).filter(|&index| program[index].kind.is_fetch());
        let forwards = fetches.clone().map(Kind::Forward);
        let mut longer = Vec::new();
        for kind in
            [Kind::Write, Kind::Send, Kind::Read, Kind::FetchAdd].into_iter().chain(forwards)
        {
            for qp in 0..if program.is_empty() { 1 } else { 2 } {
                let has_fetch = fetches.clone().any(|index| program[index].qp == qp);
                for is_fenced in [false, true].into_iter().take(1 + usize::from(has_fetch)) {
                    longer.push([&program[..], &[Request { kind, qp, is_fenced }]].concat());
                }
            }
        }
        longer
    };
    (0..len).fold(vec![Vec::new()], |programs, _| programs.into_iter().flat_map(extend).collect())
}
