//! CREATE_MKEY, for an indirect key: one that gives other addresses to the memory of a region.

use softverbs_proto::ids::Key;
use softverbs_proto::region::Access;

use crate::command::{BadCommand, require, require_len};
use crate::field::{field, nested};

/// Entries have their own lengths.
const KLM: u32 = 2;
/// Entries all have one length.
const KSM: u32 = 3;
const ENTRY_LEN: usize = 16;

/// The `len` bytes from `iova` on are those that `region` has from `va` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndirectKey {
    pub pd: u32,
    /// The low byte of the key.
    pub tag: u8,
    pub access: Access,
    pub iova: u64,
    pub len: u64,
    pub region: Key,
    pub va: u64,
}

impl IndirectKey {
    pub fn parse(input: &[u8]) -> Result<Self, BadCommand> {
        require_len(input, 0x880)?;
        let mkc = nested(input, 0x80);
        let get = |bit, width| field(bit, width).get(mkc);
        let mode = get(3, 3) << 2 | get(0x16, 2);
        let is_free = get(1, 1) != 0;
        require(
            matches!(mode, KLM | KSM) && !is_free && !field(0x48, 24).is_set(input),
            BadCommand::Unsupported("keys but indirect ones that are complete when they are made"),
        )?;
        let count = field(0x300, 32).get(input) as usize;
        let list = nested(input, 0x880).get(..count * ENTRY_LEN).filter(|list| !list.is_empty());
        let list = list.ok_or(BadCommand::Invalid("the key's list is empty, or exceeds inlen"))?;
        let (key, address) = (field(0x20, 32), field(0x40, 64));
        let (region, va, mut room) = (key.get(list), address.get64(list), 0u64);
        for entry in list.chunks_exact(ENTRY_LEN) {
            require(
                key.get(entry) == region && address.get64(entry) == va.wrapping_add(room),
                BadCommand::Unsupported("indirect keys but those on one run of one region"),
            )?;
            room += if mode == KSM { 1 << get(0x1db, 5) } else { field(0, 32).get64(entry) };
        }
        let (iova, len) = (field(0x80, 64).get64(mkc), field(0xc0, 64).get64(mkc));
        require(len <= room, BadCommand::Invalid("the key's len exceeds what its list holds"))?;
        let rights = [
            (0x11, Access::REMOTE_ATOMIC),
            (0x12, Access::REMOTE_WRITE),
            (0x13, Access::REMOTE_READ),
            (0x14, Access::LOCAL_WRITE),
        ];
        let access = rights.into_iter().filter(|it| get(it.0, 1) != 0).map(|it| it.1).collect();
        let (pd, tag) = (get(0x68, 24), get(0x38, 8) as u8);
        Ok(Self { pd, tag, access, iova, len, region: Key(region), va })
    }
}
