//! Failing on demand: applies the rules of the run and of the fabric to this process.
//!
//! Nothing here depends on how a request travels. Each decision about one is made when it is
//! posted, so that it follows from the program's order and not from any timing.

mod book;
mod calls;
mod outages;
mod work;

use std::sync::Arc;

use softverbs_os::Errno;
use softverbs_os::fabric::{Board, Fabric, Notice};
use softverbs_os::mapping::Mapped;
use softverbs_os::settings::Settings;

use crate::node::Node;
use book::Book;
pub(crate) use calls::aims_at;
pub use calls::{Aim, Target, check_call};
use outages::Outages;
pub use outages::is_ruled_down;
pub(crate) use work::{Fate, Obstacle};

/// A node's share of it.
pub(crate) struct Faults {
    board: Arc<Mapped<Board>>,
    book: Arc<Book>,
    outages: Outages,
}

impl Faults {
    pub fn new(fabric: &Fabric, settings: &Settings) -> Result<Self, Errno> {
        let (board, book) = (Arc::new(fabric.board()?), Book::of(settings));
        book.follow(&board);
        Ok(Self { board, book, outages: Outages::default() })
    }

    /// Whether any process on the fabric has a rule, a capture or `--strict`. This is the data
    /// path's one test.
    #[inline]
    pub fn are_on(&self) -> bool {
        self.board.wants_attention()
    }

    pub fn board(&self) -> &Board {
        &self.board
    }
}

impl Node {
    fn post_notice(&self, has_port_down: bool) {
        let mut notice = Notice::empty();
        notice.set(Notice::OWN_RULES, !self.settings.faults.is_empty());
        notice.set(Notice::STRICT, self.settings.strict);
        notice.set(Notice::CAPTURES, self.settings.capture.is_some());
        notice.set(Notice::PORT_DOWN, has_port_down);
        self.faults.board.post(self.member, notice);
    }
}
