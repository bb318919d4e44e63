//! A fabric's notice board: its fault rules, its members' cables, and the members whose traffic needs a
//! closer look.

use std::sync::atomic::AtomicU8;

use rustix::io::Errno;
use softverbs_fault::Rule;
use softverbs_timing::Cable;

use super::layout::{BLOCKS, DIR_SUFFIX, LAYOUT_VERSION, MemberId};
use super::table::{Table, owner_of};
use crate::dirs::PrivateDir;
use crate::mapping::{Line, Mapped};
use crate::rules::{Listed, Rules};
use crate::settings::Settings;
use crate::shareable;
use crate::sync::{AtomicU32, AtomicU64, Ordering};

const HAS_RULES: u32 = 1 << 31;

shareable! {
    pub struct Board {
        /// `HAS_RULES`, and the number of members with a notice.
        attention: Line<AtomicU32>,
        pub rules: Rules,
        /// By a member's first block.
        notices: [AtomicU8; BLOCKS as usize],
        /// Not zero once anything on the fabric has been given a rate or a delay.
        timing: Line<AtomicU32>,
        /// By a member's first block, too.
        cables: [[AtomicU64; 3]; BLOCKS as usize],
    }
}

bitflags::bitflags! {
    /// What a member has to say of itself.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Notice: u8 {
        /// See [`super::Fabric::capture_of`].
        const CAPTURES = 1;
        const PORT_DOWN = 1 << 1;
    }
}

/// A fabric that waits for its programs may be found by another version.
fn file_name() -> String {
    format!("board.{LAYOUT_VERSION}")
}

pub(super) fn capture_link(member: MemberId) -> String {
    format!("{:03x}.capture", member.first_block())
}

impl Board {
    /// The board of a fabric that exists, without joining that.
    pub fn peek(settings: &Settings) -> Option<Mapped<Self>> {
        let runtime = PrivateDir::open(&settings.runtime_dir()).ok()?;
        let path = runtime.path().join(format!("{}{DIR_SUFFIX}", settings.fabric));
        Self::find(&PrivateDir::open(&path).ok()?)
    }

    pub(super) fn open(dir: &PrivateDir) -> Result<Mapped<Self>, Errno> {
        let file = Table::open_named(dir, &file_name())?.into_shared();
        file.grow(size_of::<Self>()).and_then(|()| file.reserve(0, size_of::<Self>()))?;
        Mapped::new(&file)
    }

    pub(super) fn find(dir: &PrivateDir) -> Option<Mapped<Self>> {
        Mapped::new(&Table::find_named(dir, &file_name()).ok()?.into_shared()).ok()
    }

    /// Whether any member has a notice. While none has, senders need not look at their peers'.
    #[inline]
    pub fn has_notices(&self) -> bool {
        self.attention.load(Ordering::Relaxed) & !HAS_RULES != 0
    }

    /// Whether it has a notice or a rule.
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

    /// While this is false, senders need not find out whether their paths take time.
    #[inline]
    pub fn has_timing(&self) -> bool {
        self.timing.load(Ordering::Relaxed) != 0
    }

    /// Call it before senders can see the rate or the delay.
    pub fn expect_timing(&self) {
        self.timing.store(1, Ordering::SeqCst);
    }

    /// What the member's options say of the cables at its ports.
    pub fn cable(&self, member: MemberId) -> Cable {
        let words = &self.cables[member.first_block() as usize];
        Cable::from_words(words.each_ref().map(|word| word.load(Ordering::Relaxed)))
    }

    /// Every member calls this before it has a QP, and so before any peer looks.
    pub fn post_cable(&self, member: MemberId, cable: Cable) {
        if cable.is_timed() {
            self.expect_timing();
        }
        let words = self.cables[member.first_block() as usize].iter().zip(cable.to_words());
        words.for_each(|(word, value)| word.store(value, Ordering::Relaxed));
    }

    /// Returns the rule's number, unless there is no room for it.
    pub(super) fn add_rule(&self, rule: &Rule) -> Option<u64> {
        let number = Some(self.rules.next_number()).filter(|&number| self.rules.add(rule, number));
        self.attention.fetch_or(HAS_RULES, Ordering::SeqCst);
        number
    }

    /// Returns the rules that it has removed.
    pub(super) fn remove_rules(&self, is_chosen: impl Fn(&Listed) -> bool) -> Vec<Listed> {
        let chosen = self.rules.list().into_iter().filter(is_chosen);
        let removed = chosen.filter_map(|listed| self.rules.remove(listed)).collect();
        if self.rules.list().is_empty() {
            self.attention.fetch_and(!HAS_RULES, Ordering::SeqCst);
            // Another process may have added one meanwhile.
            if !self.rules.list().is_empty() {
                self.attention.fetch_or(HAS_RULES, Ordering::SeqCst);
            }
        }
        removed
    }

    /// Clears the notices of members that were killed. `table` says which members are alive.
    pub(super) fn clear_stale_notices(&self, table: &Table) {
        if !self.wants_attention() {
            return;
        }
        for (block, notice) in (0..).zip(&self.notices) {
            if notice.load(Ordering::Relaxed) != 0 && !table.is_held_by_another(owner_of(block)) {
                self.replace(block, Notice::empty());
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::fabric::{Fabric, sweep};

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

        assert_eq!(staying.add_rule(&"drop".parse().unwrap()), Ok(Some(1)));
        drop(staying);
        sweep(&settings);
        assert!(Board::peek(&settings).unwrap().wants_attention());
        Fabric::join(&settings).unwrap().clear_rules().unwrap();
        assert!(!board.wants_attention() && Board::peek(&settings).is_none());
    }
}
