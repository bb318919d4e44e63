//! A fabric's notice board: its fault rules, and the members whose traffic needs a closer look.
//!
//! One word tells whether anything is on it, and that is all that the data path reads otherwise.

use std::path::PathBuf;
use std::sync::atomic::AtomicU8;

use rustix::fs::{AtFlags, readlinkat, symlinkat, unlinkat};
use rustix::io::Errno;
use softverbs_fault::Rule;

use super::table::{IN_USE, Table, owner_of};
use super::{BLOCKS, DIR_SUFFIX, Fabric, LAYOUT_VERSION, MemberId};
use crate::dirs::PrivateDir;
use crate::mapping::{Line, Mapped};
use crate::rules::Rules;
use crate::settings::Settings;
use crate::shareable;
use crate::sync::{AtomicU32, Ordering};

/// While this file is there, the fabric stays although nobody is on it.
pub(super) const AWAITED: &str = "awaited";
const HAS_RULES: u32 = 1 << 31;

shareable! {
    pub struct Board {
        /// `HAS_RULES`, and the number of members with a notice.
        attention: Line<AtomicU32>,
        pub rules: Rules,
        /// By a member's first block.
        notices: [AtomicU8; BLOCKS as usize],
    }
}

bitflags::bitflags! {
    /// What a member has to say of itself.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Notice: u8 {
        const OWN_RULES = 1;
        /// See [`Fabric::capture_of`].
        const CAPTURES = 1 << 1;
        const PORT_DOWN = 1 << 2;
        const STRICT = 1 << 3;
    }
}

/// A fabric that waits for its programs may be found by another version.
fn file_name() -> String {
    format!("board.{LAYOUT_VERSION}")
}

fn capture_link(member: MemberId) -> String {
    format!("{:03x}.capture", member.first_block())
}

impl Board {
    /// The board of a fabric that exists, without joining that.
    pub fn peek(settings: &Settings) -> Option<Mapped<Self>> {
        let runtime = PrivateDir::open(&settings.runtime_dir()).ok()?;
        let path = runtime.path().join(format!("{}{DIR_SUFFIX}", settings.fabric));
        Self::find(&PrivateDir::open(&path).ok()?)
    }

    fn find(dir: &PrivateDir) -> Option<Mapped<Self>> {
        Mapped::new(&Table::find_named(dir, &file_name()).ok()?.into_shared()).ok()
    }

    #[inline]
    pub fn wants_attention(&self) -> bool {
        self.attention.load(Ordering::Relaxed) != 0
    }

    pub fn notice(&self, member: MemberId) -> Notice {
        // Acquire: pairs with `replace`.
        let notice = self.notices[member.first_block() as usize].load(Ordering::Acquire);
        Notice::from_bits_retain(notice)
    }

    pub fn post(&self, member: MemberId, notice: Notice) {
        self.replace(member.first_block(), notice);
    }

    fn replace(&self, block: u32, notice: Notice) {
        // In this order, being killed in between leaves the count too high, which only costs time.
        self.attention.fetch_add(u32::from(!notice.is_empty()), Ordering::Relaxed);
        let old = self.notices[block as usize].swap(notice.bits(), Ordering::Release);
        self.attention.fetch_sub(u32::from(old != 0), Ordering::Relaxed);
    }
}

impl Fabric {
    pub fn board(&self) -> Result<Mapped<Board>, Errno> {
        let file = Table::open_named(&self.dir, &file_name())?.into_shared();
        file.grow(size_of::<Board>()).and_then(|()| file.reserve(0, size_of::<Board>()))?;
        Mapped::new(&file)
    }

    /// Whether anyone else has a hold on it.
    pub fn is_running(&self) -> bool {
        self.table.is_held_by_another(IN_USE)
    }

    /// False if the fabric has all the rules that it can. One that is not running is kept for its
    /// programs to come, until the rules are cleared.
    pub fn add_rule(&self, rule: &Rule) -> Result<bool, Errno> {
        let board = self.board()?;
        if !self.is_running() {
            Table::open_named(&self.dir, AWAITED)?;
        }
        let is_added = board.rules.add(rule);
        board.attention.fetch_or(HAS_RULES, Ordering::SeqCst);
        self.wake_members();
        Ok(is_added)
    }

    pub fn clear_rules(&self) -> Result<(), Errno> {
        let board = self.board()?;
        board.attention.fetch_and(!HAS_RULES, Ordering::SeqCst);
        board.rules.clear();
        let _ = unlinkat(&self.dir, AWAITED, AtFlags::empty());
        self.wake_members();
        Ok(())
    }

    /// A connection wakes the thread that accepts it.
    pub fn wake_members(&self) {
        self.members().for_each(|member| drop(self.connect(member)));
    }

    /// Asks peers to record what they send to `member` in this file, too.
    pub fn offer_capture(&self, member: MemberId, file: &std::path::Path) -> Result<(), Errno> {
        let _ = unlinkat(&self.dir, capture_link(member), AtFlags::empty());
        symlinkat(file, &self.dir, capture_link(member))
    }

    /// Valid if the member's notice says so.
    pub fn capture_of(&self, member: MemberId) -> Option<PathBuf> {
        use std::os::unix::ffi::OsStringExt;
        let target = readlinkat(&self.dir, capture_link(member), Vec::new()).ok()?;
        Some(std::ffi::OsString::from_vec(target.into_bytes()).into())
    }

    /// Takes down the notices of members that were killed.
    pub(super) fn tidy_board(&self) {
        let Some(board) = Board::find(&self.dir).filter(|board| board.wants_attention()) else {
            return;
        };
        for (block, notice) in (0..).zip(&board.notices) {
            if notice.load(Ordering::Relaxed) != 0
                && !self.table.is_held_by_another(owner_of(block))
            {
                board.replace(block, Notice::empty());
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::fabric::sweep;

    #[test]
    fn attention_ends_with_its_reasons() {
        let dir = tempfile::tempdir().unwrap();
        let settings = Settings { dir: Some(dir.path().into()), ..Settings::default() };
        let [staying, killed] = [(); 2].map(|()| Fabric::join(&settings).unwrap());
        let (board, (member, _)) = (staying.board().unwrap(), killed.enrol().unwrap());
        board.post(member, Notice::CAPTURES);
        board.post(member, Notice::CAPTURES | Notice::PORT_DOWN);
        sweep(&settings);
        assert!(board.wants_attention());
        drop(killed);
        sweep(&settings);
        assert!(!board.wants_attention());

        assert_eq!(staying.add_rule(&"drop".parse().unwrap()), Ok(true));
        drop(staying);
        sweep(&settings);
        assert!(Board::peek(&settings).unwrap().wants_attention());
        Fabric::join(&settings).unwrap().clear_rules().unwrap();
        assert!(!board.wants_attention() && Board::peek(&settings).is_none());
    }
}
