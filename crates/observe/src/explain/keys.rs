//! What is wrong with the use of a key, in words.

use softverbs_proto::ids::{Key, PdId};
use softverbs_proto::region::{Access, KeyFault, Region, RegionKind};
use softverbs_proto::work::Sge;

use crate::Regions;

pub fn range(start: u64, len: u64) -> String {
    format!("{start:#x}..{:#x} ({len} bytes)", start.wrapping_add(len))
}

/// One use of a key.
pub struct KeyUse<'a> {
    /// Those of the process whose key it should be.
    pub regions: &'a dyn Regions,
    /// The field that holds it: `lkey` or `rkey`.
    pub field: &'static str,
    pub key: Key,
    pub pd: PdId,
    pub access: Access,
    pub address: u64,
    pub len: u32,
}

impl<'a> KeyUse<'a> {
    pub fn local(regions: &'a dyn Regions, pd: PdId, access: Access, sge: Sge) -> Self {
        Self {
            regions,
            field: "lkey",
            key: sge.lkey,
            pd,
            access,
            address: sge.addr,
            len: sge.length,
        }
    }

    /// Where the bytes are.
    pub fn check(&self) -> Result<u64, KeyFault> {
        let region = self.regions.find(self.key).ok_or(KeyFault::Unknown)?;
        region.translate(self.pd, self.access, self.address, self.len)
    }

    pub fn explain(&self, fault: KeyFault) -> String {
        let key = format!("{} {:#x}", self.field, self.key.0);
        let (owner, asked) = (self.regions.owner(), range(self.address, self.len.into()));
        let Some(region) = self.regions.find_past_or_present(self.key) else {
            let cure = match self.field {
                "rkey" => "check that the peer's rkey arrives whole, and in the right byte order",
                _ => "use the lkey of the MR that holds the buffer",
            };
            return format!("{key} names no memory region of {owner}; {cure}");
        };
        let kind = if is_window(&region) { "memory window" } else { "MR" };
        let covered = range(region.iova, region.len);
        match fault {
            KeyFault::Unknown if is_window(&region) => format!(
                "{key} was of a memory window that {owner} no longer has bound; bind it again, and \
                 pass on the new key"
            ),
            KeyFault::Unknown => format!(
                "{key} was deregistered by {owner} (it covered {covered}); keep an MR until all \
                 work on it has completed"
            ),
            KeyFault::OtherPd => format!(
                "{key} belongs to another protection domain of {owner}: the {kind} is in PD {}, \
                 the queue in PD {}; register the memory with the QP's PD",
                region.pd.0, self.pd.0
            ),
            KeyFault::MissingRight => format!(
                "the {kind} with {key} in {owner} lacks {}; add that to its access flags, which \
                 are {}",
                self.access - region.access,
                region.access - Access::OPTIONAL
            ),
            KeyFault::OutOfRange => format!(
                "{asked} is outside the {kind} with {key} in {owner}, which covers {covered}; {}",
                self.overshoot(&region)
            ),
            KeyFault::Unmapped => format!(
                "{owner} unmapped or protected memory in {asked} ({key}), and the MR has not kept \
                 it, because it is on demand, its file was truncated, or a raw system call did it; \
                 deregister memory before releasing it"
            ),
            KeyFault::OtherQp => format!(
                "{key} is of a type 2 memory window that {owner} bound through another QP; bind \
                 it through the QP that the request arrives at"
            ),
            KeyFault::WrongKind => format!(
                "{key} is the wrong kind of key in {owner}; local buffers need an MR, and only a \
                 type 2 window can be invalidated"
            ),
        }
    }

    fn overshoot(&self, region: &Region) -> String {
        match self.address.checked_sub(region.iova) {
            Some(offset) if offset <= region.len => {
                let excess = offset.saturating_add(self.len.into()).saturating_sub(region.len);
                format!("it ends {excess} bytes too far, so check the offset and the length")
            }
            _ if self.address < region.len => "give the buffer's address, not an offset".into(),
            _ => "check that the address and the key belong together".into(),
        }
    }
}

fn is_window(region: &Region) -> bool {
    matches!(region.kind, RegionKind::Window | RegionKind::WindowOf(_))
}
