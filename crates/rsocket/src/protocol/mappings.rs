//! The peer's memory that `riowrite` may write.

use softverbs_proto::ids::Key;

use super::{Mapping, Violation};

#[derive(Debug)]
pub struct Mappings {
    limit: usize,
    entries: Vec<Mapping>,
}

impl Mappings {
    pub fn new(limit: usize) -> Self {
        Self { limit, entries: Vec::new() }
    }

    /// How many each end may have.
    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn insert(&mut self, mapping: Mapping) -> Result<(), Violation> {
        if self.entries.len() == self.limit {
            return Err(Violation::TooManyMappings);
        }
        self.entries.push(mapping);
        Ok(())
    }

    pub fn remove(&mut self, key: Key) {
        self.entries.retain(|mapping| mapping.key != key);
    }

    /// The part from `offset` on of the newest mapping that has it.
    pub fn find(&self, offset: u64) -> Option<Mapping> {
        self.entries.iter().rev().find_map(|mapping| {
            let skip = offset.checked_sub(mapping.offset).filter(|&skip| skip < mapping.len)?;
            let address = mapping.address.wrapping_add(skip);
            Some(Mapping { offset, len: mapping.len - skip, address, key: mapping.key })
        })
    }
}
